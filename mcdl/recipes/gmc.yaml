# Offsets, a weighted nuclear norm and the Dirichlet energies of the matrix. Validation chooses the penalty.
model:
  class_path: mcdl.models.GMC
  init_args:
    shrink_to_offsets: true
benchmarks:
  flixster: {smoothing: 30.0}
  synthetic-netflix: {smoothing: 30.0, nuclear: 0.0}
