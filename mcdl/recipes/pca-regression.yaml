# A PCA encoder with an RBF kernel ridge decoder. The other decoders are linear, advi and nuts.
model:
  class_path: mcdl.models.PCARegression
  init_args:
    components: 10
    standardize: null
    decoder: kernel
    shrink_to_offsets: null
