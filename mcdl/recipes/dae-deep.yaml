# dae with six weight layers, trained jointly.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    hidden: [128, 96, 64]
    activation: tanh
    noise: 0.7
    inner_penalty: 1.5
    shrink_to_offsets: true
