# dae with Gaussian noise and tied weights.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    corruption: gaussian
    noise: 2.5
    tied: true
    penalty: 100
    shrink_to_offsets: true
