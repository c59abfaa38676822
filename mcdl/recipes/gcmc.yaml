# GC-MC, trained to predict the edges that each step hides.
model:
  class_path: mcdl.models.GCMC
  init_args:
    shrink_to_offsets: true
