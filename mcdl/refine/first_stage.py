"""The first stage: members that are cross-fitted, weighted on their held-out errors, and then fitted on all entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mcdl.data.base import InMemory
from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, prediction, settings
from mcdl.models.base.stats import Stats
from mcdl.nn.likelihoods import Gaussian
from mcdl.nn.scaling import Scaler
from mcdl.nn.sparse import SparseMatrix
from mcdl.refine.neighbourhood import Surroundings
from mcdl.training import crossfit, refit
from mcdl.training.ensemble import Ensemble

ENTRIES_IN_ALL_FOLDS = 500_000  # by default, the folds' fits together read about this many


class Unscaled(Gaussian):
    """The outputs are in the user's units, since each member has its own scale. It only clips."""

    def standardize(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return values

    def mean(self, outputs: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return outputs

    def std(self, outputs: Tensor, deviation: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return deviation


@dataclass
class Fold:
    """A first stage that was fitted on `train`, and what it says of the `held` entries, in the user's units.

    `surveyed` are its predictions for `Surroundings.cells(train)`. `std` is None if no member gives one.
    """

    train: PartialMatrix
    held: PartialMatrix
    mean: Tensor
    std: Tensor | None
    surveyed: Tensor


class FirstStage(Ensemble):
    """The half of `Refined` that looks after its members; see there for the settings."""

    folds: Any
    member_rmse: Tensor

    def __init__(
        self,
        members: str | Completer | Sequence[str | Completer] = "bayes",
        folds: int | None = None,
        fold_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.keep_templates(settings.listed(members))
        require(self.templates, "give at least one member")
        require(folds is None or 1 <= folds <= crossfit.MAX_FOLDS, f"folds must be from 1 to {crossfit.MAX_FOLDS}")
        require(fold_steps is None or fold_steps >= 1, "fold_steps must be at least 1")
        self.folds, self.fold_steps = folds, fold_steps

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"folds": self.folds or min(crossfit.MAX_FOLDS, max(1, round(ENTRIES_IN_ALL_FOLDS / stats.entries)))}

    def configure_likelihood(self) -> Gaussian:
        return Unscaled()

    def candidate_members(self) -> list[int]:
        """The indices of the members to try."""
        return list(range(len(self.templates)))

    def build(self, matrix: PartialMatrix) -> None:
        self.build_members(self.candidate_members(), self.matrix, matrix.values.device)
        self.weights.copy_(torch.eye(len(self.members))[0])
        self.register_buffer("member_rmse", torch.full((len(self.members),), torch.nan, dtype=torch.float64))

    def cross_fit(self) -> tuple[list[Fold], list[dict[str, Any]]]:
        """Set the weights. Return the weighted first stage of each fold, and each member's selected step."""
        masks = crossfit.folds(self.matrix, self.folds, self.seed)
        parts = [(self.matrix.select(~mask), self.matrix.select(mask)) for mask in masks]
        data = InMemory(parts[0][0], validation=parts[0][1])

        def select(k: int) -> dict[str, Any]:
            return self.select_steps(self.members[k], data).summary() if self.members[k].needs_validation else {}

        selections = self.share_out("select", select, len(self.members))
        found: dict[tuple[int, int], Any] = {}  # by member and fold

        def fit(name: str, jobs: list[tuple[int, int]]) -> None:
            def job(number: int) -> list[Tensor | None]:
                k, fold = jobs[number]
                return self._survey(self.members[k], *parts[fold], selections[k])

            found.update(zip(jobs, self.share_out(name, job, len(jobs)), strict=True))

        def errors(members: list[int], count: int) -> Tensor:
            means = [torch.cat([found[k, fold][0] for fold in range(count)]) for k in members]
            return torch.stack(means, 1) - torch.cat([held.values for _, held in parts[:count]])[:, None]

        # The first fold weeds out the members that add nothing.
        everyone = list(range(len(self.members)))
        fit("first fold", [(k, 0) for k in everyone])
        units = self.units([held for _, held in parts])[:, None]
        self.member_rmse.copy_(errors(everyone, 1).square().mean(0).sqrt())
        alive = crossfit.contenders(errors(everyone, 1) / units[: len(parts[0][1])])
        fit("other folds", [(k, fold) for k in alive for fold in range(1, len(parts))])
        weights = dict(zip(alive, crossfit.proven_weights(errors(alive, len(parts)) / units).tolist(), strict=True))
        self.weights.copy_(torch.tensor([weights.get(k, 0) for k in everyone]))

        folds = []
        for fold, (train, held) in enumerate(parts):
            answers = [(weight, found[k, fold]) for k, weight in weights.items() if weight]
            mean, surveyed = (torch.stack([w * answer[part] for w, answer in answers]).sum(0) for part in (0, 2))
            std = _pooled([(w, answer[1]) for w, answer in answers if answer[1] is not None])
            folds.append(Fold(train, held, mean, std, surveyed))
        return folds, selections

    def units(self, parts: list[PartialMatrix]) -> Tensor:
        """The unit of each entry's error, so that a column or row on a large scale does not decide for the rest."""
        scaler = Scaler(self.matrix, self.scaling)
        return torch.cat([unit(scaler, part.rows, part.cols) for part in parts])

    def _survey(
        self, member: Completer, train: PartialMatrix, held: PartialMatrix, selection: dict[str, Any]
    ) -> list[Tensor | None]:
        options = self.options
        if self.fold_steps and not selection:
            options["max_steps"] = min(
                self.fold_steps, member.budget if options["max_steps"] < 0 else options["max_steps"]
            )
        # A fold must stand for the final fit, so it makes the same choices, such as a link. Only sizes may differ.
        resolved = member._chosen.resolved
        choices = {name: resolved[name] for name in member.defaults() if isinstance(resolved.get(name), str | bool)}
        fitted = refit(member.clone(**choices), train, member.seed, selection, **options).to(self.device)
        std = fitted.estimate_std(held.rows, held.cols, held.times).cpu() if fitted.has_std else None
        return [
            _means(fitted, held.rows, held.cols, held.times).cpu(),
            std,
            _means(fitted, *Surroundings.cells(train), None).cpu(),
        ]

    def needed(self) -> list[int]:
        """The members with a weight, and one that can fold in new rows if none of those can."""
        used = self.weights.nonzero()[:, 0].tolist()
        able = [k for k, member in enumerate(self.members) if member.overrides("complete_rows")]
        return used if {*used} & {*able} else used + able[:1]

    def first_mean(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        return torch.stack([w * _means(member, rows, cols, times) for w, member in self.weighted() if w]).sum(0)

    def first_std(self, rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor | None:
        return _pooled([(w, m.estimate_std(rows, cols, times)) for w, m in self.weighted() if w and m.has_std])

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        members = self.weighted()
        able = [members[k] for k in self.needed() if self.members[k].overrides("complete_rows")] or members[:1]
        weights = torch.stack([weight for weight, _ in able]) + 1e-6
        cells = torch.stack([self.completed_by(member, entries) for _, member in able], 2)
        return cells @ (weights / weights.sum()).double()


def unit(scaler: Scaler, rows: Tensor, cols: Tensor) -> Tensor:
    return scaler.at(scaler.spread, rows, cols).expand(len(rows)).clamp(min=1e-150)


def _pooled(stds: list[tuple[Any, Tensor]]) -> Tensor | None:
    return torch.stack([weight * std for weight, std in stds]).sum(0) / sum(w for w, _ in stds) if stds else None


def _means(member: Completer, rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor:
    """A member's predictions. Clipping leaves a trace of the excess, so that the best columns of a row do not tie."""

    def chunk(model: Completer, rows: Tensor, cols: Tensor, times: Tensor | None) -> Tensor:
        free = prediction.means(model, model.standardized(rows, cols, times), rows, cols)
        return prediction.clipped(model, free.clone(), rows, cols).lerp(free, 1e-3)

    return prediction.in_chunks(chunk, member, rows, cols, times)
