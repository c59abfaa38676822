# One-class data: the items that most users have.
model:
  class_path: mcdl.models.Popular
