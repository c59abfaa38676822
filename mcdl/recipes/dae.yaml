# A denoising autoencoder with one hidden layer, masking noise and free decoder weights.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    shrink_to_offsets: true
