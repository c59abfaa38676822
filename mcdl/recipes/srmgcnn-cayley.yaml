# srmgcnn with Cayley filters.
model:
  class_path: mcdl.models.SeparableRMGCNN
  init_args:
    filter: cayley
    rank: 10
    steps: 4
    order: 3
    features: 32
    lr: 0.01
    schedule: cosine
    budget: 300
    patience: 10
    shrink_to_offsets: true
