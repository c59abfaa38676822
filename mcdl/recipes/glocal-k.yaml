# GLocal-K (Han et al., 2021).
model:
  class_path: mcdl.models.GLocalK
  init_args:
    shrink_to_offsets: true
benchmarks:  # the authors' penalties; beside a quoted figure, the method stands alone
  ml-1m: {penalty: 70.0, sparsity: 0.018}
  douban: {penalty: 10.0, sparsity: 0.022, shrink_to_offsets: false}
