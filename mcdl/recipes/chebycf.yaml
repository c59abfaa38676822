# One-class data: ChebyCF (Kim et al., 2025), with the authors' settings for Gowalla as the defaults.
model:
  class_path: mcdl.models.ChebyCF
benchmarks:
  gowalla: {vectors: 512}
