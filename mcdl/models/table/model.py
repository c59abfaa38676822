"""The default imputer for tables: up to six estimators, weighted column by column."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.solver import Solver
from mcdl.models.table.column_gp import ColumnProcesses
from mcdl.models.table.factors import Factors
from mcdl.models.table.masked_table import MaskedTable, Moments, dense_rows
from mcdl.models.table.mixture import Mixture
from mcdl.models.table.neighbours import Neighbours
from mcdl.models.table.network import Network
from mcdl.models.table.plan import FOLDS, Plan
from mcdl.models.table.stack import LEAST_VARIANCE, Stack
from mcdl.nn.likelihoods import Mixed
from mcdl.nn.sparse import Entries, SparseMatrix
from mcdl.nn.variables import Layout

LINEAR_ROUNDS, FACTOR_ROUNDS = 8, 15
FOLD_ROUNDS = 2  # a fold's fit starts from the whole table's
CELLS_PER_CHUNK = 2**19


class TableEnsemble(Solver):
    """Stacked generalisation (Wolpert, 1992) for a table (m, n) with one example in each row.

    Each sweep adds one of these estimators, where it suits the table's size:

    1. a linear one: one Student's t distribution with a shrunk covariance, by EM;
    2. the mean of several mixtures of such distributions;
    3. nearest neighbours, with a learned distance for each variable;
    4. a Gaussian process for each variable, on the other columns as the first three fill them;
    5. a network with a softmax for each variable, for a large table or one with categories;
    6. Bayesian factor analysis, for a table with many columns.

    A prediction is their weighted mean. The weights minimise the error on held-out cells: trial rows lose the cells
    that some other row lacks, and are predicted without their own help. So the weights suit the table's own pattern of
    missing cells. Where the matrix's `variables` name categories, their indicators are predicted as probabilities.

    Args:
        effort: Scales the work that a large table may take, and so the rows and components that are used.
        sizes: The fields of `Plan`: each estimator's rows and size. By default they follow the table and `effort`.
    """

    needs_validation = False
    side_information = ()
    search_space = {"effort": [0.25, 1.0, 4.0]}
    trial_estimates: Tensor  # (2, E, t, n) each estimator's means and variances
    first_weights: Tensor  # those of the estimators before the processes, for their inputs
    sizes: Any

    def __init__(
        self, effort: float = 1.0, budget: int = 6, sizes: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(budget=budget, **kwargs)
        require(effort > 0, f"effort must be positive, got {effort}")
        self.effort, self.sizes = effort, sizes

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        layout, m, n = Layout(stats.whole), len(stats.whole.rows.unique_consecutive()), stats.whole.shape[1]
        plan = Plan.of(m, n, len(layout.numbers), len(layout.first), n - stats.entries / m, self.effort)
        scaling = "rows" if stats.scaling == "rows" else "columns"
        sparse = stats.density < 0.5 and not layout.has_categories  # otherwise the trial is safeguard enough
        return {"scaling": scaling, "shrink_to_offsets": sparse, "sizes": plan._asdict()}

    @property
    def is_wide(self) -> bool:
        """Whether the table has so few rows for its columns that a column's observed range is no bound."""
        return bool(self.sizes.get("factors"))

    def configure_likelihood(self) -> Mixed:
        return Mixed(self.scaling, own_range=not self.is_wide)

    def build(self, matrix: PartialMatrix) -> None:
        self.plan, self.layout = plan, layout = Plan(**self.sizes), Layout(matrix)
        self.names, n = list(plan.estimators), matrix.shape[1]
        self.stack = Stack(self.names, layout)

        # NumPy draws the same rows on every device, so a checkpoint need not hold them.
        rng, present = np.random.default_rng(self.seed), self.entries.counts().nonzero()[:, 0]
        rows = present[rng.permutation(len(present))[: max(plan.estimators.values())]]
        self.cells, self.seen = cells, seen = dense_rows(self.entries, rows)
        if plan.linear:
            self.linear = Mixture(1, n)
            self.folds = [
                MaskedTable(cells[k : plan.linear : FOLDS], seen[k : plan.linear : FOLDS]) for k in range(FOLDS)
            ]
        if plan.mixtures:
            self.mixtures = nn.ModuleList(Mixture(count, n) for count in plan.components)
        if plan.neighbours:
            self.neighbour_table = MaskedTable(cells[: plan.neighbours], seen[: plan.neighbours], layout)
            self.neighbours = Neighbours(len(self.neighbour_table.cells), layout)
        if plan.processes:
            self.process_table = MaskedTable(cells[: plan.processes], seen[: plan.processes])
            self.processes = ColumnProcesses(self.process_table.seen, layout)
            self.register_buffer("first_weights", self.stack.weights.clone())
        if plan.network:
            self.network = Network(layout)
        if plan.factors:
            self.analysis = Factors(plan.rank, n)
        if plan.trial:
            self._make_trial(rng, max(0.02, 0.15 - 1 + len(matrix) / len(present) / n))

    def _make_trial(self, rng: np.random.Generator, chance: float) -> None:
        """Trial row t copies a row of fold t mod 4. It loses what a random row lacks, and other cells by chance."""
        layout, cells, seen, size = self.layout, self.cells, self.seen, self.plan.trial
        self.sources = torch.arange(size) % (min(len(seen), self.plan.linear or size) // FOLDS * FOLDS)
        lucky = torch.tensor(rng.random((size, len(layout.first))) > chance)[:, layout.owner]
        kept = seen[rng.integers(len(seen), size=size)] & lucky
        self.truth, self.held_out = cells[self.sources], seen[self.sources] & ~kept
        self.scored = self.held_out.nonzero(as_tuple=True)
        self.trial = MaskedTable(self.truth, seen[self.sources] & kept, layout)
        self.trial_folds = [MaskedTable(self.truth[k::FOLDS], self.trial.seen[k::FOLDS]) for k in range(FOLDS)]
        self.register_buffer("trial_estimates", torch.zeros(2, len(self.names), *self.truth.shape))
        self.fold_linears = nn.ModuleList(Mixture(1, cells.shape[1]) for _ in range(FOLDS * bool(self.plan.mixtures)))

    def sweep(self, entries: Entries) -> None:
        count = self.step_count + 1
        if count > len(self.names):
            return
        found = getattr(self, f"_fit_{self.names[count - 1]}")()
        if self.plan.trial:
            self.trial_estimates[:, count - 1] = torch.stack(self._in_range(found))
        if count > 1:
            held_out = Moments(*self.trial_estimates[:, :count, self.scored[0], self.scored[1]])
            most, final = min(self.plan.trial, len(self.cells)) / 2, count == len(self.names)
            self.stack.fit(held_out, self.truth[self.scored], self.scored[1], most, final)

    # Each of these fits an estimator, and gives its estimates for the trial.

    def _fit_linear(self) -> Moments | None:
        (m, n), is_indicator = self.cells[: self.plan.linear].shape, self.layout.is_indicator
        strength = 2 + 0.3 * n * min(1, n / m)
        prior = torch.where(is_indicator, min(5, m / 200), 1.0).diag()  # a rare level needs much evidence
        self.linear.start_independent(self.cells[:m], self.seen[:m])
        self.linear.fit(self._blocks(), prior, strength, LINEAR_ROUNDS)
        if not self.plan.trial:
            return None
        linears: Any = self.fold_linears or [Mixture(1, n).to(prior.device) for _ in range(FOLDS)]
        for k, linear in enumerate(linears):
            linear.load_state_dict(self.linear.state_dict())
            linear.fit(self._blocks(without=k), prior, strength, FOLD_ROUNDS)
        return _interleaved([linear(fold) for linear, fold in zip(linears, self.trial_folds, strict=True)])

    def _fit_mixtures(self) -> Moments:
        """Each mixture leaves out one fold, which makes it differ from the others and lets it be tried there."""
        found, strength = [], 0.3 * (len(self.layout.owner) + 5)
        for k in range(FOLDS):
            linear: Any = self.fold_linears[k]
            mixtures: Any = self.mixtures[k::FOLDS]
            filled = torch.cat([linear(fold).mean for fold in self.folds[:k] + self.folds[k + 1 :]])
            for mixture in mixtures:
                mixture.start(filled, linear.covariance)
                mixture.fit(self._blocks(without=k), 0.3 * linear.covariance, strength, rounds=4)
            found.append(_averaged([mixture(self.trial_folds[k]) for mixture in mixtures]))
        return _interleaved(found)

    def _fit_neighbours(self) -> Moments:
        self.neighbours.fit(self.neighbour_table, self.linear(self.neighbour_table).mean)
        return self.neighbours(self.trial, self.sources)

    def _fit_processes(self) -> Moments:
        inputs = self.linear.without_each_variable(self.process_table, self.layout)
        self.first_weights.copy_(self.stack.weights)
        filled = self._first_fill(self.trial, self.trial_estimates[0])
        mean = self.processes.fit(self.process_table, inputs, self.trial, filled, self.sources)
        return Moments(mean, self.trial_estimates[1, 0])

    def _fit_network(self) -> Moments:
        cells, seen = self.cells[: self.plan.network], self.seen[: self.plan.network].clone()
        seen[: self.plan.trial] &= ~self.held_out[: len(seen)]
        self.network.fit(cells, seen, self.plan.network_steps)
        return self.network(self.trial)

    def _fit_factors(self) -> Moments | None:
        cells, seen = self.cells[: self.plan.factors], self.seen[: self.plan.factors]
        self.analysis.start(cells, seen)
        self.analysis.fit(cells, seen, FACTOR_ROUNDS)
        if not self.plan.trial:
            return None
        found = []
        for k, fold in enumerate(self.trial_folds):
            others = torch.cat([torch.arange(j, len(cells), FOLDS, device=cells.device) for j in {*range(FOLDS)} - {k}])
            factors = copy.deepcopy(self.analysis)
            factors.fit(cells[others], seen[others], 2 * FOLD_ROUNDS)
            found.append(factors(fold))
        return _interleaved(found)

    def _blocks(self, without: int | None = None) -> list[Any]:
        return [block for k, fold in enumerate(self.folds) if k != without for block in fold.blocks]

    def _first_fill(self, table: MaskedTable, means: Tensor) -> Tensor:
        return table.cells.where(table.seen, (means * self.first_weights[:, None]).sum(0))

    def _in_range(self, found: Moments) -> Moments:
        mean = self.layout.normalised(found.mean)
        if self.clip and self.scaling == "columns":
            columns, scaler = torch.arange(mean.shape[1], device=mean.device), self.likelihood.scaler
            ends = (
                scaler.standardize(scaler.at(end, None, columns), None, columns) for end in (scaler.low, scaler.high)
            )
            mean = mean.clamp(*(end.float() for end in ends))
        return Moments(mean, found.variance.clamp(min=0))

    def estimates(self, table: MaskedTable) -> Moments:
        """(E, k, n) each estimator's predictions at the gaps of k rows. One without weight gives zeros."""
        found = table.cells.new_zeros(2, len(self.names), *table.cells.shape)
        estimators = {
            "linear": lambda: self.linear(table),
            "mixtures": lambda: _averaged([mixture(table) for mixture in self.mixtures]),
            "neighbours": lambda: self.neighbours(table),
            "processes": lambda: Moments(self.processes(table, self._first_fill(table, found[0])), found[1, 0]),
            "network": lambda: self.network(table),
            "factors": lambda: self.analysis(table),
        }
        for k, (name, used) in enumerate(zip(self.names, self.stack.weights.any(1).tolist(), strict=True)):
            if used:
                found[:, k] = torch.stack(self._in_range(estimators[name]()))
        return Moments(*found)

    def row_moments(self, entries: SparseMatrix, rows: Tensor | None = None) -> Moments:
        """(k, n) the standardised mean and variance of each cell of k rows, by default all those of `entries`."""
        rows, parts = torch.arange(entries.shape[0], device=self.device) if rows is None else rows, []
        for chunk in rows.split(max(64, CELLS_PER_CHUNK // entries.shape[1])):
            table = MaskedTable(*dense_rows(entries.to(rows.device), chunk), self.layout)
            mean, variance = self.stack(self.estimates(table))
            variance = torch.where(self.layout.is_indicator, mean * (1 - mean), variance)
            parts.append(torch.stack([table.cells.where(table.seen, mean), variance]))
        return Moments(*torch.cat(parts, 1))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self.row_moments(entries).mean

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return self.row_moments(self.entries, distinct).mean[places, cols]

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        distinct, places = rows.clamp(min=0).unique(return_inverse=True)
        variance = self.row_moments(self.entries, distinct).variance[places, cols]
        return variance.clamp(min=LEAST_VARIANCE).sqrt().where((rows >= 0) & (cols >= 0), 1.0)


def _averaged(parts: list[Moments]) -> Moments:
    return Moments(*(torch.stack(part).mean(0) for part in zip(*parts, strict=True)))


def _interleaved(folds: list[Moments]) -> Moments:
    """The trial's rows in order, from those of its folds."""
    return Moments(*(torch.stack(part, 1).flatten(0, 1) for part in zip(*folds, strict=True)))
