"""Deep matrix completion on PyTorch Lightning."""

from mcdl.lazy import exports

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "Auto": "auto",
        "Blend": "blend",
        "Completer": "models.base",
        "DataModule": "data.base",
        "DivergenceError": "errors",
        "Entries": "nn.sparse",
        "Imputer": "imputer",
        "InputError": "errors",
        "PartialMatrix": "matrix",
        "Ranker": "models.ranking.base",
        "Refined": "refine",
        "Solver": "models.solver",
        "bench": "bench",
        "data": "data",
        "fit": "training",
        "graphs": "graphs",
        "load": "models.base",
        "models": "models",
        "nn": "nn",
        "plots": "plots",
        "pool": "imputer",
        "recipes": "recipes",
        "testing": "testing",
    },
)
