# One-class data: embeddings smoothed on the graph of users and items (He et al., 2020).
model:
  class_path: mcdl.models.LightGCN
