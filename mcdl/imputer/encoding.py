"""From a table of any types to a matrix of standardised numbers and indicators, and back."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from mcdl.errors import InputError, require
from mcdl.imputer.profiles import Profiles
from mcdl.io.column_types import DATE_KINDS, DISCRETE, NUMERIC, date_format, listing, spellings
from mcdl.matrix import PartialMatrix
from mcdl.matrix.variables import Variables
from mcdl.models.table.masked_table import FARTHEST

FEW_LEVELS, MOST_INDICATORS = 12, 32
CHUNK = 2**22


@dataclass
class Category:
    """A category or a boolean. Its common levels get an indicator each, and the others share one.

    Attributes:
        place: Its position in the table.
        levels: Each level in its usual spelling, the commonest first; `sizes` has their numbers of rows.
        common: The number of levels with their own indicator.
        start: Its first encoded column.
        profiles: What tells the other levels apart.
    """

    place: int
    kind: str
    levels: list[Any]
    sizes: np.ndarray
    common: int
    start: int
    profiles: Profiles | None = None

    @classmethod
    def fit(cls, column: pd.Series, place: int, kind: str, start: int) -> "Category":
        counts = Counter(column.dropna().tolist()).most_common()
        variants = pd.DataFrame(counts, columns=["level", "size"], dtype=object)
        levels = variants.groupby(spellings(variants["level"], kind), sort=False).agg({"level": "first", "size": "sum"})
        levels = levels.sort_values("size", ascending=False, kind="stable")
        sizes = levels["size"].to_numpy(float)
        common = min(MOST_INDICATORS, int((sizes >= max(3, 0.004 * sizes.sum())).sum()))
        common = len(sizes) if len(sizes) <= max(FEW_LEVELS, common + 1) else common
        spelled = [level.item() if isinstance(level, np.number | np.bool_) else level for level in levels["level"]]
        return cls(place, kind, spelled, sizes, common, start)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + min(len(self.levels), self.common + 1))

    def codes(self, column: pd.Series) -> np.ndarray:
        """Each cell's level; -1 if it is missing, or was not seen in training."""
        known = pd.Index(spellings(pd.Series(self.levels, dtype=object), self.kind))
        return known.get_indexer(spellings(column, self.kind))

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        width = self.span.stop - self.start
        return np.where(codes[:, None] >= 0, codes.clip(max=width - 1)[:, None] == np.arange(width), np.nan)

    def probabilities(self, cells: np.ndarray, predicted: np.ndarray) -> Iterator[np.ndarray]:
        """(k, levels) in chunks of rows, from their encoded cells and the model's predictions for those."""
        size = max(1, CHUNK // len(self.levels))
        for start in range(0, len(cells), size):
            shares = predicted[start : start + size, self.span].clip(1e-12)
            shares /= shares.sum(1, keepdims=True)
            if self.profiles is not None:
                rare = self.profiles.posterior(cells[start : start + size], self.sizes[self.common :])
                shares = np.hstack([shares[:, :-1], shares[:, -1:] * rare])
            yield shares

    def filled(self, column: pd.Series, codes: np.ndarray) -> pd.Series:
        """The column with those levels in its gaps, spelled as it spells them, and in its own dtype."""
        gaps, levels = column.isna().to_numpy(), pd.Series(self.levels, dtype=object).to_numpy(copy=True)
        present = pd.Series([level for level, _ in Counter(column.dropna().tolist()).most_common()[::-1]], dtype=object)
        own = self.codes(present)
        levels[own[own >= 0]] = present[own >= 0]  # the commonest spelling comes last
        new, cells = levels[codes], column.to_numpy(object, copy=True)
        cells[gaps] = new
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = column.cat.add_categories(
                [level for level in pd.unique(new) if level not in dtype.categories]
            ).dtype
        elif dtype.kind in "biuf" and infer_dtype(new) not in (
            "boolean" if dtype.kind == "b" else ("integer", "floating", "mixed-integer-float")
        ):
            dtype = object  # an empty column is read as floats
        return pd.Series(cells, column.index, dtype)


@dataclass
class Encoding:
    """The encoded columns are the numbers and the dates, each category's indicators, and the effects of rare levels.

    Attributes:
        types: Each column's type.
        numbers: The positions of the numbers, counts and dates.
        formats: For dates that are text, their format, by position.
        centre: What is subtracted from each of the `numbers`; `scale` is what the rest is divided by.
        extremes: (2, q) each one's least and greatest value.
        bounds: (2, q) what a value cannot pass: an extreme that is plainly a limit, or for a positive column, half of
            its least value.
    """

    types: list[str]
    numbers: list[int]
    formats: dict[int, str | None]
    centre: np.ndarray
    scale: np.ndarray
    extremes: np.ndarray
    bounds: np.ndarray
    categories: list[Category]

    @classmethod
    def fit(cls, frame: pd.DataFrame, types: list[str]) -> tuple["Encoding", PartialMatrix]:
        """The encoding, and the table in it."""
        numbers = [k for k, kind in enumerate(types) if kind in (*NUMERIC, "date")]
        dates = {k: frame.iloc[:, k] for k in numbers if types[k] == "date"}
        formats = {
            k: None if infer_dtype(c.dropna()) in DATE_KINDS else date_format(spellings(c)) for k, c in dates.items()
        }
        values = as_numbers(frame, numbers, formats)
        with np.errstate(over="ignore"):
            huge = [repr(frame.columns[numbers[k]]) for k in np.flatnonzero(np.isinf(np.nansum(values**2, 0)))]
        require(not huge, f"the values are too large, their squares overflow, in {listing(huge)}")
        low, high = np.nanmin(values, 0), np.nanmax(values, 0)
        extremes = np.stack([low, high])
        centre: np.ndarray = np.where(low < high, np.nanmean(values, 0), low)
        scale = np.nanstd(values, 0) * (low < high)

        size = (~np.isnan(values)).sum(0)
        limits = ((values == extremes[:, None]).sum(1) >= np.maximum(3, size / 200)) | has_few_values(values)
        bounds = np.where(limits, extremes, [np.where(low >= 0, low / 2, -np.inf), np.full_like(high, np.inf)])
        found, start = cls(types, numbers, formats, centre, scale, extremes, bounds, []), len(numbers)
        for place in (k for k, kind in enumerate(types) if kind in DISCRETE):
            found.categories.append(category := Category.fit(frame.iloc[:, place], place, types[place], start))
            start = category.span.stop

        cells, codes = found._without_effects(frame, values)
        effects = []
        for category, own in zip(found.categories, codes, strict=True):
            if len(rare := category.sizes[category.common :]):
                category.profiles = Profiles.fit(own, cells, category.span, rare.sum() >= 0.1 * category.sizes.sum())
                effects.append(category.profiles.effects(own, cells))
        return found, replace(PartialMatrix.from_dense(np.hstack([cells, *effects])), variables=found.variables)

    @property
    def variables(self) -> Variables | None:
        """The types of the encoded columns, as `PartialMatrix` has them; None if all are numbers."""
        numbers = ("count" if self.types[k] == "count" else "number" for k in self.numbers)
        effects = sum(c.profiles.axes.shape[1] for c in self.categories if c.profiles)
        found = *numbers, *(c.span.stop - c.start for c in self.categories), *["number"] * effects
        return None if {*found} == {"number"} else found

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """(k, n) with NaN for a missing cell, and for a level that was not seen in training."""
        cells, codes = self._without_effects(frame, as_numbers(frame, self.numbers, self.formats))
        effects = [c.profiles.effects(own) for c, own in zip(self.categories, codes, strict=True) if c.profiles]
        return np.hstack([cells, *effects]) if effects else cells

    def _without_effects(self, frame: pd.DataFrame, values: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        codes = [category.codes(frame.iloc[:, category.place]) for category in self.categories]
        values -= self.centre
        values /= np.where(self.scale > 0, self.scale, np.inf)
        indicators = [category.indicators(own) for category, own in zip(self.categories, codes, strict=True)]
        return np.hstack([values.clip(-FARTHEST, FARTHEST, out=values), *indicators]), codes

    def restore(self, predicted: np.ndarray) -> np.ndarray:
        """(k, q) the `numbers` in their own units."""
        return self.centre + self.scale * predicted[:, : len(self.numbers)]

    def levels(
        self, frame: pd.DataFrame, cells: np.ndarray, predicted: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        """For each category, the level that `choose` takes from the probabilities in each of the table's gaps."""
        found = []
        for category in self.categories:
            gaps = frame.iloc[:, category.place].isna().to_numpy()
            chunks = category.probabilities(cells[gaps], predicted[gaps])
            found.append(np.concatenate([np.empty(0, int), *map(choose, chunks)]))
        return found

    def filled(
        self, frame: pd.DataFrame, values: np.ndarray, codes: list[np.ndarray], whole: bool = False
    ) -> pd.DataFrame:
        """A copy of the table, with `values` (k, q) in the gaps of its numbers, and `codes` in each category's.

        A column of integers becomes one of floats, unless it is a count and the values are `whole`.
        """
        gaps, places = frame.isna().to_numpy(), np.array(self.numbers, int)
        wanted = gaps[:, places].any(0) & (np.array(self.types)[places] != "date")
        plain = wanted & (frame.dtypes == np.float64).to_numpy()[places]  # in one block, for a wide table's sake
        block = np.where(gaps[:, places[plain]], values[:, plain], frame.iloc[:, places[plain]])
        table, changed = frame.reset_index(drop=True).set_axis(range(frame.shape[1]), axis=1), {}
        for k in np.flatnonzero(wanted & ~plain):
            place = places[k]
            changed[place] = _with_values(
                table[place], gaps[:, place], values[:, k], whole and self.types[place] == "count"
            )
        for category, own in zip(self.categories, codes, strict=True):
            if len(own):
                changed[category.place] = category.filled(table[category.place], own)
        parts = [table.drop(columns=[*places[plain], *changed]), pd.DataFrame(block, columns=places[plain])]
        result = pd.concat([*parts, *(column.rename(place) for place, column in changed.items())], axis=1)
        result = result[table.columns].set_axis(frame.columns, axis=1).set_axis(frame.index).copy()
        result.attrs = frame.attrs
        return result


def has_few_values(values: np.ndarray) -> np.ndarray:
    """For each column, whether it repeats a few values, as a rating scale does."""
    distinct = 1 + (np.diff(np.sort(values, 0), axis=0) > 0).sum(0)
    return (distinct <= FEW_LEVELS) & ((~np.isnan(values)).sum(0) >= np.where(distinct <= 2, 3, 5 * distinct))


def as_numbers(frame: pd.DataFrame, places: list[int], formats: dict[int, str | None]) -> np.ndarray:
    """A float64 copy of some columns, in which every cell is finite or NaN."""
    values, part = np.empty((len(frame), len(places))), frame.iloc[:, places]
    plain = np.array([dtype.kind in "biuf" for dtype in part.dtypes], bool) & ~np.isin(places, list(formats))
    values[:, plain] = part.loc[:, plain].to_numpy(np.float64, na_value=np.nan)
    for k in np.flatnonzero(~plain):
        column = part.iloc[:, k]
        if places[k] in formats:
            values[:, k] = _seconds(column, formats[places[k]])
        else:
            numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
            values[:, k] = np.where(np.isnan(numbers) & column.notna(), np.inf, numbers)
    for i, k in np.argwhere(np.isinf(values))[:1]:
        cell = f"row {part.index.tolist()[i]!r}, column {part.columns.tolist()[k]!r}"
        raise InputError(f"the cell at {cell} is '{part.iloc[i, k]}'; it must be a finite number or missing")
    return values


def _seconds(column: pd.Series, form: str | None) -> np.ndarray:
    """A date only helps to predict, so one that cannot be read counts as missing."""
    kind = infer_dtype(column.dropna())
    if kind.startswith("timedelta"):
        return pd.to_timedelta(column).dt.total_seconds().to_numpy(float, na_value=np.nan)
    if kind == "period":
        column = pd.Series(pd.PeriodIndex(column).to_timestamp())
    elif kind not in DATE_KINDS:
        column = spellings(column)
    dates = pd.to_datetime(column, format=None if kind in DATE_KINDS else form or "ISO8601", errors="coerce", utc=True)
    return (
        (dates.dt.as_unit("ms") - pd.Timestamp(0, tz="UTC").as_unit("ms"))
        .dt.total_seconds()
        .to_numpy(float, na_value=np.nan)
    )


def _with_values(column: pd.Series, gaps: np.ndarray, values: np.ndarray, whole: bool) -> pd.Series:
    cells = np.where(gaps, values, pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind != "f" and np.abs(cells).max() >= 2**53:  # a float would round an observed integer
        return column.astype(object).where(~gaps, cells)
    fits = whole and column.dtype.kind in "iu" and cells.max() <= np.iinfo(column.dtype.numpy_dtype).max
    return pd.Series(cells, dtype=column.dtype if fits or column.dtype.kind == "f" else np.float64)
