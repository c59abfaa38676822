# Offsets plus factors that are smooth on the graphs. Validation chooses the penalty.
model:
  class_path: mcdl.models.GRALS
  init_args:
    shrink_to_offsets: true
benchmarks:
  flixster: {smoothing: 30.0}
  synthetic-netflix: {smoothing: 100.0}
