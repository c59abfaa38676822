# Principal components: one SVD on a complete matrix, and variational EM where cells are missing.
model:
  class_path: mcdl.models.PCA
  init_args:
    components: 10
    standardize: null
    shrink_to_offsets: null
