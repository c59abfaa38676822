# A variational autoencoder with an ELBO over observed cells.
model:
  class_path: mcdl.models.VAE
  init_args:
    budget: 1000
    patience: 30
    shrink_to_offsets: true
