# One-class data: a ridge regression of each item on the others (Steck, 2019).
model:
  class_path: mcdl.models.EASE
benchmarks:
  ml-1m: {penalty: 696.0}
