# sRMGCNN with Cayley filters and Jacobi iterations, as in Levie et al. (2017).
model:
  class_path: mcdl.models.SeparableRMGCNN
  init_args:
    filter: cayley-jacobi
    rank: 10
    cell: sigmoid
    steps: 10
    start: paper
    order: 5
    features: 32
    smoothness: 4.0e-12  # the authors' γ / 2, over the ratings' mean square
    lr: 0.001
    budget: 10000
    validate_every: 25
    patience: null  # the error has spikes that last hundreds of steps
benchmarks:
  synthetic-netflix: {rank: 15, budget: 40000, validate_every: 100}
