"""The scikit-learn face of mcdl: any Completer as a transformer that fills a table's missing cells."""

from mcdl.imputer.estimator import Imputer
from mcdl.imputer.pooling import pool

__all__ = ["Imputer", "pool"]
