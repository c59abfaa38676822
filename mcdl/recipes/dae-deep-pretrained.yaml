# dae-deep, with each pair of layers first trained alone.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    hidden: [128, 96, 64]
    activation: tanh
    noise: 0.7
    inner_penalty: 1.5
    pretrain: 50
    shrink_to_offsets: true
