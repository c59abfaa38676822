"""The model that joins a first stage and a second."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, order
from mcdl.models.base import AcrossBlocks, Completer
from mcdl.models.base.randomness import reseed
from mcdl.models.base.stats import Stats
from mcdl.nn.scaling import Scaler
from mcdl.nn.sparse import Entries
from mcdl.refine.first_stage import FirstStage, Fold, unit
from mcdl.refine.neighbourhood import TOKENS, Examples, Neighbourhood, Surroundings
from mcdl.refine.network import Corrector
from mcdl.training import crossfit

STAGES = "first stage", "second stage", "second stage with times"
MIN_ENTRIES = 50  # to cross-fit at all
MIN_EXAMPLES = 500  # to train a second stage
QUERIES_PER_CHUNK = 2048
LARGE_GAIN, LONGER = 0.1, 3  # a network that cuts the squared error by a tenth is trained again, three times as long


class HeldOut(NamedTuple):
    """The `predictions` for the entries `val`, without their times, by stages that were fitted on `train`."""

    train: PartialMatrix
    val: PartialMatrix
    predictions: Tensor


class Refined(FirstStage):
    """A first stage, which is any model or a blend of several, plus a second stage that predicts its error.

    For a cell (i, j), the second stage attends to row i's entries in the columns most like j, to column j's entries in
    the rows most like i, and to row i's entries that are nearest in column order and in time. It learns by
    cross-fitting: only from predictions for entries that the first stage was not fitted on. It is kept if it lowers
    their squared error, measured out of sample again. A query without a time goes to a network that never saw any.

    The standard deviation is scaled so that ± 1.645 of it covers 90% of the held-out entries. The first stage alone
    predicts new rows and unseen labels.

    The first sweep does all the fitting, and the next two switch on the second stage and then its times. So validation
    entries of your own, such as the latest ones, can leave them off.

    Args:
        members: The first stage: a model or a recipe's name, or a list of them. The first is used alone unless the
            held-out entries clearly favour others.
        folds: How many tenths of the entries to hold out in turn. By default from 10, down to 1 on the largest.
        fold_steps: The most steps of a fold's fit, for members that need no early stopping. By default their budget.
        network_steps: The second stage's training steps. By default from 200 to 1,500; 0 leaves it out. It
            takes three times as many where it cuts the squared error by a tenth.
        sources: What the second stage reads, of "columns", "rows", "order" and "times". By default all that there are.
        list_length: The length of each row's and each column's k-NN list.

    Attributes:
        member_rmse: Each member's RMSE on the first fold.
        stage_rmse: The RMSE on all folds after each stage; NaN for one that was not tried.
        kept: Whether the second stage gained, without times and with them.
        held_out: After a fit, the first fold and its predictions. It is not saved.
    """

    uses_own_validation = True
    held_out: HeldOut | None = None
    network_steps: Any
    sources: Any
    places: Tensor | None
    stage_rmse: Tensor
    kept: Tensor
    calibration: Tensor
    depth: Tensor

    def __init__(
        self,
        members: str | Completer | Sequence[str | Completer] = "bayes",
        folds: int | None = None,
        fold_steps: int | None = None,
        network_steps: int | None = None,
        sources: Sequence[str] | None = None,
        list_length: int = 64,
        budget: int = len(STAGES),
        validate_every: int = 1,
        across_blocks: AcrossBlocks = "model",
        **kwargs: Any,
    ) -> None:
        kwargs |= {"budget": budget, "validate_every": validate_every, "across_blocks": across_blocks}
        super().__init__(members, folds, fold_steps, **kwargs)
        require(list_length >= 1 and (network_steps or 0) >= 0, "list_length must be positive, network_steps from 0")
        require({*(sources or ())} <= {*TOKENS}, f"sources must be among {list(TOKENS)}, got {sources}")
        require(sources is None or {*sources} - {"times"}, "give a source for the queries that have no time")
        self.network_steps, self.sources, self.list_length = network_steps, sources, list_length
        self.side_information = "graphs", "features"

    @property
    def needs_validation(self) -> bool:  # type: ignore[override]
        """It asks for no validation entries, but under a Trainer that has some, they choose the last stage."""
        return self._trainer is not None

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        sizes = super().defaults_for(stats)
        examples = sizes["folds"] * stats.entries // crossfit.MAX_FOLDS
        sources = ["columns", "rows", *["order"] * order.is_ordered(stats.matrix), "times"]
        return sizes | {"network_steps": min(1500, max(200, examples // 60)), "sources": sources}

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        self.held_out = None
        plain = [source for source in self.sources if source != "times"]
        timed = "times" in self.sources and matrix.times is not None and (~matrix.times.isnan()).sum() >= MIN_EXAMPLES
        self.networks: Any = nn.ModuleList(map(Corrector, [plain, *[[*plain, "times"]] * bool(timed)])).requires_grad_(
            False
        )
        self.scaler, self.surroundings = Scaler(matrix, self.scaling), Surroundings(matrix, self.list_length)
        self.register_buffer("places", torch.tensor(order.grid(matrix.col_labels) * 1.0) if "order" in plain else None)
        self.register_buffer("stage_rmse", torch.full((len(STAGES),), torch.nan, dtype=torch.float64))
        self.register_buffer("kept", torch.zeros(2, dtype=torch.bool))
        self.register_buffer("calibration", torch.ones(len(STAGES)))
        self.register_buffer("depth", torch.zeros((), dtype=torch.long))

    def sweep(self, entries: Entries) -> None:
        stage = self.step_count % len(STAGES)
        if not self.first_step:  # a further fit has nothing to add
            if not stage:
                self._fit()
            self.depth.fill_(stage)
        self.trainer.should_stop = stage == len(STAGES) - 1

    def _fit(self) -> None:
        selections: list[dict[str, Any]] = [{} for _ in self.members]
        if len(self.matrix) >= MIN_ENTRIES:
            folds, selections = self.cross_fit()
            self._fit_second_stage(folds)
            del folds
        self.fit_members({k: selections[k] for k in self.needed()})
        if self.kept.any():
            matrix = self.matrix.to(self.device)
            self._survey_into(self.surroundings, self.scaler, matrix, self.first_mean(*Surroundings.cells(matrix)))

    def _fit_second_stage(self, folds: list[Fold]) -> None:
        # Each fold has its own scale: in one that counted the held-out values, a row's other values would betray them.
        scalers = [Scaler(fold.train, self.scaling) for fold in folds]
        stds = [
            _floored(fold.std, scaler, fold.held.rows, fold.held.cols)
            for fold, scaler in zip(folds, scalers, strict=True)
        ]
        std, mean = torch.cat(stds), torch.cat([fold.mean for fold in folds])
        values = torch.cat([fold.held.values for fold in folds])
        low, high = map(float, self.matrix.values.aminmax()) if self.clip else (-torch.inf, torch.inf)
        errors, units = mean - values, self.units([fold.held for fold in folds])
        self.calibration[0] = factor = crossfit.calibration(errors, std)
        self.stage_rmse[0], std = errors.square().mean().sqrt(), std * factor
        self.kept.zero_()
        self.held_out = HeldOut(folds[0].train, folds[0].held, folds[0].mean.clamp(low, high))
        steps = self._capped(self.network_steps)
        usable = [torch.ones_like(values, dtype=torch.bool)]
        usable += [~torch.cat([fold.held.times for fold in folds]).isnan() for _ in self.networks[1:]]  # type: ignore[misc]
        usable = [chosen for chosen in usable if chosen.sum() >= MIN_EXAMPLES and steps]
        if not usable:
            return
        examples = Examples.join([self._examples(*parts, factor) for parts in zip(folds, scalers, stds, strict=True)])

        def train(k: int) -> tuple[dict[str, Tensor], Tensor]:
            chosen, targets = usable[k].nonzero()[:, 0], ((values - mean) / std).clamp(-30, 30).float()
            for length in steps, self._capped(LONGER * steps):
                reseed(self.device, self.seed, k)  # the first network is the same whether or not there are times
                network = Corrector(self.networks[k].sources).to(self.device)
                with torch.no_grad():
                    found = network.fit(examples, targets.to(self.device), chosen.to(self.device), length).cpu()
                before, after = ((left / units)[chosen].square().sum() for left in (errors, errors + found[0] * std))
                if after > (1 - LARGE_GAIN) * before:
                    break
            return network.cpu().state_dict(), found

        for k, (state, (shift, log_spread)) in enumerate(self.share_out("train", train, len(usable))):
            self.networks[k].load_state_dict(state)
            chosen, new = usable[k], (mean + shift * std).clamp(low, high) - values
            self.calibration[k + 1] = crossfit.calibration(new[chosen], (std * log_spread.exp())[chosen])
            self.stage_rmse[k + 1] = new.where(chosen, errors).square().mean().sqrt()
            self.kept[k] = gained = crossfit.gains((errors / units)[chosen], (new / units)[chosen])
            errors = new.where(chosen & gained, errors)
            if not k:
                self.held_out = self.held_out._replace(predictions=(values + errors)[: len(folds[0].held)])

    def _capped(self, steps: int) -> int:
        return min(steps, self.trainer.max_steps) if self.trainer.max_steps > 0 else steps

    def _examples(self, fold: Fold, scaler: Scaler, std: Tensor, factor: float) -> Examples:
        """A fold's held-out entries, described by its own training entries and first stage."""
        train, held = fold.train.to(self.device), fold.held.to(self.device)
        surroundings, scaler = Surroundings(train, self.list_length), scaler.to(self.device)
        near = self._survey_into(surroundings, scaler, train, fold.surveyed.to(self.device))
        chunks = torch.arange(len(held), device=self.device).split(QUERIES_PER_CHUNK)
        queries = held.rows, held.cols, held.times, fold.mean.to(self.device), factor * std.to(self.device)
        return Examples.join([_describe(near, scaler, self.networks[-1], at, *queries) for at in chunks])

    def _survey_into(
        self, surroundings: Surroundings, scaler: Scaler, matrix: PartialMatrix, means: Tensor
    ) -> Neighbourhood:
        reseed(self.device, self.seed)  # whichever jobs this rank ran before
        near = self._neighbourhood(surroundings, scaler, matrix)
        surroundings.fit(near.matrix, scaler.standardize(means, *Surroundings.cells(matrix)).float())
        return near

    def _neighbourhood(self, surroundings: Surroundings, scaler: Scaler, matrix: PartialMatrix) -> Neighbourhood:
        values = scaler.standardize(matrix.values, matrix.rows, matrix.cols).float()
        return Neighbourhood(replace(matrix, values=values), surroundings, self.places)

    @property
    def active(self) -> list[int]:
        """The networks in use: 0 is the one without times."""
        return [k for k in range(int(self.depth)) if self.kept[k]]

    def _corrected(self, rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor:
        """(2, Q) the mean and the std. The latest answer is kept, since `predict` asks for each in turn."""
        key = torch.stack([rows, cols, torch.full_like(rows, -1) if times is None else times.double().view(torch.long)])
        latest: dict[str, Tensor] = self.cached("latest", dict)
        if latest and torch.equal(latest["key"], key):
            return latest["answer"]
        near = self.cached(
            "near", lambda: self._neighbourhood(self.surroundings, self.scaler, self.matrix.to(self.device))
        )
        answer = torch.stack([mean := self.first_mean(rows, cols, times), std := self._calibrated(rows, cols, times)])
        timed = ~times.isnan() if times is not None and 1 in self.active else torch.zeros_like(rows, dtype=torch.bool)
        for k in self.active:
            network, chosen = self.networks[k], (timed if k else ~timed).nonzero()[:, 0]
            for at in chosen.split(QUERIES_PER_CHUNK) if len(chosen) else ():
                shift, log_spread = network(
                    _describe(near, self.scaler, network, at, rows, cols, times, mean, std)
                ).mean(1)
                answer[0, at] += shift * std[at]
                answer[1, at] *= log_spread.exp() * self.calibration[k + 1]
        latest.update(key=key, answer=answer)
        return answer

    def _calibrated(self, rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor:
        return _floored(self.first_std(rows, cols, times), self.scaler, rows, cols) * self.calibration[0]

    def forward(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        return self._corrected(rows, cols, times)[0].clone() if self.active else self.first_mean(rows, cols, times)

    def rough(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self.first_mean(rows, cols)

    def cold(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        return self.first_mean(rows, cols, times)

    def deviation(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        if not self.active:
            return self._calibrated(rows, cols, times)
        known, std = (rows >= 0) & (cols >= 0), self._corrected(rows.clamp(min=0), cols.clamp(min=0), times)[1]
        return std.clone() if known.all() else std.where(known, self._calibrated(rows, cols, times))

    @property
    def summary(self) -> str:
        """What the fit chose, with the held-out RMSEs that decided it."""
        require(self.is_built, f"this {type(self).__name__} is not fitted yet")
        if self.stage_rmse[0].isnan():
            return f"{self.member_name(0)} alone: there are too few entries to compare models"
        members = enumerate(zip(self.member_rmse.tolist(), self.weights.tolist(), strict=True))
        lines = ["each candidate's RMSE on the first fold, and its weight:"]
        lines += [f"  {self.member_name(k)}: {rmse:.4g}, {weight:.0%}" for k, (rmse, weight) in members]
        lines += [f"each stage's RMSE on {self.folds} fold{'s' * (self.folds > 1)}:"]
        for k, (stage, rmse) in enumerate(zip(STAGES, self.stage_rmse, strict=True)):
            verdict = "" if not k else ", kept" if k - 1 in self.active else ", left out"
            lines += [] if rmse.isnan() else [f"  {stage}: {float(rmse):.4g}{verdict}"]
        return "\n".join(lines)

    def member_name(self, k: int) -> str:
        return type(self.members[k]).__name__


def _floored(std: Tensor | None, scaler: Scaler, rows: Tensor, cols: Tensor) -> Tensor:
    """A first stage's std, which is never 0. Without one, the spread of the values."""
    spread = unit(scaler, rows, cols)
    return spread if std is None else std.maximum(1e-4 * spread)


def _describe(
    near: Neighbourhood,
    scaler: Scaler,
    network: Corrector,
    at: Tensor,
    rows: Tensor,
    cols: Tensor,
    times: Tensor | None,
    mean: Tensor,
    std: Tensor,
) -> Examples:
    """The network's inputs for the queries `at`, from a first stage's mean and std in the user's units."""
    rows, cols, times = rows[at], cols[at], None if times is None else times[at].nan_to_num()
    mean, std = scaler.standardize(mean[at], rows, cols), (std[at] / unit(scaler, rows, cols)).clamp(max=1e4)
    return near.describe(network.sources, rows, cols, times, mean.float(), std.float())
