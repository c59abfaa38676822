# rmgcnn with Cayley filters.
model:
  class_path: mcdl.models.RMGCNN
  init_args:
    filter: cayley
    steps: 3
    order: 3
    features: 16
    lr: 0.01
    schedule: cosine
    budget: 300
    patience: 10
    shrink_to_offsets: true
benchmarks:
  synthetic-netflix: {budget: 1200, validate_every: 40}
