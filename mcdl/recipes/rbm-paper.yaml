# The restricted Boltzmann machine on users, as in Salakhutdinov et al. (2007).
model:
  class_path: mcdl.models.RBM
  init_args:
    examples: rows
