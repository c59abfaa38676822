"""Ordered columns: where their labels put them in time, and the period with which the rows repeat."""

import numpy as np
import pandas as pd
from scipy import fft

from mcdl.matrix.partial import PartialMatrix

DATES = "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%b %Y", "%B %Y", "%b-%y"
FORMATS = "ISO8601", *(date + clock for date in DATES for clock in ("", " %H:%M", " %H:%M:%S")), "%H:%M", "%H:%M:%S"
MAX_STRETCH = 4  # the grid has at most this many places for each column
MIN_CORRELATION = 0.2
SAMPLE = 2**20  # cells, for finding the period


def coordinates(labels: pd.Index) -> np.ndarray | None:
    """The labels as numbers on a line, if they are dates, times, numbers, or one name with a counter ("week 12")."""
    if labels.dtype.kind == "i":
        if labels.min() >= 10**7 and labels.max() < 10**8:
            days = pd.to_datetime(labels.astype("str"), format="%Y%m%d", errors="coerce")
            labels = (days - days.min()).days if days.notna().all() else labels
        return labels.to_numpy(float)
    parts = labels.str.extract(r"^(\D*?)([0-9]{1,30}(?:\.[0-9]+)?)(\D*)$")
    if parts.notna().all(axis=None) and parts[0].nunique() == parts[2].nunique() == 1:
        return parts[1].to_numpy(float)
    forms = [form for form in FORMATS if pd.notna(pd.to_datetime(labels[0], format=form, errors="coerce"))]
    readings = [pd.to_datetime(labels, format=form, errors="coerce", utc=True) for form in forms]
    seconds = [(times - times.min()).total_seconds().to_numpy() for times in readings if times.notna().all()]
    # Where day first and month first both read every label, the right one has the more even gaps.
    return min(seconds, key=lambda line: np.square(np.diff(np.sort(line)) / (line.max() or 1)).sum(), default=None)


def grid(labels: pd.Index) -> np.ndarray:
    """Each column's own place on an evenly spaced grid. Labels without `coordinates` keep the order that they have."""
    line = coordinates(labels)
    if line is None or line.min() == line.max():
        return np.arange(len(labels))
    order = line.argsort(kind="stable")
    gaps = np.diff(line[order])
    steps = (gaps / np.quantile(gaps[gaps > 0], 0.25, method="lower")).round().clip(min=1)
    if steps.sum() > MAX_STRETCH * len(gaps):
        steps = steps.clip(max=MAX_STRETCH)
    return np.r_[0, steps.cumsum()].astype(np.int64)[order.argsort()]


def is_ordered(matrix: PartialMatrix) -> bool:
    """Whether a row's successive entries along the `grid` are clearly alike, or the rows have a `period`."""
    rows, _, values = sample(matrix)
    successive = rows[1:] == rows[:-1]
    first, second = values[:-1][successive], values[1:][successive]
    threshold = max(MIN_CORRELATION, 4 / np.sqrt(len(first) + 1))
    return bool(first @ second > threshold * np.sqrt((first @ first) * (second @ second))) or period(matrix) > 1


def period(matrix: PartialMatrix) -> int:
    """The number of places after which the rows repeat, or 1. It must fit three times.

    It is the first dip of the variogram, the mean squared difference at each lag, that is nearly as deep or as low as
    any, and that comes again at its multiples.
    """
    rows, at, values = sample(matrix)
    at = at - at.min()
    rows, at, values = (part[at < SAMPLE // 8] for part in (rows, at, values))
    longest = (at.max() + 1) // 3
    cells = np.zeros((3, rows[-1] + 1, at.max() + 1))
    cells[:, rows, at] = values**0, values, values**2
    size = 2 * cells.shape[2]
    mask, first, second = fft.rfft(cells, size)
    pairs, squares = (
        fft.irfft(spectrum.sum(0), size) for spectrum in (abs(mask) ** 2, (second * mask.conj()).real - abs(first) ** 2)
    )
    lags = np.flatnonzero(pairs[: longest + 2] > 0.1 * pairs[1:].max(initial=1))[1:]
    variogram = squares[lags] / pairs[lags] + 1e-6
    # A dip is measured against the lags up to half a period before it, so that a slow drift makes none.
    sums, places = np.r_[0, variogram.cumsum()], np.arange(len(lags))
    depth = 1 - variogram * (places + 1 - places // 2) / (sums[1:] - sums[places // 2])
    dips = [k for k in places[1:-1] if variogram[k] < min(variogram[k - 1], variogram[k + 1]) and depth[k] > 0.25]
    if not dips:
        return 1
    good = (depth >= 0.7 * depth[dips].max()) | (variogram <= 1.5 * variogram[dips].min())
    rough = lags[next(k for k in dips if good[k])]
    near = np.arange(rough - rough // 10, rough + rough // 4 + 1)
    multiples = near[:, None] * np.arange(1, 1 + min(8, 2 * longest // rough))  # these tell close periods apart
    counts = pairs[multiples].sum(1).clip(min=1e-3)
    pooled = (squares[multiples].sum(1) + 1) / counts
    best, every = pooled.argmin(), slice(rough // 2, multiples.max())
    depth = 1 - pooled[best] * pairs[every].sum() / (squares[every].sum() + 1e-6)
    return int(near[best]) if depth > max(0.2, 6 / counts[best] ** 0.5) else 1


def sample(matrix: PartialMatrix, standardized: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fullest rows' entries in order: the row, counted afresh, the place, and the value, standardised by row."""
    line = grid(matrix.col_labels)
    rows, cols, values = (part.cpu().numpy() for part in (matrix.rows, matrix.cols, matrix.values.double()))
    fullest = np.argsort(-np.bincount(rows), kind="stable")[: max(8, SAMPLE // (line.max() + 1))]
    frame = pd.DataFrame({"row": rows, "place": line[cols], "value": values})[np.isin(rows, fullest)]
    frame = frame.sort_values(["row", "place"])
    by_row = frame.groupby("row")["value"]
    standard = (frame["value"] - by_row.transform("mean")) / by_row.transform("std").where(lambda spread: spread > 0)
    values = (standard.fillna(0) if standardized else frame["value"]).to_numpy()
    return by_row.ngroup().to_numpy(), frame["place"].to_numpy(), values
