site_name: mcdl
site_description: Deep matrix completion on PyTorch Lightning
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Use:
      - python.md
      - your-data.md
      - datasets.md
      - devices.md
      - scale.md
  - Models:
      - auto.md
      - ranking.md
      - models.md
      - autoencoders.md
      - baselines.md
      - geometric.md
      - solvers.md
      - tables.md
      - images.md
  - Research:
      - benchmarking.md
      - ranking-benchmarks.md
      - new-model.md
      - extending.md
      - tuning.md
      - wandb.md
  - api.md
exclude_docs: "*.py*"
hooks: [docs/reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["docs/reference.py:InheritedSettings"]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            docstring_options: { warnings: false }
