# One-class data: ChebyCF (Kim et al., 2025), with the authors' settings for Gowalla as the defaults.
model:
  class_path: mcdl.models.ChebyCF
benchmarks:
  yelp2018: {flatness: 3.0, low_pass: 0.5, degree_power: 0.35}  # from a grid on validation entries
  ml-1m: {flatness: 8.42, vectors: 256, low_pass: 0.995, degree_power: 0.172}
