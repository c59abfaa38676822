# Generative adversarial imputation nets (Yoon et al., 2018), for a table with one example in each row.
model:
  class_path: mcdl.models.GAIN
  init_args:
    shrink_to_offsets: true
