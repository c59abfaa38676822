"""Proper multiple imputation around any model, by cross-fitting and the Bayesian bootstrap (Rubin, 1981).

The model is fitted again on folds of its rows, so that each row has predictions from a fit that never saw it. For each
variable, those predictions' errors are regressed on the rest of the row. That removes the bias of a flexible model
where values are missing at random, and a draw repeats the regression under random row weights, which gives it the
uncertainty of the parameters. Variables are drawn one after another, each given those before, so a row's draws
are joint.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from mcdl.errors import require
from mcdl.imputer import prediction
from mcdl.imputer.encoding import Encoding, has_few_values
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer

Rng = np.random.Generator
MOST_GROUPS = 16  # of variables that are drawn at once
MOST_ROWS = 4000  # from which errors are taken
MOST_REGRESSORS, MOST_CANDIDATES = 24, 256
CELLS_PER_BATCH = 2**22


class Sampler:
    """Draws the gaps of encoded rows `cells` (k, n).

    Args:
        matrix: The encoded training table.
        refit: Fits the model to a part of it.
    """

    def __init__(
        self,
        cells: np.ndarray,
        encoding: Encoding,
        matrix: PartialMatrix,
        refit: Callable[[PartialMatrix], Completer],
        rng: Rng,
    ) -> None:
        self.cells, self.encoding, self.rng = cells, encoding, rng
        spans = [slice(k, k + 1) for k, place in enumerate(encoding.numbers) if encoding.types[place] != "date"]
        gaps = np.isnan(cells).any(0)
        spans = [span for span in spans + [c.span for c in encoding.categories] if gaps[span.start]]
        self.groups = [spans[k::MOST_GROUPS] for k in range(min(MOST_GROUPS, len(spans)))]
        if not spans:
            return
        present = matrix.rows.unique_consecutive().numpy()
        require(len(present) >= 3, "draws need a table of at least three rows")
        count = 2 if len(present) >= 10 * (len(encoding.numbers) + len(encoding.categories)) else min(5, len(present))
        # Where the rows to draw are the training rows, each gets the fit that left it out.
        self.folds = rng.permutation(max(len(cells), matrix.shape[0])) % count
        self.folds[present] = rng.permutation(len(present)) % count
        own = torch.tensor(self.folds)[matrix.rows]
        self.models = [refit(matrix.select(own != k)) for k in range(count)]
        rows = np.sort(rng.permutation(present)[:MOST_ROWS])
        training = matrix.take_rows(torch.tensor(rows)).to_dense()
        self.errors = [self._errors(k, training, rows) for k in range(len(self.groups))]

    def draws(self, count: int) -> Iterator[np.ndarray]:
        """Copies of the cells, in which the numbers, counts and categories have no gaps."""
        size = max(1, CELLS_PER_BATCH // self.cells.size)
        for start in range(0, count, size):
            copies = np.repeat(self.cells[None], min(size, count - start), 0)
            for group, errors in zip(self.groups, self.errors if self.groups else [], strict=True):
                gaps = np.isnan(self.cells[:, [span.start for span in group]])
                rows = np.flatnonzero(gaps.any(1))
                found = self._predict(np.concatenate(copies[:, rows]), np.tile(rows, len(copies)))
                filled, spread = (part.reshape(len(copies), len(rows), -1) for part in found)
                for span, own, wanted in zip(group, errors, gaps[rows].T, strict=True):
                    places = np.flatnonzero(wanted)
                    for k, copy in enumerate(copies):
                        given = (
                            filled[k, places, span],
                            spread[k, places, span],
                            filled[k, places[:, None], own.columns],
                        )
                        copy[rows[places], span] = own.draw(*given, self.rng)
            yield from copies

    def _predict(self, cells: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        filled, spread = np.empty_like(cells), np.empty_like(cells)
        for k, model in enumerate(self.models):
            part = self.folds[rows] == k
            filled[part], spread[part] = prediction.moments(model, cells[part])
        return filled, spread

    def _errors(self, k: int, training: np.ndarray, rows: np.ndarray) -> list["Errors"]:
        """Hide group k in the training rows, and the later variables that tend to be missing with it."""
        group, columns = self.groups[k], np.arange(training.shape[1])
        starts, hidden = [span.start for span in group], training.copy()
        needed, known = np.isnan(self.cells[:, starts]).mean(1), (~np.isnan(training[:, starts])).mean(1)
        there, here = needed @ np.isnan(self.cells) / needed.sum(), known @ np.isnan(training) / known.sum().clip(1e-9)
        excess = (there - here) / (1 - here).clip(1e-9)
        for span in (span for earlier in self.groups[:k] for span in earlier):
            excess[span] = 0
        hidden[self.rng.random((len(hidden), 1)) < excess * (excess > 0.2)] = np.nan
        for span in group:
            hidden[:, span] = np.nan
        filled, spread = self._predict(hidden[known > 0], rows[known > 0])
        truth, candidates = training[known > 0], columns[:: -(-len(columns) // MOST_CANDIDATES)]
        found: list[Errors] = []
        for span in group:
            seen, offered = np.flatnonzero(~np.isnan(truth[:, span.start])), np.union1d(candidates, columns[span])
            parts = truth[seen, span], filled[seen, span], spread[seen, span], filled[seen[:, None], offered], offered
            found.append((NumberErrors if span.start < len(self.encoding.numbers) else Errors)(*parts))
        return found


@dataclass
class Errors:
    """Held-out predictions of a category, as (r, L) arrays, and the (r, d) `inputs`: those rows' filled `columns`.

    The correction to the log probabilities is one Newton step of a multinomial regression on the inputs.
    """

    truth: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    inputs: np.ndarray
    columns: np.ndarray

    def __post_init__(self) -> None:
        """Keep the inputs that correlate most with the variable, one for every ten rows."""
        size = max(1, len(self.truth))
        centre = self.inputs.sum(0) / size
        unit = np.sqrt(((self.inputs - centre) ** 2).sum(0) / size).clip(1e-6)
        strength = np.abs(((self.inputs - centre) / unit).T @ self.truth).max(1)
        kept = np.argsort(-strength, kind="stable")[: min(MOST_REGRESSORS, size // 10)]
        self.columns, self.centre, self.unit = self.columns[kept], centre[kept], unit[kept]
        self.inputs = self._design(self.inputs[:, kept])

    def _design(self, inputs: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(inputs)), (inputs - self.centre) / self.unit])

    def _coefficients(self, errors: np.ndarray, slopes: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
        """(d, L) the β for which errors − slopes · (inputs β) is orthogonal to the weighted inputs."""
        weighted = self.inputs.T * weights
        grams = (weighted * slopes.T[:, None]) @ self.inputs + ridge * np.eye(len(weighted))
        return np.linalg.solve(grams, (weighted @ errors).T[..., None])[..., 0].T

    def draw(self, mean: np.ndarray, spread: np.ndarray, inputs: np.ndarray, rng: Rng) -> np.ndarray:
        """(k, L) indicators for k rows, from the predictions for them and their inputs."""
        held, shares = (softmax(np.log(part.clip(1e-9)), axis=1) for part in (self.mean, mean))
        slopes = held * (1 - held) / (1 - held.sum(0) / max(1, len(held))).clip(1e-3)
        beta = self._coefficients(self.truth - held, slopes, rng.exponential(size=len(held)), ridge=5)
        return np.eye(mean.shape[1])[
            (np.log(shares) + self._design(inputs) @ beta + rng.gumbel(size=mean.shape)).argmax(1)
        ]


class NumberErrors(Errors):
    """Those of a number. A draw adds to the corrected prediction the scaled error of a row with a like prediction.

    Where the column has a few values, a floor or a ceiling, it takes that row's value: predictive mean matching.
    """

    def draw(self, mean: np.ndarray, spread: np.ndarray, inputs: np.ndarray, rng: Rng) -> np.ndarray:
        size, own, spread = len(self.truth), self.spread.clip(1e-9), spread.clip(1e-9)
        if size < 3:
            return mean + spread * rng.normal(size=mean.shape)
        weights = rng.exponential(size=size)
        power = self._power(own[:, 0], weights)
        own, spread = own**power, spread**power
        beta = self._coefficients(self.truth - self.mean, own, weights, ridge=0.5 * own.mean())
        held, mean = (
            (self.mean + own * (self.inputs @ beta))[:, 0],
            (mean + spread * (self._design(inputs) @ beta))[:, 0],
        )
        truth, order = self.truth[:, 0], np.argsort(held)
        errors = (truth - held) / own[:, 0] / np.sqrt(1 - min(0.5, 2 * len(beta) / size))
        totals, places = np.append(0, weights[order].cumsum()), np.searchsorted(held[order], mean)

        def donors(width: int) -> np.ndarray:
            first = (places - width // 2).clip(0, max(0, size - width))
            chances = rng.uniform(totals[first], totals[np.minimum(first + width, size)])
            return order[(np.searchsorted(totals, chances) - 1).clip(0)]

        found = mean + spread[:, 0] * errors[donors(max(50, size // 5))]
        at_an_end = max((truth == truth.min()).sum(), (truth == truth.max()).sum())
        if has_few_values(self.truth)[0] or at_an_end >= max(5, size / 20):
            found = np.where((places > 0) & (places < size), truth[donors(10)], found)
        return found[:, None]

    def _power(self, spread: np.ndarray, weights: np.ndarray) -> float:
        """The power of the model's standard deviation that the errors' sizes follow, by their Gaussian likelihood."""
        powers, logs = np.linspace(0, 1.2, 13), np.log(spread) - np.log(spread) @ weights / weights.sum()
        squares = np.exp(-2 * np.outer(powers, logs)) @ (weights * (self.truth - self.mean)[:, 0] ** 2)
        return powers[np.argmin(len(logs) * np.log(squares + 1e-30) + 2 * (powers - 0.5) ** 2)]
