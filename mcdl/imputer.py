"""The scikit-learn face of mcdl: any Completer as a transformer that fills a table's missing cells."""

import warnings
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mcdl.errors import InputError, require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer
from mcdl.models.table.masked_table import FARTHEST
from mcdl.nn.scaling import Scaler
from mcdl.training import fit

CELLS_PER_CHUNK = 2**21
NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill the missing (NaN) cells of a table. Observed cells never change.

    A DataFrame comes back as a DataFrame with its index and columns, and its text, category and date columns pass
    through. A column with no value at `fit` stays as it is, with a warning.

    Args:
        model: A recipe's name, a YAML file, or a Completer, which is cloned. It sees standardised columns. One that
            cannot predict new rows, such as `softimpute`, works with `fit_transform` only.
        random_state: A seed or a NumPy `RandomState`. None draws a seed from NumPy's global generator.

    Attributes:
        model_: The fitted Completer.
        filled_columns_: The positions of the columns that are modelled and filled.
    """

    def __init__(self, model: str | Completer = "table", random_state: Any = 0) -> None:
        self.model = model
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the observed cells of an array or a DataFrame. `y` is ignored."""
        table = _as_table(X)
        positions = np.arange(table.shape[1])
        if isinstance(table, pd.DataFrame):
            positions = positions[[_is_numeric(column) for _, column in table.items()]]
        require(len(positions), f"the table has no numeric column; its columns are {_names(table, slice(None))}")
        cells = _cells(table, positions)
        empty = np.isnan(cells).all(0)
        require(not empty.all(), f"the table has no numeric column with a value; empty: {_names(table, positions)}")
        if empty.any():
            warnings.warn(f"columns with no value stay empty: {_names(table, positions[empty])}", stacklevel=2)
            positions, cells = positions[~empty], cells[:, ~empty]

        with np.errstate(over="ignore"):
            huge = ~np.isfinite(np.nansum(cells**2, 0))
        require(
            not huge.any(), f"the values are too large, their squares overflow, in {_names(table, positions[huge])}"
        )
        scaler = Scaler(matrix := PartialMatrix.from_dense(cells), "columns", own_range=True)
        del cells
        matrix, seed = _standardized(matrix, scaler), self.random_state
        seed = seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1)
        model = fit(self.model.clone() if isinstance(self.model, Completer) else self.model, matrix, int(seed))

        validate_data(self, X, skip_check_array=True)
        self.model_, self.filled_columns_, self._scaler = model, positions, scaler
        self._columns = table.columns if isinstance(table, pd.DataFrame) else None
        return self

    def transform(self, X: Any) -> Any:
        """A copy of the table with its missing cells filled, each row from its own observed cells."""
        return self._fill(X, new_rows=True)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit`, then fill the same table."""
        self.fit(X)
        return self._fill(X, new_rows=self.model_.overrides("complete_rows"))

    def _fill(self, X: Any, new_rows: bool) -> Any:
        check_is_fitted(self)
        table = _as_table(X)
        self._check_columns(X)
        cells = _cells(table, self.filled_columns_)
        missing = np.isnan(cells)
        incomplete, size = np.flatnonzero(missing.any(1)), max(1, CELLS_PER_CHUNK // cells.shape[1])
        for start in range(0, len(incomplete), size):
            rows = incomplete[start : start + size]
            cells[rows] = np.where(missing[rows], self._predict(cells[rows], None if new_rows else rows), cells[rows])

        if self._columns is None and isinstance(table, pd.DataFrame):  # scikit-learn expects what `fit` was given
            table = table.to_numpy(np.float64, na_value=np.nan)
        filled = table.copy()
        for k in np.flatnonzero(missing.any(0)):
            position = self.filled_columns_[k]
            if isinstance(table, pd.DataFrame):
                filled.isetitem(position, _with_cells(table.iloc[:, position], cells[:, k]))
            else:
                filled[:, position] = cells[:, k]
        return filled

    def _predict(self, cells: np.ndarray, training_rows: np.ndarray | None) -> np.ndarray:
        scaler, columns = self._scaler, torch.arange(cells.shape[1])
        if training_rows is None:
            # A last row of means keeps the matrix from being empty.
            newcomers = PartialMatrix.from_dense(np.vstack([cells, scaler.centre[columns]]))
            found = self.model_.fold_in(_standardized(newcomers, scaler)).to_numpy()[:-1]
        else:
            found, (rows, cols) = np.zeros_like(cells), np.nonzero(np.isnan(cells))
            found[rows, cols] = self.model_.predict(training_rows[rows], cols)
        values = scaler.restore(torch.tensor(found), None, columns)
        return (scaler.clip(values, None, columns) if self.model_.clip else values).numpy()

    def _check_columns(self, X: Any) -> None:
        problem = ""
        try:
            validate_data(self, X, reset=False, skip_check_array=True)
        except ValueError as error:
            problem = str(error)
        if isinstance(X, pd.DataFrame) and self._columns is not None:  # scikit-learn compares only names that are text
            for k, (now, before) in enumerate(
                zip_longest(*(map(repr, c.tolist()) for c in (X.columns, self._columns)))
            ):
                require(
                    now == before, f"column {k} is {now or 'absent'}, but it was {before or 'absent'} at fit. {problem}"
                )
        require(not problem, problem)


def _as_table(X: Any) -> Any:
    """A DataFrame as it is; anything else as an array of floats."""
    if isinstance(X, pd.DataFrame):
        require(X.size, f"the table is empty: its shape is {X.shape}")
        return X
    if isinstance(X, list | tuple) and all(hasattr(row, "__len__") for row in X):
        for k, row in enumerate(X):
            require(len(row) == len(X[0]), f"row {k} has {len(row)} cells, but row 0 has {len(X[0])}")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    if isinstance(X, list | tuple | np.ndarray) and (cells := np.asarray(X)).dtype == object:
        X = np.where(pd.isna(cells), np.nan, cells)  # pd.NA is no float
    try:
        return check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False)
    except ValueError as error:
        if np.ndim(X) == 2 and np.asarray(X).dtype.kind in "OUS":
            _cells(pd.DataFrame(X), np.arange(np.shape(X)[1]))  # names the cell that is no number
        raise InputError(str(error)) from None


def _is_numeric(column: pd.Series) -> bool:
    if column.dtype == object:
        return pd.api.types.infer_dtype(column.dropna()) in NUMBER_KINDS
    return column.dtype.kind in "biuf"


def _cells(table: Any, positions: np.ndarray) -> np.ndarray:
    """A float64 copy of some columns, in which every cell is finite or NaN."""
    frame = pd.DataFrame(table, copy=False)
    cells = np.empty((len(frame), len(positions)))
    for k, position in enumerate(positions):
        column = frame.iloc[:, position]
        numbers = pd.to_numeric(column if column.dtype.kind in "biuf" else column.astype(object), errors="coerce")
        cells[:, k] = numbers.to_numpy(np.float64, na_value=np.nan)
        bad = np.flatnonzero(~np.isfinite(cells[:, k]) & column.notna().to_numpy())
        if len(bad):
            place = f"row {frame.index[bad[:1]].tolist()[0]!r}, column {_names(frame, [position])}"
            raise InputError(f"the cell at {place} is '{column.iloc[bad[0]]}'; it must be a finite number or missing")
    return cells


def _standardized(matrix: PartialMatrix, scaler: Scaler) -> PartialMatrix:
    return replace(matrix, values=scaler.standardize(matrix.values, None, matrix.cols).clamp_(-FARTHEST, FARTHEST))


def _with_cells(column: pd.Series, cells: np.ndarray) -> pd.Series:
    """The column with its gaps filled. It becomes float, unless that would round one of its integers."""
    if column.dtype.kind != "f" and np.abs(cells).max() >= 2**53:
        return column.astype(object).where(column.notna(), cells)
    return pd.Series(cells, column.index, dtype=column.dtype if column.dtype.kind == "f" else np.float64)


def _names(table: Any, positions: Any) -> str:
    names = pd.DataFrame(table, copy=False).columns[positions].tolist()
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
