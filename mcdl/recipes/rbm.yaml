# The restricted Boltzmann machine of Salakhutdinov et al. (2007), on items. Several hidden sizes give a deep belief network.
model:
  class_path: mcdl.models.RBM
  init_args:
    shrink_to_offsets: true
