"""Cross-fitting: folds whose predictions a later stage may learn from, and whether such a stage helps."""

import numpy as np
import torch
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.training.ensemble import simplex_weights

MAX_FOLDS = 10
MAX_FOLD_ENTRIES = 100_000
LEAST_WEIGHT = 0.03  # a member with less is not worth its fits
LEAST_GAIN, WIDE_GAIN = 0.002, 0.02  # of the mean squared error
STANDARD_ERRORS = 1.5
COVERAGE = 0.905  # just over 90%, since a final fit is a little surer of itself than a fold's


def folds(matrix: PartialMatrix, count: int, seed: int) -> list[Tensor]:
    """The first `count` of ten disjoint random tenths of the entries, as masks. None has over 100,000 entries."""
    size = min(len(matrix) // MAX_FOLDS, MAX_FOLD_ENTRIES)
    places = torch.from_numpy(np.random.default_rng([seed, 1]).permutation(len(matrix)))
    return [places // size == fold for fold in range(count)]


def gains(before: Tensor, after: Tensor) -> bool:
    """Whether the squared errors on the same held-out entries fall by enough to matter, and by more than chance.

    A few large errors can drown a steady gain in the squares' noise, so a clear fall of the absolute errors counts too.
    """
    before, after = before.double().abs(), after.double().abs()
    drops = torch.stack([before.square() - after.square(), before - after])
    scores = drops.mean(1) / drops.std(1) * len(before) ** 0.5
    significant = scores[0] > STANDARD_ERRORS or scores[1] > 2 * STANDARD_ERRORS
    return bool(significant and drops[0].mean() > LEAST_GAIN * before.square().mean())


def useful_weights(errors: Tensor) -> Tensor:
    """`simplex_weights` of held-out errors (N, K), without the negligible ones."""
    weights = torch.from_numpy(simplex_weights((errors / errors.abs().mean().clamp(min=1e-300)).numpy()))
    weights *= weights >= weights.max().clamp(max=LEAST_WEIGHT)
    return weights / weights.sum()


def contenders(errors: Tensor) -> list[int]:
    """The members that have a useful weight, and the first one unless their blend clearly `gains` on it."""
    weights = useful_weights(errors)
    beaten = gains(errors[:, 0], errors @ weights)
    return [k for k, weight in enumerate(weights) if weight or not (k or beaten)]


def proven_weights(errors: Tensor) -> Tensor:
    """The first member alone, unless a blend or another member `gains` on it, or beats it widely on few entries."""
    choices = torch.cat([torch.eye(errors.shape[1], dtype=errors.dtype), useful_weights(errors)[None]])
    best = choices[(errors @ choices.T).square().mean(0).argmin()]
    wide = (errors @ best).square().mean() < (1 - WIDE_GAIN) * errors[:, 0].square().mean()
    return best if wide or gains(errors[:, 0], errors @ best) else choices[0]


def calibration(errors: Tensor, std: Tensor) -> float:
    """The factor for `std` with which ± 1.645 of it covers 90% of the held-out errors (split conformal prediction)."""
    return max(1e-3, float((errors.abs() / std).quantile(COVERAGE)) / 1.645)
