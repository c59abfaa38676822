"""Is the difference between two models larger than the noise of the test set and of the seeds?"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mcdl.errors import require
from mcdl.plots.monitor import Monitor


class Interval(NamedTuple):
    """A difference in a metric with its 95% interval. Claim no win if the interval holds 0, or rests on one seed."""

    difference: float
    low: float
    high: float


def compare(first: pd.DataFrame, second: pd.DataFrame, metric: str | None = None) -> Interval:
    """The metric of the `first` runs less that of the `second`, as a mean over the seeds that both have.

    Each is one model's lines of a results table, on one dataset. `metric` is by default their table's monitor.

    The variance has two parts. That of the scored entries comes from a paired jackknife, which leaves out one random
    block of entries at a time, the same for both models and all seeds. That of the seeds is the variance of their
    differences, less what the entries explain. Each part takes its own Student quantile.
    """
    for runs in first, second:
        require(runs["seed"].is_unique, "give the runs of one model on one dataset on each side")
    metric = metric or Monitor.of(pd.concat([first, second])).name
    pairs = first.merge(second, on=["seed", "scored"])
    require(len(pairs), "the two have no seed in common on which they were scored on the same entries")
    x, y = ([found.get(metric, {}).get("jackknife") for found in pairs[f"metrics_{side}"]] for side in "xy")
    require(all(x + y), f"not every run has the {metric} of enough entries for an interval")
    differences = (pairs[f"{metric}_x"] - pairs[f"{metric}_y"]).to_numpy()
    shifts = np.subtract(x, y)  # (seeds, blocks)
    half = _half_width(differences, shifts)
    return Interval(*(float(differences.mean() + step) for step in (0, -half, half)))


def _half_width(differences: np.ndarray, shifts: np.ndarray) -> float:
    seeds, blocks = shifts.shape
    of_entries, of_seeds = (blocks - 1) * shifts.mean(0).var(), 0.0
    if seeds > 1:
        explained = (blocks - 1) * (shifts - shifts.mean(0)).var(1).sum() / (seeds - 1)
        of_seeds = max(0, differences.var(ddof=1) - explained) / seeds
    variances = np.array([of_entries, of_seeds])
    quantiles = stats.t.ppf(0.975, np.maximum(1, [shifts.any(0).sum() - 1, seeds - 1]))
    return math.sqrt(quantiles**2 @ variances)
