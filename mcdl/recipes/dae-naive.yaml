# dae without corruption: the plain error on observed entries, and a heavier penalty.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    corruption: none
    penalty: 85
    shrink_to_offsets: true
