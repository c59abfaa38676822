# One-class data: a graph filter with a learned response, and a network that reorders its best items. `auto` uses it.
model:
  class_path: mcdl.models.LearnedFilter
