"""`Imputer`."""

import os
import warnings
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mcdl import recipes
from mcdl.errors import InputError, require
from mcdl.imputer import prediction, storage
from mcdl.imputer.accuracy import held_out_accuracy
from mcdl.imputer.draws import Sampler
from mcdl.imputer.encoding import Encoding, as_numbers
from mcdl.io.column_types import DISCRETE, NUMERIC, column_types, listing, summary
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, checkpoints, settings
from mcdl.models.table import TableEnsemble
from mcdl.training import fit

DRAWS_FOR_STD = 30


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill the missing cells of a table. Observed cells never change.

    A DataFrame comes back as a DataFrame with its index and columns. A number or a count gets its expected value, and a
    boolean or a category its likeliest level. Dates help to predict, but are not filled. Keys and free text pass
    through. A column with no value at `fit` stays as it is, with a warning.

    Args:
        model: A recipe's name, a YAML file, or a Completer, which is cloned. It sees standardised numbers and one-hot
            categories. One that cannot predict new rows, such as `softimpute`, works with `fit_transform` only.
        random_state: A seed or a NumPy `RandomState`. None draws a seed from NumPy's global generator.
        types: For some columns, by name or else by position: "number", "count", "boolean", "category", "date",
            "key" or "text". The other columns' types follow their names, dtypes and values.
        device: Where to fit and predict, such as "cpu" or "cuda:1". By default, a GPU fits if there is one.

    Attributes:
        model_: The fitted Completer.
        types_: Each column's type, or "empty", as a Series.
        filled_columns_: The positions of the columns that are filled.
    """

    def __init__(
        self,
        model: str | Completer = "table",
        random_state: Any = 0,
        types: Mapping[Any, str] | None = None,
        device: str | None = None,
    ) -> None:
        self.model = model
        self.random_state = random_state
        self.types = types
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the observed cells of an array or a DataFrame. `y` is ignored."""
        frame = _as_frame(X)
        types, titles = self._types_of(frame), [repr(name) for name in frame.columns.tolist()]
        if "empty" in types:
            empty = [title for title, kind in zip(titles, types, strict=True) if kind == "empty"]
            warnings.warn(f"columns with no value stay empty: {listing(empty)}", stacklevel=2)
        seed, model = self._draw_seed(), self._new_model()
        encoding, matrix = Encoding.fit(frame, types)
        if encoding.categories:
            model.scaling = "columns"
        model = self._fitted(model, matrix, seed, self.device)

        validate_data(self, X, skip_check_array=True)
        self.model_, self._encoding, self._columns = model, encoding, X.columns if frame is X else None
        return self

    def transform(self, X: Any) -> Any:
        """A copy of the table with its missing cells filled, each row from its own observed cells."""
        return self._fill(X)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit`, then fill the same table."""
        return self.fit(X)._fill(X, are_training_rows=not self.model_.overrides("complete_rows"))

    def imputations(self, X: Any, count: int = 5, seed: int | None = None) -> list[Any]:
        """Multiple imputation: `count` copies of the table, each with its own random draw for every missing cell.

        The draws carry the uncertainty of the parameters too, so analyse each copy and combine the results with
        `mcdl.pool`. Draws of a count are whole numbers. This fits the model again, on folds of the training table.
        The `seed` is by default that of the fit.
        """
        frame, cells = self._encoded(X)
        return [
            self._like(X, self._encoding.filled(frame, values, codes, whole=True))
            for values, codes in self._draws(frame, cells, count, seed)
        ]

    def std(self, X: Any) -> Any:
        """Each filled number's standard deviation, in the table's shape. It is 0 for an observed one.

        Columns that are neither numbers nor counts have NaN. For a model other than `table`, it comes from 30 draws.
        """
        (frame, cells), encoding = self._encoded(X), self._encoding
        if isinstance(self.model_, TableEnsemble):
            spread = prediction.moments(self.model_, cells)[1][:, : len(encoding.numbers)] * encoding.scale
        else:
            spread = np.std([values for values, _ in self._draws(frame, cells, DRAWS_FOR_STD, None)], 0, ddof=1)
        found = np.full(frame.shape, np.nan)
        found[:, encoding.numbers] = spread * np.isnan(cells[:, : len(encoding.numbers)])
        found[:, ~np.isin(encoding.types, NUMERIC)] = np.nan
        return self._like(X, pd.DataFrame(found, frame.index, frame.columns))

    def probabilities(self, X: Any) -> dict[Any, pd.DataFrame]:
        """For each category and boolean, by name: a line for each row that lacks it, and a column for each level."""
        frame, cells = self._encoded(X)
        predicted, found = prediction.means(self.model_, cells), {}
        for category in self._encoding.categories:
            gaps, levels = (
                frame.iloc[:, category.place].isna().to_numpy(),
                pd.Index(category.levels, tupleize_cols=False),
            )
            shares = np.vstack([np.empty((0, len(levels))), *category.probabilities(cells[gaps], predicted[gaps])])
            name = frame.columns[category.place]
            require(name not in found, f"two columns are called {name!r}")
            found[name] = pd.DataFrame(shares, frame.index[gaps], levels)
        return found

    def accuracy(self, X: Any, share: float = 0.1) -> pd.DataFrame:
        """Hide a `share` of each column's cells, fit a copy of this Imputer on the rest, and score it on those.

        The result has a line for each column: its `type`, the number of `hidden` cells, and the `error` beside the
        `baseline` error of the column's mean or mode. The `metric` is the "rmse", or the share of "wrong" levels.
        """
        frame, seed = _as_frame(X), self._draw_seed()
        types = self._types_of(frame)
        given = {k: "text" if kind == "empty" else kind for k, kind in enumerate(types)}
        copy = Imputer(self.model, seed, given, self.device)
        return held_out_accuracy(frame, types, copy.fit_transform, share, seed)

    def summary(self) -> str:
        """The columns of each type."""
        return "\n".join(summary([repr(name) for name in self.types_.index.tolist()], self.types_.tolist()))

    @property
    def types_(self) -> pd.Series:
        check_is_fitted(self)
        return pd.Series(self._encoding.types, self._columns, name="type")

    @property
    def filled_columns_(self) -> np.ndarray:
        return np.flatnonzero(self.types_.isin(NUMERIC + DISCRETE))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint for `Imputer.load`. Unlike a pickle it holds no code, but it holds the training table."""
        check_is_fitted(self)
        columns = None if self._columns is None else self._columns.tolist()
        own = storage.primitives({"encoding": self._encoding, "columns": columns})
        checkpoints.write(storage.model_state(self.model_) | {"imputer": own}, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], allow_import: bool = False, device: str | None = None) -> Self:
        """The Imputer that `save` or `mcdl impute --save` wrote. `allow_import` is as for `mcdl.load`."""
        saved: Any = checkpoints.read(path).get("imputer")
        require(saved, f"{path} holds a model, but no Imputer; `mcdl impute --save` and Imputer.save write one")
        device_options(device)
        model, encoding = (
            checkpoints.load(path, allow_import).to(device or "cpu"),
            storage.encoding_from(saved["encoding"]),
        )
        columns = saved["columns"] and pd.Index(saved["columns"])
        template = pd.DataFrame(columns=range(len(encoding.types)) if columns is None else columns)
        types = {name: kind for name, kind in zip(template.columns, encoding.types, strict=True) if kind != "empty"}
        imputer = cls(model.clone(), model.seed, types, device)
        validate_data(imputer, template, skip_check_array=True)
        imputer.model_, imputer._encoding, imputer._columns = model, encoding, columns
        return imputer

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = type(self.model_), storage.model_state(self.model_)
        if isinstance(self.model, Completer) and self.model.is_built:
            state["model"] = self.model.clone()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            state = state | {"model_": storage.model_from(state["model_"][1], state["model_"][0])}
        super().__setstate__(state)

    def _types_of(self, frame: pd.DataFrame) -> list[str]:
        given, names = self.types or {}, frame.columns.tolist()
        known, titles = {*names}, list(map(repr, names))
        places = {name: kind for name, kind in given.items() if name not in known}
        unknown = [repr(name) for name in places if not (isinstance(name, int) and 0 <= name < len(names))]
        require(not unknown, f"types names {listing(unknown)}, but the columns are {listing(titles)}")
        types = column_types(frame, places | {k: given[name] for k, name in enumerate(names) if name in given})
        problem = "the table has no numeric column with a value, no category and no boolean"
        require({*types} & {*NUMERIC, *DISCRETE}, "; ".join([problem, *summary(titles, types)]))
        return types

    def _draw_seed(self) -> int:
        seed = self.random_state
        return int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1))

    def _new_model(self) -> Completer:
        if isinstance(self.model, str):
            return settings.instantiate(recipes.read(self.model)["model"])
        if not isinstance(self.model, Completer):
            raise TypeError(f"model must be a recipe's name or a Completer, got {self.model!r}")
        return self.model.clone()

    def _fitted(self, model: Completer, matrix: PartialMatrix, seed: int, device: str | None) -> Completer:
        options = recipes.read(self.model)["trainer"] if isinstance(self.model, str) else {}
        return fit(model, matrix, seed, **options | device_options(device)).to(device or "cpu")

    def _encoded(self, X: Any) -> tuple[pd.DataFrame, np.ndarray]:
        check_is_fitted(self)
        frame = _as_frame(X)
        self._check_columns(X)
        return frame, self._encoding.encode(frame)

    def _like(self, X: Any, frame: pd.DataFrame) -> Any:
        """A DataFrame only if `fit` was given one too, as scikit-learn expects."""
        if isinstance(X, pd.DataFrame) and self._columns is not None:
            return frame
        return frame.to_numpy(
            np.float32 if (frame.dtypes == np.float32).all() else np.float64, copy=True, na_value=np.nan
        )

    def _fill(self, X: Any, are_training_rows: bool = False) -> Any:
        (frame, cells), encoding, model = self._encoded(X), self._encoding, self.model_
        predicted = prediction.means(model, cells, are_training_rows)
        values = encoding.restore(predicted)
        if model.clip:
            values.clip(
                *encoding.bounds if isinstance(model, TableEnsemble) and model.is_wide else encoding.extremes,
                out=values,
            )
        codes = encoding.levels(frame, cells, predicted, lambda shares: shares.argmax(1))
        return self._like(X, encoding.filled(frame, values, codes))

    def _draws(self, frame: pd.DataFrame, cells: np.ndarray, count: int, seed: int | None) -> Iterator[Any]:
        """Each draw's numbers in their own units, and the levels for each category's gaps."""
        require(
            isinstance(count, int | np.integer) and count >= 1, f"count must be a whole number from 1, got {count!r}"
        )
        model, encoding = self.model_, self._encoding
        problem = f"{type(model).__name__} cannot predict new rows, so it gives no draws"
        require(model.overrides("complete_rows"), problem)
        rng = np.random.default_rng(model.seed if seed is None else seed)

        def refit(part: PartialMatrix) -> Completer:
            copy = model.clone()
            copy.clip = copy.shrink_to_offsets = False  # the draws' own regression corrects the predictions
            return self._fitted(copy, part, model.seed, self.device and str(model.device))

        is_count = np.array([encoding.types[k] == "count" for k in encoding.numbers], bool)
        for drawn in Sampler(cells, encoding, model.matrix, refit, rng).draws(count):
            values = encoding.restore(drawn).clip(*encoding.bounds)
            rounded = np.floor(values + rng.uniform(1e-6, 1 - 1e-6, values.shape))  # at random, which keeps the mean
            codes = encoding.levels(
                frame, drawn, drawn, lambda p: (p.cumsum(1)[:, :-1] < rng.random((len(p), 1))).sum(1)
            )
            yield np.where(is_count, rounded, values), codes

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


def device_options(device: str | None) -> dict[str, Any]:
    """The Trainer's options for one device."""
    if device is None:
        return {}
    kind, _, index = str(device).partition(":")
    require(
        kind in ("cpu", "cuda") and (index or "0").isdecimal(),
        f"the device must be cpu, cuda or cuda:N, got {device!r}",
    )
    require(kind == "cpu" or int(index or 0) < torch.cuda.device_count(), f"there is no device {device!r}")
    return {"accelerator": kind, "devices": [int(index or 0)] if kind == "cuda" else 1}


def _as_frame(X: Any) -> pd.DataFrame:
    """A DataFrame as it is; anything else as one of floats."""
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
        return pd.DataFrame(check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False), copy=False)
    except ValueError as error:
        if np.ndim(X) == 2 and np.asarray(X).dtype.kind in "OUS":
            as_numbers(pd.DataFrame(X), list(range(np.shape(X)[1])), {})  # names the cell that is no number
        raise InputError(str(error)) from None
