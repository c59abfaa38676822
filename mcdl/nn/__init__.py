"""Layers and operators in plain torch. Nothing here needs Lightning."""

from mcdl.lazy import exports

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "Biases": "biases",
        "CayleyFilter": "filters",
        "ChebyshevFilter": "filters",
        "Entries": "sparse",
        "GraphFilter": "filters",
        "Gaussian": "likelihoods",
        "Levels": "levels",
        "Likelihood": "likelihoods",
        "MultiGraphFourier": "multigraph",
        "SparseMatrix": "sparse",
        "make_filter": "filters",
        "regress_rows": "fold_in",
    },
)
