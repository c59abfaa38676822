# A linear autoencoder. On complete data its decoder spans the same subspace as the first principal components.
model:
  class_path: mcdl.models.Autoencoder
  init_args:
    hidden: [8]
    activation: linear
    corruption: none
    mask_input: false
    examples: rows
    scaling: global
    lr: 0.03
    budget: 2000
    validate_every: 100
    shrink_to_offsets: true
