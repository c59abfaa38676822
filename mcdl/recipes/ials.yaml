# One-class data: weighted matrix factorisation by alternating least squares (Hu et al., 2008).
model:
  class_path: mcdl.models.IALS
