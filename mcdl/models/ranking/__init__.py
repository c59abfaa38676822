"""Models that rank items from one-class data, also called implicit feedback."""

from mcdl.lazy import exports

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "NegativeSampler": "negatives",
        "Popular": "popular",
        "Ranker": "base",
        "evaluate": "evaluation",
    },
)
