"""Is the difference between two models larger than the noise of the test set and of the seeds?"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from mcdl.errors import require
from mcdl.plots.monitor import Monitor

ALPHA = 0.05
Scores = dict[tuple[int, str], tuple[float, Any]]  # by seed and scored entries: the metric, and its jackknife shifts


class Interval(NamedTuple):
    """A difference in a metric with its 95% interval. Claim no win if the interval holds 0, or rests on one seed."""

    difference: float
    low: float
    high: float


class Difference(NamedTuple):
    """A mean difference over `seeds`, with the `variances` and degrees of `freedom` of the entries and the seeds.

    `explained` is the part of the seeds' variance that the entries' holds too.
    """

    mean: float
    variances: np.ndarray
    freedom: np.ndarray
    seeds: int
    explained: float = 0.0

    @classmethod
    def of(cls, differences: np.ndarray, shifts: np.ndarray) -> Self:
        """From each seed's difference, and its (seeds, blocks) shifts when a block is left out."""
        seeds, blocks = shifts.shape
        of_entries, of_seeds, explained = (blocks - 1) * shifts.mean(0).var(), 0.0, 0.0
        if seeds > 1:
            explained = (blocks - 1) * (shifts - shifts.mean(0)).var(1).sum() / (seeds - 1) / seeds
            of_seeds = differences.var(ddof=1) / seeds
        freedom = np.maximum(1, [shifts.any(0).sum() - 1, seeds - 1])
        return cls(float(differences.mean()), np.array([of_entries, of_seeds]), freedom, seeds, explained)

    def interval(self, alpha: float = ALPHA) -> Interval:
        """Each part of the variance takes its own Student quantile.

        What the entries explain is taken off at the 5% quantile. At a stricter one, it would too often cancel the
        spread of a few seeds that agree by chance.
        """
        of_entries, of_seeds = special.stdtrit(self.freedom, 1 - alpha / 2) ** 2 * self.variances
        explained = special.stdtrit(self.freedom[1], 1 - ALPHA / 2) ** 2 * self.explained
        half = float(of_entries + max(0, of_seeds - explained)) ** 0.5
        return Interval(self.mean, self.mean - half, self.mean + half)

    def is_significant(self, alpha: float = ALPHA) -> bool:
        _, low, high = self.interval(alpha)
        return self.seeds > 1 and (low > 0 or high < 0)


def compare(first: pd.DataFrame, second: pd.DataFrame, metric: str | None = None) -> Interval:
    """The metric of the `first` runs less that of the `second`, as a mean over the seeds that both have.

    Each is one model's lines of a results table, on one dataset. `metric` is by default their table's monitor.

    The variance has two parts. That of the scored entries comes from a paired jackknife, which leaves out one random
    block of entries at a time (of rows, for a ranking metric), the same for both models and all seeds. That of the
    seeds is the variance of their differences, less what the entries explain. This is one comparison: `summary`
    corrects for many.
    """
    for runs in first, second:
        require(runs["seed"].is_unique, "give the runs of one model on one dataset on each side")
    metric = metric or Monitor.of(pd.concat([first, second])).name
    shared = len(first.merge(second, on=["seed", "scored"]))
    require(shared, "the two have no seed in common on which they were scored on the same entries")
    found = paired(scores_of(first, metric), scores_of(second, metric))
    require(found and found.seeds == shared, f"not every run has the {metric} of enough entries for an interval")
    return found.interval()  # type: ignore[union-attr]


def scores_of(runs: pd.DataFrame, metric: str) -> Scores:
    """Of those of one model's runs that have a jackknife of the metric."""
    lines = [run for run in runs.to_dict("records") if run["metrics"].get(metric, {}).get("jackknife")]
    return {(run["seed"], run["scored"]): (run[metric], np.array(run["metrics"][metric]["jackknife"])) for run in lines}


def paired(first: Scores, second: Scores) -> Difference | None:
    """Over the seeds on which both were scored on the same entries, if there are any."""
    gaps = [[x - y for x, y in zip(first[key], second[key], strict=True)] for key in first if key in second]
    return Difference.of(*map(np.array, zip(*gaps, strict=True))) if gaps else None


def holm(family: Sequence[Difference]) -> float:
    """The level for each comparison at which the chance of any false win among them all is 5% (Holm, 1979).

    The 5% is shared among the comparisons that are still undecided, until that decides no more of them.
    """
    while True:
        alpha = ALPHA / max(1, len(family))
        undecided = [difference for difference in family if not difference.is_significant(alpha)]
        if len(undecided) in (0, len(family)):
            return alpha
        family = undecided
