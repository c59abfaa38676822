# dae with Gaussian noise in place of masking.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    corruption: gaussian
    noise: 2.5
    penalty: 70
    shrink_to_offsets: true
