# A Gaussian process on the product of the row and column graphs, for sensors × times and other dense matrices.
model:
  class_path: mcdl.models.GaussianProcess
  init_args:
    shrink_to_offsets: true
