# The recurrent multi-graph CNN on the whole matrix, from cross-fitted starts.
model:
  class_path: mcdl.models.RMGCNN
  init_args:
    steps: 3
    order: 4
    features: 16
    lr: 0.01
    schedule: cosine
    budget: 300
    patience: 10
    shrink_to_offsets: true
benchmarks:
  synthetic-netflix: {budget: 1200, validate_every: 40}
