# One-class data: each of a user's items votes for its nearest neighbours.
model:
  class_path: mcdl.models.ItemKNN
