# One-class data: each of a user's items votes for its nearest neighbours.
model:
  class_path: mcdl.models.ItemKNN
benchmarks:
  ml-1m: {neighbours: 755, asymmetry: 0.214, damping: 0.753, shrinkage: 0.417}
  gowalla: {neighbours: 50, asymmetry: 0.708, damping: 0.436, shrinkage: 3.41}
  yelp2018: {neighbours: 942, asymmetry: 0.482, damping: 0.883, shrinkage: 1.02}
