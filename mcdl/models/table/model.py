"""The default imputer for tables: four estimators, weighted column by column."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.solver import Solver
from mcdl.models.table.column_gp import ColumnProcesses
from mcdl.models.table.masked_table import MaskedTable, dense_rows
from mcdl.models.table.mixture import Mixture
from mcdl.models.table.neighbours import Neighbours
from mcdl.nn.dense import minimise
from mcdl.nn.likelihoods import Gaussian
from mcdl.nn.sparse import Entries, SparseMatrix

FOLDS = 4
TRIAL_ROWS = 1200
LINEAR_ROUNDS = 12
PRIOR_LOG_WEIGHTS = -1.0, 0.0, -0.5, 0.3  # the trial flatters the neighbours, whose distances were learned on its rows
MAX_ENSEMBLE_COLUMNS = 256
MAX_COLUMNS, MAX_GAPS = 2000, 1000
CELLS_PER_CHUNK = 2**21


class Plan(NamedTuple):
    """How many rows each estimator learns from, and how many components each mixture has."""

    mixture_rows: int
    process_rows: int
    neighbour_rows: int
    components: list[int]

    @classmethod
    def of(cls, m: int, n: int, gaps: float, effort: float) -> "Plan":
        """For m rows with `gaps` missing cells each. Every estimator gets a budget of roughly nanoseconds."""
        budget, row_cost = 1.5e10 * effort, 1500 + gaps**2 * (25 + gaps / 10) + n**2 / 5
        affordable = budget / (m * row_cost)
        count = 2 * FOLDS if affordable > 60 else FOLDS
        largest = max(2, min(m / 10, max(16, m**0.5 / 3), 2 * affordable / count))
        components = np.geomspace(max(2, largest / 6), largest, count).round().astype(int).tolist()
        mixture_rows = max(10 * n, budget / (row_cost * (40 + 3 * sum(components))))
        process_rows = min((20 * budget / n) ** (1 / 3), 2**24 / n**2, budget / (m * (gaps + 1) * (3 + n / 20)))
        neighbour_rows = min(budget / (m * n * 4), 2**18 / n)
        sizes = (min(m, max(100, int(rows))) for rows in (mixture_rows, process_rows, neighbour_rows))
        return cls(next(sizes), next(sizes), next(sizes), components)


class TableEnsemble(Solver):
    """Stacked generalisation (Wolpert, 1992) for a table (m, n) with one example in each row.

    Each sweep adds an estimator:

    1. a linear one: one Student's t distribution with a shrunk covariance, by EM;
    2. the mean of several mixtures of such distributions;
    3. nearest neighbours, with a learned distance for each column;
    4. a Gaussian process for each column, on the others as the first three fill them.

    A prediction is their weighted mean, with convex weights (n, 4). Each column's weights minimise the squared error
    on held-out cells: trial rows lose the cells that some other row lacks, and are predicted without their own help.
    So the weights suit the table's own pattern of missing cells. A table with more than 256 columns gets the first
    estimator only.

    Args:
        effort: Scales the work that a large table may take, and so the rows and components that are used.
    """

    needs_validation = False
    side_information = ()
    search_space = {"effort": [0.25, 1.0, 4.0]}
    trial_predictions: Tensor
    weights: Tensor
    first_weights: Tensor  # those of the first three estimators, for the inputs of the fourth
    prior: Tensor

    def __init__(self, effort: float = 1.0, budget: int = 4, **kwargs: Any) -> None:
        super().__init__(budget=budget, **kwargs)
        require(effort > 0, f"effort must be positive, got {effort}")
        self.effort = effort

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        sparse = stats.density < 0.5  # in a fuller table, the trial is safeguard enough
        return {"scaling": "rows" if stats.scaling == "rows" else "columns", "shrink_to_offsets": sparse}

    def configure_likelihood(self) -> Gaussian:
        return Gaussian(self.scaling, own_range=True)

    def build(self, matrix: PartialMatrix) -> None:
        present, n = self.entries.counts().nonzero()[:, 0], matrix.shape[1]
        m, gaps = len(present), n - len(matrix) / len(present)
        require(
            n <= MAX_COLUMNS and gaps <= MAX_GAPS,
            f"the model 'table' takes at most {MAX_COLUMNS:,} columns, with {MAX_GAPS:,} missing in an average row; "
            f"this one has {n:,}, with {gaps:,.0f} missing. Use 'pca' for a wide table, or 'bayes' for ratings",
        )
        self.plan = plan = Plan.of(m, n, gaps, self.effort)
        self.linear, self.linear_only = Mixture(1, n), n > MAX_ENSEMBLE_COLUMNS or m < 2 * FOLDS or n == 1
        self.register_buffer("weights", torch.eye(4)[0].repeat(n, 1))
        self.register_buffer("first_weights", self.weights.clone())
        self.register_buffer("prior", torch.tensor(PRIOR_LOG_WEIGHTS), persistent=False)

        # NumPy draws the same rows on every device, so a checkpoint need not hold them.
        rng = np.random.default_rng(self.seed)
        cells, seen = dense_rows(self.entries, present[rng.permutation(m)[: max(plan[:3])]])
        self.folds = [
            MaskedTable(*(part[k : plan.mixture_rows : FOLDS] for part in (cells, seen))) for k in range(FOLDS)
        ]
        if self.linear_only:
            return
        self.process_table, self.neighbour_table = (MaskedTable(cells[:rows], seen[:rows]) for rows in plan[1:3])
        self.mixtures = nn.ModuleList(Mixture(count, n) for count in plan.components)
        self.processes = ColumnProcesses(self.process_table.seen)
        self.neighbours = Neighbours((plan.neighbour_rows, n))

        # Trial row t copies a row of fold t mod 4, which every estimator remembers.
        self.sources = torch.arange(min(TRIAL_ROWS, 8 * m)) % (min(plan[:3]) // FOLDS * FOLDS)
        donors, chance = rng.integers(len(seen), size=len(self.sources)), max(0.02, 0.15 - gaps / n)
        kept = seen[donors] & torch.tensor(rng.random((len(donors), n)) > chance)
        self.truth, self.scored = cells[self.sources], seen[self.sources] & ~kept
        self.trial = MaskedTable(self.truth, seen[self.sources] & kept)
        self.trial_folds = [MaskedTable(self.truth[k::FOLDS], self.trial.seen[k::FOLDS]) for k in range(FOLDS)]
        self.register_buffer("trial_predictions", torch.zeros(4, *self.truth.shape))
        self.fold_linears = nn.ModuleList(Mixture(1, n) for _ in range(FOLDS))

    def sweep(self, entries: Entries) -> None:
        if self.step_count == 0:
            self._fit_linear(self.linear, self.folds)
        if self.linear_only or self.step_count >= 4:
            return
        stage = self._try_linear, self._fit_mixtures, self._fit_neighbours, self._fit_processes
        stage[self.step_count](self.trial_predictions[self.step_count])
        self._weigh(self.step_count + 1)

    def _fit_linear(self, linear: Any, folds: list[MaskedTable]) -> None:
        m, n = sum(len(fold.cells) for fold in folds), len(self.weights)
        prior = torch.eye(n, device=self.weights.device)
        linear.fit(
            [block for fold in folds for block in fold.blocks], prior, 2 + 0.3 * n * min(1, n / m), LINEAR_ROUNDS
        )

    def _try_linear(self, trial: Tensor) -> None:
        for k, linear in enumerate(self.fold_linears):
            self._fit_linear(linear, self.folds[:k] + self.folds[k + 1 :])
            trial[k::FOLDS] = linear(self.trial_folds[k])

    def _fit_mixtures(self, trial: Tensor) -> None:
        """Each mixture leaves out one fold, which makes it differ from the others and lets it be tried there."""
        mixture: Any
        linear: Any
        for index, mixture in enumerate(self.mixtures):
            k = index % FOLDS
            folds, linear = self.folds[:k] + self.folds[k + 1 :], self.fold_linears[k]
            mixture.start(torch.cat([linear(fold) for fold in folds]), linear.covariance)
            blocks = [block for fold in folds for block in fold.blocks]
            mixture.fit(blocks, 0.3 * linear.covariance, 0.3 * (len(self.weights) + 5), rounds=4)
            trial[k::FOLDS] += mixture(self.trial_folds[k]) * FOLDS / len(self.mixtures)

    def _fit_processes(self, trial: Tensor) -> None:
        inputs = self.linear.without_each_column(self.process_table)
        self.first_weights.copy_(self.weights)
        filled = _blend(self.trial, self._in_range(self.trial_predictions), self.first_weights)
        trial += self.processes.fit(self.process_table, inputs, self.trial, filled, self.sources)

    def _fit_neighbours(self, trial: Tensor) -> None:
        self.neighbours.fit(self.neighbour_table, self.linear(self.neighbour_table))
        trial += self.neighbours(self.trial, self.sources)

    def _weigh(self, count: int) -> None:
        """Weights for the first `count` estimators, shrunk to ones that all columns share, and those to a prior."""
        errors = (self._in_range(self.trial_predictions[:count]) - self.truth) * self.scored
        products = torch.einsum("atj,btj->jab", errors, errors)
        cells = self.scored.sum(0).clamp(max=min(self.plan[:3]) / 2)  # copies of a row are not new evidence
        shared, own = errors.new_zeros(count), errors.new_zeros(len(products), count)

        prior = self.prior[:count]

        def loss() -> Tensor:
            weights = (prior + shared + own).softmax(1)
            error = (weights[:, :, None] * products * weights[:, None]).sum((1, 2))
            return (error + 1e-6).log() @ cells.float() + 6 * own.square().sum() + 100 * shared.square().sum()

        minimise(loss, [shared, own], steps=40, lr=0.25)
        self.weights[:, :count] = (prior + shared + own).softmax(1)

    def _in_range(self, cells: Tensor) -> Tensor:
        if not self.clip or self.scaling != "columns":
            return cells
        columns, scaler = torch.arange(cells.shape[-1], device=cells.device), self.likelihood.scaler
        ends = (scaler.standardize(scaler.at(end, None, columns), None, columns) for end in (scaler.low, scaler.high))
        return cells.clamp(*(end.float() for end in ends))

    def estimates(self, table: MaskedTable) -> Tensor:
        """(4, k, n) each estimator's predictions at the gaps of k rows. One without weight gives zeros."""
        found, used = table.cells.new_zeros(4, *table.cells.shape), self.weights.any(0).tolist()
        found[0] = self.linear(table)
        if used[1]:
            for mixture in self.mixtures:
                found[1] += mixture(table) / len(self.mixtures)
        if used[2]:
            found[2] = self.neighbours(table)
        if used[3]:
            found[3] = self.processes(table, _blend(table, self._in_range(found), self.first_weights))
        return self._in_range(found)

    def _complete(self, entries: SparseMatrix, rows: Tensor) -> Tensor:
        filled = []
        for chunk in rows.split(max(1, CELLS_PER_CHUNK // entries.shape[1])):
            table = MaskedTable(*dense_rows(entries.to(rows.device), chunk))
            filled.append(_blend(table, self.estimates(table), self.weights))
        return torch.cat(filled)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self._complete(entries, torch.arange(entries.shape[0], device=self.device))

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return self._complete(self.entries, distinct)[places, cols]


def _blend(table: MaskedTable, estimates: Tensor, weights: Tensor) -> Tensor:
    return table.cells.where(table.seen, (estimates * weights.T[:, None]).sum(0))
