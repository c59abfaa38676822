"""A column of times, for splits by time."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from mcdl.io import numerals
from mcdl.io.sheet import Sheet


def read_times(times: Sheet) -> np.ndarray:
    """A column of numbers or dates, as numbers in the same order."""
    found = numerals.parse(times.cells[0])
    if np.isfinite(found.values).all():
        return found.values
    text = times.cells[0].cast(pa.string()).to_pandas().str.strip()
    first = str(text.iloc[0])
    forms = ["ISO8601"]
    if not first[:4].isdigit() or "-" not in first:
        with warnings.catch_warnings(action="ignore"):  # it warns when only one order is possible
            orders = [False] if first[:4].isdigit() else [True, False]
            forms = [guess_datetime_format(first, dayfirst=order) or "ISO8601" for order in orders]
    readings = [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in forms]
    whole = [dates for dates in readings if dates.notna().all()]
    if not whole:
        times.fail(int(readings[0].isna().argmax()), 0, "is not a time like the others")
    if not whole[0].equals(whole[-1]):
        times.fail(int((whole[0] != whole[-1]).argmax()), 0, "could be day first or month first; write 2024-01-31")
    return (whole[0] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
