"""A column of times, in seconds."""

import warnings

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from mcdl.io.numerals import ABSENT
from mcdl.io.sheet import Sheet

EXCEL_1970 = 25569  # a spreadsheet counts days from 1900


def read_times(times: Sheet) -> np.ndarray:
    """A sheet's one column of dates or numbers as seconds, with NaN for an empty cell."""
    found = times.parse([0], ABSENT)
    values, missing = found.values[0], found.missing[0]
    if (np.isfinite(values) | missing).all():
        given = values[~missing]
        if "date" in times.name(0).lower() and ((given > EXCEL_1970) & (given < 3 * EXCEL_1970)).all():
            return (values - EXCEL_1970) * 86400
        if not len(given) or not ((given > 19e6) & (given < 21e6) & (given % 100 < 32)).all():  # as 20240131 is
            digits = np.log10(max(1, given.max(initial=0)))
            return values / 1000 ** max(0, (digits - 8) // 3)  # Unix time also comes in milli- to nanoseconds
    text = pc.utf8_trim_whitespace(times.cells[0]).to_pandas().mask(missing)
    first, forms = text[missing.argmin()], ["ISO8601"]
    if not (first[:4].isdigit() and "-" in first):
        with warnings.catch_warnings(action="ignore"):  # it warns when only one order is possible
            orders = [False] if first[:4].isdigit() else [True, False]
            forms = [guess_datetime_format(first, dayfirst=order) or "ISO8601" for order in orders]
    readings = [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in forms]
    whole = [dates for dates in readings if (dates.notna() | missing).all()]
    if not whole:
        times.fail((readings[0].isna() & ~missing).argmax(), 0, "is not a time like the others")
    if (differ := (whole[0] != whole[-1]) & ~missing).any():
        times.fail(differ.argmax(), 0, "could be day first or month first; write 2024-01-31")
    return (whole[0] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
