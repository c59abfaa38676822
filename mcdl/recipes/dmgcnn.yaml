# The denoising multi-graph network. Its size follows the data.
model:
  class_path: mcdl.models.DenoisingMGCNN
  init_args:
    shrink_to_offsets: true
