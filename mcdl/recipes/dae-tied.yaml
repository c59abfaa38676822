# dae with the decoder's weights tied to the encoder's.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    tied: true
    penalty: 80
    shrink_to_offsets: true
