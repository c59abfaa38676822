"""Row and column labels: all integers or all text, so that 196 and "196" name the same row."""

from collections.abc import Iterator, Set, ValuesView
from typing import Any

import numpy as np
import pandas as pd

from mcdl.errors import require


def as_vector(values: Any) -> Any:
    """A list, scalar, array, Series or tensor as a one-dimensional array that pandas can factorise."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if isinstance(values, Iterator | Set | ValuesView):
        values = list(values)
    if not isinstance(values, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray) or not values.ndim:
        values = np.atleast_1d(np.array(values, dtype=object))
    require(values.ndim == 1, f"expected a flat sequence, got shape {values.shape}")
    return values


def encode(labels: Any) -> tuple[np.ndarray, pd.Index]:
    """Each label's place among the distinct labels, and those labels as integers or as text."""
    codes, distinct = pd.factorize(as_vector(labels))
    if np.ma.is_masked(labels):
        codes[labels.mask] = -1
    if len(codes) and codes.min() < 0:
        require(False, f"the label at position {codes.argmin()} is missing")
    index = pd.Index(np.asarray(distinct)).infer_objects()
    if index.dtype.kind == "f" and (index % 1 == 0).all() and (abs(index) <= 2**53).all():
        index = index.astype("int64")
    if index.dtype.kind == "i" or (index.dtype.kind == "u" and (index < 2**63).all()):
        return codes, index.astype("int64")
    if index.dtype.kind in "Of" and index.inferred_type != "string":  # 7.0 is 7 beside other labels too
        index = index.astype(object).map(lambda x: str(int(x)) if isinstance(x, float) and x.is_integer() else x)
    merged, index = pd.factorize(index.astype("str"))
    return (codes if len(index) == len(distinct) else merged[codes]), index


def union(*indexes: pd.Index) -> pd.Index:
    """The sorted labels of all the indexes: text, unless all are integers."""
    parts = [index for index in indexes if len(index)] or [indexes[0]]
    if any(part.dtype.kind != "i" for part in parts):
        parts = [part.astype("str") for part in parts]
    return parts[0].append(parts[1:]).unique().sort_values()


def positions(known: pd.Index, distinct: pd.Index) -> np.ndarray:
    """The place of each of the `distinct` labels in `known`, or -1."""
    if (known.dtype.kind == "i") != (distinct.dtype.kind == "i"):
        known, distinct = known.astype("str"), distinct.astype("str")
    return known.get_indexer(distinct).astype(np.int64, copy=False)


def locate(known: pd.Index, labels: Any) -> np.ndarray:
    """The place of each label in `known`, or -1 for one that is not there."""
    codes, distinct = encode(labels)
    return positions(known, distinct)[codes]
