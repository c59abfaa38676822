import numpy as np
import pandas as pd
import pytest

from mcdl import PartialMatrix
from mcdl.matrix import labels, order

DAYS = pd.to_datetime(["2024-01-30", "2024-01-31", "2024-02-01", "2024-02-04", "2024-02-05"])


@pytest.mark.parametrize(
    "names",
    [
        DAYS,
        DAYS.tz_localize("Europe/London"),
        *(DAYS.strftime(form) for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d")),
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.as_unit("ns").astype("int64"),
        [f"week {k}" for k in (8, 9, 10, 13, 14)],
        [0.5, 1.0, 1.5, 3.0, 3.5],
        ["8:00", "9:00", "10:00", "13:00", "14:00"],
        ["Nov 2023", "Dec 2023", "Jan 2024", "Apr 2024", "May 2024"],
    ],
)
def test_labels_give_places_in_whatever_order_they_are_stored(names):
    stored = labels.encode(names)[1][[3, 0, 4, 2, 1]]
    assert order.grid(stored).tolist() == [5, 0, 6, 2, 1]


def test_the_reading_with_even_gaps_decides_between_day_first_and_month_first():
    names = pd.date_range("2023-01-01", periods=24, freq="MS")
    assert order.grid(pd.Index(names.strftime("%d/%m/%Y"))).tolist() == list(range(24))


def test_other_labels_keep_their_order_and_long_pauses_are_shortened():
    assert order.grid(pd.Index(["b", "a", "c1"])).tolist() == [0, 1, 2]
    assert order.grid(pd.Index([1, 2, 3, 10**15])).tolist() == [0, 1, 2, 6]
    assert order.grid(pd.Index([7])).tolist() == [0]


def hidden(cells, rng, **options):
    return PartialMatrix.from_dense(np.where(rng.random(cells.shape) < 0.4, np.nan, cells), **options)


@pytest.mark.parametrize("period", [7, 24, 144])
def test_the_period_is_found(period):
    rng, steps = np.random.default_rng(period), np.arange(12 * period)
    phase = 2 * np.pi * (steps / period + rng.random((6, 1)))
    matrix = hidden(np.sin(phase) + 0.4 * np.sin(2 * phase) + 0.2 * rng.normal(size=phase.shape), rng)
    assert order.is_ordered(matrix) and order.period(matrix) == period


def test_a_drift_has_order_but_no_period_and_noise_has_neither():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(20, 600))
    assert order.is_ordered(walks := hidden(noise.cumsum(1), rng)) and order.period(walks) == 1
    assert not order.is_ordered(hidden(noise + 100 * noise[:, :1], rng)) and order.period(hidden(noise, rng)) == 1
    assert not order.is_ordered(hidden(noise.cumsum(1), rng, col_labels=rng.permutation(600)))
