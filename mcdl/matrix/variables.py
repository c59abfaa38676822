"""The variables of a table whose categories are one-hot encoded, and the columns that each takes."""

from collections.abc import Sequence

import numpy as np

from mcdl.errors import require

# For each variable in order: "number", "count", or a category's number of indicator columns.
Variables = tuple[str | int, ...]


def owners(variables: Sequence[str | int], columns: int) -> np.ndarray:
    """(columns,) the variable that each column belongs to."""
    known = all(kind in ("number", "count") or (isinstance(kind, int) and kind >= 1) for kind in variables)
    require(known, "each variable must be 'number', 'count', or a category's number of indicator columns")
    widths = [kind if isinstance(kind, int) else 1 for kind in variables]
    require(sum(widths) == columns, f"the variables take {sum(widths):,} columns, but the matrix has {columns:,}")
    return np.repeat(np.arange(len(widths)), widths)


def indicators(variables: Sequence[str | int], columns: int) -> np.ndarray:
    """(columns,) whether each column is an indicator."""
    return np.array([isinstance(kind, int) for kind in variables])[owners(variables, columns)]
