"""Small generated matrices of the kinds on which a model can quietly do worse than an average."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from mcdl.data.base import DataModule
from mcdl.errors import require_choice
from mcdl.matrix import PartialMatrix

Rng = np.random.Generator
# Each kind's cells, from a signal z (m, n) of offsets and three factors, and unit noise e (m, n).
VALUES: dict[str, Callable[[np.ndarray, np.ndarray, Rng], np.ndarray]] = {
    "ratings": lambda z, e, rng: (3.5 + z + 0.6 * e).round().clip(1, 5),
    "noise": lambda z, e, rng: e,
    "offsets": lambda z, e, rng: z.mean(0) + z.mean(1, keepdims=True) + 0.6 * e,
    "rare-ones": lambda z, e, rng: 1.0 * (z + 0.6 * e > np.quantile(z + 0.6 * e, 0.96)),
    "one-rating": lambda z, e, rng: (6.5 + z + 0.6 * e).round().clip(1, 5),
    "counts": lambda z, e, rng: 1.0 * rng.poisson(np.exp(0.8 * z - 2)),
    "skewed": lambda z, e, rng: np.exp(0.7 * z + 0.4 * e),
    "outliers": lambda z, e, rng: z + 0.4 * rng.standard_t(3, z.shape),
    "column-units": lambda z, e, rng: (z + 0.6 * e + 100 * rng.random(len(z.T))) * 10 ** rng.uniform(-2, 2, len(z.T)),
    "row-scales": lambda z, e, rng: (z + 0.6 * e + 5) * 10 ** rng.uniform(-2, 2, (len(z), 1)),
}
KINDS = *VALUES, "new-columns", "new-rows", "blocks", "very-sparse"


class Kinds(DataModule):
    """One kind of matrix. A quarter of its cells are training entries, and the others are test entries.

    Args:
        kind: The values are "ratings", pure "noise", "offsets" and noise, "rare-ones" (4%), nearly all "one-rating",
            mostly zero "counts", "skewed" or with "outliers"; or they have "column-units" or "row-scales" that span
            four orders of magnitude. The other kinds are ratings: tested only on "new-columns" or "new-rows", which
            have features and no entry; tested across two "blocks" that share no label; or "very-sparse", with three
            entries in a row.
        rows: The number of rows.
        cols: The number of columns.
    """

    def __init__(self, kind: str = "ratings", rows: int = 150, cols: int = 80, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_choice("kind", kind, KINDS)
        self.kind, self.shape = kind, (rows, cols)

    def splits(self) -> tuple[PartialMatrix, PartialMatrix]:
        rng, (m, n) = np.random.default_rng([self.seed, KINDS.index(self.kind)]), self.shape
        u, v = rng.normal(size=(m, 4)), rng.normal(size=(n, 4))
        signal = 0.4 * (u[:, :1] + v[:, 0] + u[:, 1:] @ v[:, 1:].T)
        cells = VALUES.get(self.kind, VALUES["ratings"])(signal, rng.normal(size=(m, n)), rng)

        i, j = np.indices((m, n))
        unobserved = {"new-columns": j % 5 == 0, "new-rows": i % 5 == 0, "blocks": i % 2 != j % 2}.get(self.kind)
        train = rng.random((m, n)) < {"very-sparse": 3 / n, "blocks": 0.5}.get(self.kind, 0.25)
        train, test = (train, ~train) if unobserved is None else (train & ~unobserved, unobserved)
        side, factors = {"new-columns": ("col", v), "new-rows": ("row", u)}.get(self.kind, (None, None))
        features = {} if factors is None else {f"{side}_features": factors + rng.normal(size=factors.shape)}
        matrix = PartialMatrix.from_dense(cells, **features)
        return matrix.select(torch.tensor(train.ravel())), matrix.select(torch.tensor(test.ravel()))

    def squared_errors(self, predictions: np.ndarray) -> np.ndarray:
        """For the test entries. Where units differ, each column's or row's errors are divided by its own spread."""
        test = self.test.to_frame()
        side = {"column-units": "col", "row-scales": "row"}.get(self.kind)
        spread = test.groupby(side)["value"].transform("std") if side else pd.Series(1.0, test.index)
        return ((predictions - test["value"]) / spread).to_numpy() ** 2
