# A convolutional autoencoder for images, trained to inpaint.
model:
  class_path: mcdl.models.ConvAutoencoder
  init_args:
    shrinkage: true
