# RMGCNN as in the notebook of Monti, Bronstein and Bresson (2017).
model:
  class_path: mcdl.models.RMGCNN
  init_args:
    cell: sigmoid
    steps: 10
    start: paper
    order: 5
    features: 32
    smoothness: 5.0e-10  # the authors' γ / 2, over the ratings' mean square
    lr: 0.001
    budget: 10000
    validate_every: 25
    patience: null  # the error has spikes that last hundreds of steps
benchmarks:
  synthetic-netflix: {budget: 25000, validate_every: 100}
