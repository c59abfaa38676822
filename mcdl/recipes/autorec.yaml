# I-AutoRec (Sedhain et al., 2015).
model:
  class_path: mcdl.models.AutoRec
  init_args:
    shrink_to_offsets: true
