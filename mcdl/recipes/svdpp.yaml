# SVD++ (Koren, 2008).
model:
  class_path: mcdl.models.SVDpp
  init_args:
    shrink_to_offsets: true
