# Offsets plus a nuclear norm that is weighted by the numbers of entries. Validation chooses the penalty.
model:
  class_path: mcdl.models.SoftImpute
  init_args:
    shrink_to_offsets: true
benchmarks:
  synthetic-netflix: {rank: 12}
