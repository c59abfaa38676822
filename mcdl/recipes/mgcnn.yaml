# One multi-graph convolution on the whole matrix, with no recurrence.
model:
  class_path: mcdl.models.MGCNN
  init_args:
    order: 5
    features: 32
    lr: 0.01
    schedule: cosine
    budget: 300
    patience: 10
    shrink_to_offsets: true
