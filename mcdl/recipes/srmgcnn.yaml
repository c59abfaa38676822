# The separable recurrent multi-graph CNN, from cross-fitted starts.
model:
  class_path: mcdl.models.SeparableRMGCNN
  init_args:
    rank: 10
    steps: 4
    order: 5
    features: 32
    lr: 0.01
    schedule: cosine
    budget: 300
    patience: 10
    shrink_to_offsets: true
