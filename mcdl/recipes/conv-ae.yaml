# A convolutional autoencoder for images, trained to inpaint.
model:
  class_path: mcdl.models.ConvAutoencoder
  init_args:
    shrink_to_offsets: true
