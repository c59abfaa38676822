"""What each column of a table is. `mcdl.Imputer` and `mcdl impute` both decide by this rule."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from pandas.tseries.api import guess_datetime_format

from mcdl.errors import require, require_choice
from mcdl.matrix import columns

TYPES = "number", "count", "boolean", "category", "date", "key", "text"
NUMERIC, DISCRETE = ("number", "count"), ("boolean", "category")
HEADINGS = {
    "number": "numbers",
    "count": "counts",
    "boolean": "booleans",
    "category": "categories",
    "date": "dates, which predict but are not filled",
    "key": "keys, passed through",
    "text": "text, passed through",
    "empty": "left empty, with no value to learn from",
}
PEOPLE = "subject|patient|participant|account|user|customer|phone|e ?mail"
KEY = re.compile(f"{columns.ID}|index|unnamed 0|({PEOPLE})( ?(id|no|number))?")
CODE = r"^\s*(?:0\d\d+|-?\d{16,})\s*$"  # a float would lose its leading zeros or its last digits
DATE = r"\d{1,4}[/.-]\w{1,3}[/.-]\d{2,4}|(?:\d\d? [A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,) \d{4}"
TRUTH = {"true": "true", "yes": "true", "false": "false", "no": "false"}
NUMBER_KINDS = "integer", "floating", "mixed-integer-float", "decimal"
DATE_KINDS = "datetime64", "datetime", "date", "timedelta64", "timedelta", "period"


def column_types(frame: pd.DataFrame, given: Mapping[int, str]) -> list[str]:
    """One of `TYPES`, or "empty", for each column. `given` has the user's own, by position."""
    found = []
    for place, (name, column) in enumerate(frame.items()):
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"  # NumPy is faster on a wide table
        values = column.to_numpy()[~np.isnan(column.to_numpy())] if is_plain else column.dropna()
        if place in given:
            _check(name, values, given[place])
        kind = given.get(place) or _by_values(values, isinstance(name, str) and is_key_name(name))
        found.append(kind if len(values) or kind in ("key", "text") else "empty")
    return found


def is_key_name(name: str) -> bool:
    return bool(KEY.fullmatch(columns.words(name)))


def _by_values(values: Any, has_key_name: bool) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    if has_key_name:
        return "key"
    if not len(values):
        return "empty"
    kind = infer_dtype(values.astype(object) if isinstance(values.dtype, pd.ArrowDtype) else values)
    if kind in NUMBER_KINDS:
        numbers = np.asarray(values, float)
        if kind == "integer" and np.abs(numbers).max() >= 1e15:
            return "key"
        return "count" if _are_counts(numbers) else "number"
    if kind in DATE_KINDS:
        return "date"
    if kind not in ("string", "boolean", "mixed", "mixed-integer") or not values.map(np.isscalar).all():
        return "text"
    counts = spellings(values).value_counts()
    texts = counts.index.to_series()
    if texts.str.lower().isin(TRUTH).all():
        return "boolean"
    if texts.str.match(CODE).any():
        return "key"
    if counts[texts.str.match(DATE)].sum() >= 0.9 * len(values) and date_format(texts):
        return "date"
    unique = texts[counts == 1]
    sentences = len(unique) > 0.05 * len(values) and unique.str.count(" ").mean() >= 3
    return "text" if len(unique) > len(values) / 2 or sentences else "category"


def _check(name: Any, values: Any, kind: str) -> None:
    require_choice("column type", kind, TYPES)
    if kind == "boolean":
        count = spellings(pd.Series(values), kind).nunique()
        require(count <= 2, f"{name!r} cannot be a boolean: it has {count:,} different values")
    elif kind == "count":
        numbers = pd.to_numeric(pd.Series(values).astype(object), errors="coerce").dropna().to_numpy(float)
        require(_are_counts(numbers), f"{name!r} cannot be a count: it has a fraction or a negative number")
    elif kind == "date" and len(values) and infer_dtype(values) not in DATE_KINDS:
        require(date_format(spellings(pd.Series(values))), f"{name!r} cannot be a date: write it as 2024-01-31")


def _are_counts(numbers: np.ndarray) -> bool:
    return bool(((numbers >= 0) & (numbers < 1e15) & (numbers == np.floor(numbers))).all())


def spellings(column: pd.Series, kind: str = "category") -> pd.Series:
    """The text by which cells are compared, so that " a" is "a", 1.0 is "1", and in a boolean "Yes" is True."""
    codes, distinct = pd.factorize(column)
    texts = [re.sub(r"^(-?\d+)\.0$", r"\1", str(value).strip()) for value in distinct]
    texts = [TRUTH.get(text.lower(), text) for text in texts] if kind == "boolean" else texts
    return pd.Series(np.array([*texts, None], object)[codes], column.index, object)


def date_format(texts: pd.Series) -> str | None:
    """The format that reads most of some dates, if any reads half."""
    sample = texts.dropna().drop_duplicates().iloc[:1000]
    with warnings.catch_warnings(action="ignore"):  # it warns when only one order is possible
        guesses = (guess_datetime_format(text, dayfirst=first) for text in sample.iloc[:5] for first in (False, True))
        forms = dict.fromkeys(["ISO8601", *filter(None, guesses)])
    read = {form: pd.to_datetime(sample, format=form, errors="coerce", utc=True).notna().mean() for form in forms}
    best = max(read, key=read.__getitem__)
    return best if read[best] >= 0.5 else None


def summary(titles: Sequence[str], types: Sequence[str]) -> list[str]:
    """A line for each type, which lists its columns. Those without a title are left out."""
    listed = {
        kind: [title for title, own in zip(titles, types, strict=True) if own == kind and title] for kind in HEADINGS
    }
    return [f"{HEADINGS[kind]}: {listing(some)}" for kind, some in listed.items() if some]


def listing(titles: Sequence[str]) -> str:
    return ", ".join(titles[:20]) + f" and {len(titles) - 20:,} more" * (len(titles) > 20)
