# Inductive graph-based matrix completion (Zhang and Chen, 2020).
model:
  class_path: mcdl.models.IGMC
  init_args:
    shrink_to_offsets: true
benchmarks:  # beside a quoted figure, the method stands alone
  flixster: {shrink_to_offsets: false}
  yahoo-music: {shrink_to_offsets: false}
  douban: {shrink_to_offsets: false}
