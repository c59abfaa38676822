"""The levels of a category that are too many, or too rare, for a column each."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

MOST_COLUMNS, MOST_EFFECTS = 256, 8


@dataclass
class Profiles:
    """A random effects model: in the rows of level l, column j is μ_j + u_lj + noise, with u_lj ~ N(0, τ_j²).

    The level predicts through its effects u, and is predicted by Bayes' rule, as if the columns were independent.

    Attributes:
        columns: (d,) the encoded columns that differ between levels.
        mean: (d,) μ.
        noise: (d,) the variance σ² within a level.
        prior: (d,) σ² / τ², which is the number of rows that μ counts as.
        sums: (L, d) each level's sum of deviations from μ; `counts` has the number of their terms.
        axes: (d, e) the principal axes of the effects, scaled to give unit variance.
    """

    columns: np.ndarray
    mean: np.ndarray
    noise: np.ndarray
    prior: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, codes: np.ndarray, cells: np.ndarray, own: slice, with_effects: bool) -> "Profiles":
        """By one-way analysis of variance. A code of -1 is missing, and `own` has the category's own columns."""
        cells, codes = cells[codes >= 0], codes[codes >= 0]
        seen, members = ~np.isnan(cells), csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        size = seen.sum(0).clip(1)
        mean = np.nansum(cells, 0) / size
        deviations = np.nan_to_num(cells - mean)
        sums, counts = members @ deviations, members @ seen.astype(float)
        total, explained, levels = (deviations**2).sum(0), (sums**2 / counts.clip(1)).sum(0), (counts > 0).sum(0)
        within = (total - explained + total / size) / (size - levels + 1)
        between = (explained - (levels - 1) * within) / (size - (counts**2).sum(0) / size).clip(1)
        # The F statistic must be beyond chance, since many columns are tried.
        chance = 1 + 3 * np.sqrt(2 / (levels - 1).clip(1) + 2 / (size - levels).clip(1))
        share = np.where(explained > chance * (levels - 1) * within, between / (between + within).clip(1e-12), 0)
        share[own] = 0
        chosen = np.argsort(-share, kind="stable")[: min(MOST_COLUMNS, (share > 0.02).sum())]
        noise, prior = np.maximum(within, 1e-3 * between)[chosen], (within[chosen] / between[chosen]).clip(1e-3)
        sums, counts = sums[:, chosen], counts[:, chosen]

        effects = (sums / (counts + prior))[codes]
        variances, axes = np.linalg.eigh(effects.T @ effects / len(codes))
        kept = np.flatnonzero(variances > 1e-3)[::-1][: MOST_EFFECTS * with_effects]
        return cls(chosen, mean[chosen], noise, prior, sums, counts, axes[:, kept] / np.sqrt(variances[kept]))

    def effects(self, codes: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
        """(k, e) for k rows. Given their `cells`, they are training rows, and each is left out of its own level."""
        sums, counts = self.sums[codes], self.counts[codes]
        if cells is not None:
            deviations = cells[:, self.columns] - self.mean
            sums, counts = sums - np.nan_to_num(deviations), (counts - ~np.isnan(deviations)).clip(0)
        return np.where(codes[:, None] >= 0, sums / (counts + self.prior) @ self.axes, np.nan)

    def posterior(self, cells: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(k, R) the probabilities of the last R levels, which have `sizes` training rows."""
        sums, weight = self.sums[-len(sizes) :], self.counts[-len(sizes) :] + self.prior
        effects, precision = sums / weight, 1 / (self.noise * (1 + 1 / weight))
        deviations = cells[:, self.columns] - self.mean
        seen, x = ~np.isnan(deviations), np.nan_to_num(deviations)
        constant = effects**2 * precision - np.log(precision)
        surprise = np.hstack([x**2, -2 * x, seen]) @ np.hstack([precision, effects * precision, constant]).T
        return softmax(np.log(sizes) - surprise / 2, axis=1)
