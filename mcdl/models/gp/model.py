"""The Solver around a `Field`: from a matrix to a grid, and back."""

import math
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, order
from mcdl.models.base import AcrossBlocks
from mcdl.models.base.stats import Stats
from mcdl.models.gp.axes import Axis, Learned, Path, Ring
from mcdl.models.gp.field import Field, conjugate_gradients
from mcdl.models.solver import Solver
from mcdl.nn.sparse import Entries, SparseMatrix

BYTES_PER_CELL = 220
MIN_PERIOD, MAX_PATH = 6, 512
ENTRIES_PER_PARAMETER = 3  # of a learned basis


class GaussianProcess(Solver):
    """A Gaussian process whose covariance is a learned filter on a product of graphs.

    The cells are laid out as rows × cycles × slots, such as sensors × days × times of day, and x ~ N(0, Q diag(s) Qᵀ)
    with Q = Q_rows ⊗ Q_cycles ⊗ Q_slots. The slots of ordered columns form a path graph, whose eigenvectors are known.
    The other graphs are learned: their bases are the leading eigenvectors of their covariances. The spectrum s is free
    within octaves of each basis, and so takes the place of a kernel's weights, length scales and noise.

    A sweep finds the conditional mean and one sample by conjugate gradients, then updates Q and s (stochastic EM). The
    prediction averages the sweeps. At a training entry it is what the other cells say, not the entry's own value.

    It is dense: a fit takes about 220 bytes for each cell of the grid, which has up to four places for each column.
    Every rank does the same work.

    Args:
        ordered: Whether the columns are points in time. By default, whether a row's successive entries are alike.
        period: The places of the grid in a cycle; 1 is no cycle. By default it is found from the entries.
        folded: Give the cycles an axis of their own. Otherwise they follow each other on one path.
        square_root: Model the square root of the value less the least one. By default, if that evens out the noise.
        rank: The most eigenvectors to learn for an axis.
        max_gib: Refuse a matrix that needs more memory than this.
        budget: The number of sweeps.
        across_blocks: By default the "model" where the columns are ordered, since the order joins all blocks.
    """

    needs_validation = False
    side_information = ()
    search_space = {"rank": (4, 128), "square_root": [False, True]}
    ordered: Any
    period: Any
    places: Tensor
    centre: Tensor
    scale: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        ordered: bool | None = None,
        period: int | None = None,
        folded: bool = True,
        square_root: bool | None = None,
        rank: int = 96,
        max_gib: float = 4.0,
        budget: int = 20,
        across_blocks: AcrossBlocks | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, across_blocks=across_blocks or "model", **kwargs)
        self.across_blocks: Any = across_blocks
        require(rank >= 1 and (period is None or period >= 1), "rank and period must be at least 1")
        require(ordered is not False or (period or 1) == 1, "only ordered columns have a period")
        self.ordered, self.period, self.folded, self.square_root = ordered, period, folded, square_root
        self.rank, self.max_gib = rank, max_gib

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        matrix = stats.matrix
        ordered = (self.period or 1) > 1 or order.is_ordered(matrix) if self.ordered is None else self.ordered
        period = order.period(matrix) if ordered else 1
        rooted = ordered and stats.scaling != "columns" and _root_evens_noise(matrix)
        rooted = rooted if self.square_root is None else self.square_root
        return {
            "ordered": ordered,
            "period": period if MIN_PERIOD <= period <= 4 * MAX_PATH else 1,
            "square_root": rooted,
            "across_blocks": "model" if ordered else "offsets",
            "scaling": "global" if rooted else stats.scaling,  # a root needs one floor
        }

    def build(self, matrix: PartialMatrix) -> None:
        m, n = matrix.shape
        cycles, slots, places = _layout(order.grid(matrix.col_labels) if self.ordered else np.arange(n), self.period)
        cycles, slots = (cycles, slots) if self.folded else (1, cycles * slots)
        if self.ordered and cycles == 1 and slots > MAX_PATH:
            slots = next_fast_len(slots + 8)  # the spare places keep the ring's two ends apart
        needed = BYTES_PER_CELL * m * cycles * slots / 2**30
        require(
            needed <= self.max_gib,
            f"GaussianProcess would need about {needed:,.1f} GiB for a {m:,} × {n:,} matrix, but max_gib is "
            f"{self.max_gib:g}; use bayes, which stays sparse",
        )
        self.field = Field(self._axes(m, cycles, slots, len(matrix)))
        self.register_buffer("places", torch.tensor(places))
        self.least = float(matrix.values.min())
        values = self._rooted(matrix.values)
        centre, scale = _row_scales(matrix.rows, self.places[matrix.cols], values, m, self.ordered)
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)
        self.register_buffer("mean", torch.zeros(m, cycles * slots))
        self.register_buffer("variance", torch.ones(m, cycles * slots))

    def sweep(self, entries: Entries) -> None:
        field, shape = self.field, self.field.spectrum.shape
        data, missing = (part.view(shape) for part in self._gridded(entries, self.centre, self.scale))
        if not self.step_count:
            field.start(data, missing)
        drawn = field.draw()
        filled, simulated = field.complete(torch.stack([data, drawn]), missing)
        # Each cell's mean and variance given all the others. That takes out most of the sample's noise.
        both, diagonal = torch.stack([filled, drawn - simulated]), field.spectrum.reciprocal().mean()
        mean, error = (both - field.precision(both) / diagonal).flatten(2)
        share = 5 / (self.step_count + 5)
        self.mean.lerp_(mean.where(missing.flatten(1) == 0, filled.flatten(1)), share)
        self.variance.lerp_(error.square() + 1 / diagonal, share)
        field.learn(filled, simulated, filled + both[1])

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self._moments(rows, cols)[0]

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        variance = self._moments(rows, cols)[1]
        return variance.where((rows >= 0) & (cols >= 0), 1).sqrt()

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """A new row is a random mixture of the known rows, plus a process like that of their weaker directions."""
        field, (m, *grid) = self.field, self.field.spectrum.shape
        count, at, values = entries.shape[0], self.places[entries.cols], self._rooted(entries.values)
        usual = self.centre.mean(), self.scale.mean()
        centre, scale = _row_scales(entries.rows, at, values, count, self.ordered, usual)
        data, missing = (part.view(count, 1, *grid) for part in self._gridded(entries, centre, scale))
        known = field.transform(self.mean.view(m, *grid), dims=(-3,))[: field.axes[0].rank].flatten(1) / m**0.5
        own = field.spectrum[m // 2]

        def covariance(x: Tensor) -> Tensor:
            shared = (x.flatten(1) @ known.T @ known + x.flatten(1).sum(1, keepdim=True)).view_as(x)
            return shared + field.transform(own * field.transform(x, dims=(-2, -1)), inverse=True, dims=(-2, -1))

        weights = conjugate_gradients(lambda x: covariance(x) * (1 - missing), data)
        cells = centre[:, None] + scale[:, None] * covariance(weights).flatten(1)[:, self.places]
        cells = self.least + cells.clamp(min=0).square() if self.square_root else cells
        cols = torch.arange(entries.shape[1], device=cells.device)
        return cells.where(entries.counts()[:, None] > 0, self.cold(torch.full_like(cols, -1), cols))

    def _axes(self, m: int, cycles: int, slots: int, entries: int) -> list[Axis]:
        """Bases that are learned for both sides of a matrix would fit its noise, so only the shorter side has one."""

        def learned(size: int, wanted: bool = True) -> Axis:
            most = min(self.rank, entries // (ENTRIES_PER_PARAMETER * size), m * cycles * slots // (4 * size))
            return Learned(size, most * wanted)

        tall = m > cycles * slots and (not self.ordered or slots <= self.rank)
        waves = Ring if cycles == 1 and slots > MAX_PATH else Path
        return [
            learned(m, not tall),
            learned(cycles),
            waves(slots) if self.ordered and not tall else learned(slots, tall),
        ]

    def _rooted(self, values: Tensor) -> Tensor:
        return (values - self.least).clamp(min=0).sqrt() if self.square_root else values

    def _gridded(self, entries: SparseMatrix, centre: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled values on the grid, and ones in its missing cells."""
        cells, blank = (entries.rows, self.places[entries.cols]), centre.new_zeros(len(centre), self.mean.shape[1])
        values = (self._rooted(entries.values) - centre[entries.rows]) / scale[entries.rows]
        return blank.index_put(cells, values), 1 - blank.index_put(cells, torch.ones_like(values))

    def _moments(self, rows: Tensor, cols: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the standardised values."""
        cells, scale = (rows, self.places[cols]), self.scale[rows]
        mean, variance = self.centre[rows] + scale * self.mean[cells], scale.square() * self.variance[cells]
        if not self.square_root:
            return mean, variance
        square = mean.clamp(min=0).square()
        return self.least + square + variance, variance * (4 * square + 2 * variance)


def _layout(line: np.ndarray, period: int) -> tuple[int, int, np.ndarray]:
    """The numbers of cycles and of slots, and each column's place among them. Slots that no column has are left out."""
    if period == 1:
        return 1, int(line.max()) + 1, line
    used = np.unique(line % period)
    pauses = np.diff(used, prepend=used[-1] - period)
    cycle, slot = np.divmod(line + -used[pauses.argmax()] % period, period)  # a cycle starts after its longest pause
    (cycles, cycle), (slots, slot) = (np.unique(part, return_inverse=True) for part in (cycle, slot))
    return len(cycles), len(slots), cycle * len(slots) + slot


def _row_scales(
    rows: Tensor, places: Tensor, values: Tensor, count: int, ordered: bool, usual: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """Each row's mean, and the size of its noise, or of its steps if it is ordered. Both lean on the usual."""
    by_place = (rows * (places.max() + 1 if len(places) else 0) + places).argsort()
    rows, values = rows[by_place], values[by_place]

    def by_row(terms: Tensor, at: Tensor, prior: Tensor, weight: float) -> Tensor:
        return (terms.new_zeros(count).index_add(0, at, terms) + weight * prior) / (
            at.bincount(minlength=count) + weight
        )

    centre = by_row(values, rows, usual[0] if usual else values.mean(), 0.01 if ordered else 1)
    steps, at = (
        (values.diff()[rows.diff() == 0], rows[1:][rows.diff() == 0]) if ordered else (values - centre[rows], rows)
    )
    typical = usual[1] if usual else steps.square().mean().nan_to_num().sqrt().clamp(min=1e-6)
    return centre, by_row(steps.square(), at, typical.square(), 1 if ordered else 10).sqrt()


def _root_evens_noise(matrix: PartialMatrix) -> bool:
    """Whether the steps along a row depend less on its level after a square root, as those of counts do."""
    rows, _, values = order.sample(matrix, standardized=False)
    same, values = rows[1:] == rows[:-1], values - float(matrix.values.min())
    levels = np.bincount(rows, values) / np.bincount(rows)
    high = (values[1:] + values[:-1] > 2 * levels[rows[1:]])[same]
    if high.all() or not high.any():
        return False
    steps = [np.abs(np.diff(values**power))[same] + 1e-300 for power in (0.5, 1)]
    rooted, plain = (abs(math.log(part[high].mean() / part[~high].mean())) for part in steps)
    return rooted < plain
