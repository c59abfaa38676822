"""DataModules: one per source of matrices."""

from mcdl.lazy import exports

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "Affinity": "affinity",
        "Coat": "coat",
        "DataModule": "base",
        "EntriesFile": "entries_file",
        "Images": "images",
        "InMemory": "base",
        "Interactions": "interactions",
        "Kinds": "kinds",
        "Monti": "monti",
        "MovieLens": "movielens",
        "Synthetic": "synthetic",
        "Tables": "tables",
        "Traffic": "traffic",
        "UCI": "uci",
    },
)
