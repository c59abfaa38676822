# One-class data: weighted matrix factorisation by alternating least squares (Hu et al., 2008).
model:
  class_path: mcdl.models.IALS
benchmarks:
  gowalla: {rank: 256, unobserved: 0.01, penalty: 0.006}
  yelp2018: {rank: 128, unobserved: 0.0345, penalty: 0.00364}
