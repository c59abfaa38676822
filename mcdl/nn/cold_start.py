"""Cold start for factor models: rows and columns that have no entries."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from mcdl.nn.sparse import SparseMatrix

ColdKind = Literal["typical", "rare"]
NEW_SHARE = 0.1  # the prior share of future entries that fall in new rows, and likewise in new columns


class SideRegression:
    """A ridge regression of the rows' factors on their side information (after Gantner et al., 2010).

    An empty row that is asked about is either new, and so like the row of a random entry, or rare, and so like a row
    with one entry (Good, 1953). The regression weights the rows as that mixture does. Its penalty minimises the
    generalised cross-validation error of U Vᵀ.

    Args:
        u: (m, k) the rows' factors. The last row stands for unseen labels.
        v: (n, k) the columns' factors.
        mask: (m, n) ones at the entries.
        side: (m, p) what is known of the rows apart from their entries; p may be 0.

    Attributes:
        empty: (m,) whether each row has no entry.
        fitted: (m, k) what each row's factors would be, had it no entry.
        selection: (n,) how much the rows that have an entry in each column exceed their fitted value there.
    """

    def __init__(self, u: Tensor, v: Tensor, mask: SparseMatrix, side: Tensor) -> None:
        counts = mask.counts().float()
        weight = NEW_SHARE * counts + (counts == 1)
        self.empty, self.new_share = counts == 0, NEW_SHARE * counts.sum() / weight.sum()
        self.weight = weight = weight / weight.sum()

        side = side - weight @ side
        side[-1] = 0
        variances, axes = torch.linalg.eigh((side.T * weight).double() @ side.double())
        variances = variances.float().clamp(min=1e-7)
        self.basis = side @ axes.float() / variances.sqrt()  # orthonormal under the weights

        # Errors in U count as they do in U Vᵀ, with each column weighted by its entries.
        metric, centred = (v.T * mask.T.counts()) @ v, u - weight @ u
        slopes = (self.basis.T * weight) @ centred
        total, explained = weight @ (centred @ metric * centred).sum(1), (slopes @ metric * slopes).sum(1)
        shrink = variances / (variances + torch.logspace(3, -5, 17, device=u.device)[:, None])
        leverage = weight @ weight + shrink @ (weight.square() @ self.basis.square())
        error = (total - (shrink * (2 - shrink)) @ explained) / (1 - 1.4 * leverage).clamp(min=1e-3).square()
        self.shrink = shrink[error.where(leverage < 0.5, torch.inf).argmin()]

        self.fitted = self.smooth(u)

        # People choose what they rate, so a column's rows may exceed the fit. Its prior variance is what chance leaves.
        residuals, sizes = u - self.fitted, mask.T.counts()
        sums = (mask.T @ residuals * v).sum(1)
        by_chance = (v @ ((residuals.T * counts) @ residuals) * v).sum(1) / len(mask)
        beyond_chance = (sums.square() / sizes.clamp(min=1) - by_chance * (sizes > 0)).sum()
        self.prior_entries = (by_chance @ sizes.float() + 1e-6) / beyond_chance.clamp(min=1e-12)
        self.selection = self.excess(sums, sizes)

    def smooth(self, targets: Tensor) -> Tensor:
        """The regression's fit to any (m, k) targets."""
        mean = self.weight @ targets
        return mean + (self.basis * self.shrink) @ ((self.basis.T * self.weight) @ (targets - mean))

    def excess(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Shrunken means of the regression's residuals, from their sums."""
        return self.new_share * sums / (counts + self.prior_entries)


class ColdStart:
    """U Vᵀ, with each empty row and column predicted by a `SideRegression`.

    A model that reads which cells are observed takes an empty column for a very unpopular one. A new item is not.

    Args:
        u: (m, k) the rows' factors; `v` (n, k) the columns'. The last of each stands for unseen labels.
        mask: (m, n) ones at the entries.
        sides: The rows' and the columns' side information.
        knows_rare: The model has learned to predict rare rows and columns whose entries are hidden, so its own factors
            count by the chance that an empty one is rare.
    """

    def __init__(self, u: Tensor, v: Tensor, mask: SparseMatrix, sides: Sequence[Tensor], knows_rare: bool) -> None:
        self.u, self.v = u, v
        self.rows, self.cols = SideRegression(u, v, mask, sides[0]), SideRegression(v, u, mask.T, sides[1])
        self.row_trust, self.col_trust = (knows_rare * (1 - side.new_share) for side in (self.rows, self.cols))

    def factors(self, all_rows: bool = False, all_cols: bool = False) -> tuple[Tensor, Tensor]:
        """(m, k + 2) and (n, k + 2). The flags treat a whole side as empty, which shows what a cold start costs."""
        rows, cols = self.rows, self.cols
        i, j = (rows.empty | all_rows)[:, None], (cols.empty | all_cols)[:, None]
        left = rows.fitted.lerp(self.u, self.row_trust).where(i, self.u), i, cols.selection[:, None] * ~i
        right = cols.fitted.lerp(self.v, self.col_trust).where(j, self.v), rows.selection[:, None] * ~j, j
        return torch.cat(left, 1), torch.cat(right, 1)

    def new_rows(self, cells: Tensor, mask: SparseMatrix) -> Tensor:
        """Mend the predictions (k, n) for new rows with entries at `mask`. Both include the last, spare column."""
        fitted, (left, right) = self.cols.smooth(cells.T).T, self.factors()
        sums = mask.with_values((cells - fitted)[mask.rows, mask.cols]).sums()
        excess = self.cols.excess(sums, mask.counts())[:, None]
        cells = cells.where(~self.cols.empty, fitted.lerp(cells, self.col_trust) + excess)
        return cells.where(mask.counts()[:, None] > 0, right @ left[-1])
