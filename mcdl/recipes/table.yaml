# The default of mcdl.Imputer, for a table with one example in each row. It sizes itself to the table.
model:
  class_path: mcdl.models.TableEnsemble
  init_args:
    shrink_to_offsets: null
