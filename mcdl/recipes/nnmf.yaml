# Neural network matrix factorisation (Dziugaite and Roy, 2015).
model:
  class_path: mcdl.models.NNMF
  init_args:
    shrink_to_offsets: true
