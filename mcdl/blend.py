"""A weighted average of Completers. It fits its members with `mcdl.training`, so it stands above the other models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch import Tensor, nn

from mcdl import recipes
from mcdl.data.base import InMemory
from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, prediction
from mcdl.models.base.settings import instantiate
from mcdl.models.solver import Solver
from mcdl.nn.likelihoods import Gaussian
from mcdl.nn.sparse import Entries, SparseMatrix
from mcdl.training import MIN_VALIDATION_ENTRIES, free_finished_fits, refit, select
from mcdl.training.callbacks import SaveProgress

WEIGHT_SPREAD = 0.2  # the prior's standard deviation around equal weights


class _Exact(Gaussian):
    """Keeps the standardised values in float64, since each member scales them again."""

    def standardize(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return self.scaler.standardize(values, rows, cols)


class Blend(Solver):
    """Σ_k w_k × member k's prediction, with w ≥ 0 summing to 1 (stacked regressions; Breiman, 1996).

    Its one sweep fits each member without some held-out entries, learns w from the predictions for those, then fits
    the members again on all entries and freezes them. Ranks share out these fits. The Trainer's `max_steps` and
    precision apply to each of them. A resumed fit keeps those that had finished.

    Args:
        members: Models, or names of recipes that ship with mcdl.
        runs: For each member, the number of final fits to average, each with its own seed. By default one.
        holdout: The fraction of the entries that the weights, and the members' steps, are chosen on.
    """

    needs_validation = False
    scaling = "global"
    members: Any
    weights: Tensor
    steps: Tensor
    error: Tensor

    def __init__(
        self,
        members: Sequence[str | Completer] = ("bayes", "dmgcnn"),
        runs: Sequence[int] | None = None,
        holdout: float = 0.1,
        clip: bool = True,
    ) -> None:
        super().__init__(budget=1, validate_every=1, clip=clip)
        self.runs, self.holdout = list(runs or [1] * len(members)), holdout
        require(len(self.runs) == len(members) > 0 and min(self.runs) > 0, "give members, and a run or more for each")
        self.templates = [_model(member) for member in members]
        self._chosen.given["members"] = (
            self.templates
        )  # a checkpoint must not depend on what a recipe's name means later
        self.side_information = tuple({kind: 0 for model in self.templates for kind in model.side_information})

    def configure_likelihood(self) -> Gaussian:
        return _Exact()

    def build(self, matrix: PartialMatrix) -> None:
        self.shared = replace(self.matrix, values=matrix.values.cpu())
        self.owners = [k for k, runs in enumerate(self.runs) for _ in range(runs)]
        self.members = nn.ModuleList(
            self.templates[k].attached_copy(self.shared, 1000 * self.seed + run, matrix.values.device)
            for run, k in enumerate(self.owners)
        )
        self.members.requires_grad_(False)
        self._finished: dict[str, list[Any]] = {}  # during the sweep, each job's results so far
        self.register_buffer("weights", torch.tensor([1 / len(self.runs) / self.runs[k] for k in self.owners]))
        self.register_buffer("steps", torch.zeros(len(self.owners), dtype=torch.long))
        self.register_buffer("error", torch.ones(()))

    def sweep(self, entries: Entries) -> None:
        if self.first_step:  # a further fit has nothing to add
            return
        options: dict[str, Any] = {"accelerator": self.device.type, "devices": 1}
        if self.device.type == "cuda":
            options["devices"] = [self.device.index]
        options |= {"max_steps": self.trainer.max_steps, "precision": self.trainer.precision}
        data = InMemory(self.shared, validation=self.holdout, seed=self.seed)
        selections: list[dict[str, Any]] = [{} for _ in self.templates]

        def first_fit(k: int) -> tuple[dict[str, Any], Tensor]:
            found = select(self.templates[k].clone(), data, self.seed, **options)
            return found.summary(), found.predictions

        def final_fit(run: int) -> tuple[dict[str, Tensor], int]:
            member, selection = self.members[run].clone(), selections[self.owners[run]]
            refit(member, self.shared, self.members[run].seed, selection, **options)
            return member.state_dict(), member.step_count

        if len(data.val) >= MIN_VALIDATION_ENTRIES:
            found = self._share_out(first_fit, len(self.templates))
            selections = [summary for summary, _ in found]
            errors = torch.stack([predictions - data.val.values for _, predictions in found], 1).numpy()
            weights = simplex_weights(errors)
            self.weights.copy_(torch.tensor([weights[k] / self.runs[k] for k in self.owners]))
            self.error.fill_(np.sqrt(np.mean((errors @ weights) ** 2)))
        for run, (state, steps) in enumerate(self._share_out(final_fit, len(self.members))):
            self.members[run].load_state_dict(state)
            self.steps[run] = steps
        self._finished, self.trainer.should_stop = {}, True

    def _share_out(self, job: Callable[[int], Any], count: int) -> list[Any]:
        """The results of jobs 0 to `count` - 1 on every rank. In each round, every rank runs one."""
        results = self._finished.setdefault(job.__name__, [])
        while len(results) < count:
            own = len(results) + self.global_rank
            with torch.enable_grad():
                shares = [job(own) if own < count else None] * self.ranks
            free_finished_fits(self.shared)
            if self.ranks > 1:
                torch.distributed.all_gather_object(shares, shares[0])
            results += shares[: count - len(results)]
            for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, SaveProgress):
                    callback.save_if_due(self.trainer)
        return results

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self._finished:
            checkpoint["finished_fits"] = self._finished

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        resuming = self._trainer is not None and self.trainer.state.fn == "fit"
        require(resuming or "finished_fits" not in checkpoint, "this blend is not finished: resume its fit")
        super().on_load_checkpoint(checkpoint)
        self._finished = checkpoint.get("finished_fits", {})

    def _weighted(self) -> list[tuple[Tensor, Any]]:
        for member, steps in zip(self.members, self.steps.tolist(), strict=True):
            member.step_count = steps
        return list(zip(self.weights, self.members, strict=True))

    @property
    def has_factors(self) -> bool:
        """Where every member's predictions are a product of factors, so are the blend's."""
        return all(m.has_factors and type(m.likelihood) is Gaussian and m.scaling != "rows" for m in self.members)

    def factors(self) -> tuple[Tensor, Tensor]:
        left, right = [], []
        dtype = torch.float64 if any(member.scaling == "columns" for member in self.members) else torch.float32
        cols = torch.arange(self.shared.shape[1], device=self.device)
        for weight, member in self._weighted():
            (u, v), scaler = member.factors(), member.likelihood.scaler
            centre, scale = (
                scaler.at(x, None, cols).expand_as(cols)[:, None].to(dtype) for x in (scaler.centre, scaler.scale)
            )
            left.append(weight * F.pad(u.to(dtype), (0, 1), value=1.0))
            right += [v * scale, centre]
        return torch.cat(left, 1), torch.cat(right, 1)

    def forward(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        return super().forward(rows, cols) if self.has_factors else self.cold(rows, cols, times)

    def cold(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        return torch.stack([w * member.estimate(rows, cols, times) for w, member in self._weighted()]).sum(0)

    def deviation(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        """That of the members that have one; without any, the blend's RMSE on its held-out entries."""
        spreads = [member.estimate_std(rows, cols, times) for member in self.members if member.has_std]
        return torch.stack(spreads).square().mean(0).sqrt() if spreads else self.error.expand(len(rows))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        new = PartialMatrix(
            entries.rows, entries.cols, entries.values, pd.RangeIndex(entries.shape[0]), self.shared.col_labels
        )
        return torch.stack([w * prediction.completed_rows(member, new) for w, member in self._weighted()]).sum(0)


def simplex_weights(errors: np.ndarray) -> np.ndarray:
    """The most probable w ≥ 0 with Σ w = 1 for the members' errors (N, K), under a prior that favours equal weights."""
    count = errors.shape[1]
    noise = np.sqrt(np.mean(errors**2, 0).min()) + 1e-9
    # On the simplex, the blend's error is errors @ w. The last, heavy row holds the sum at 1.
    heavy = 1e3 * np.sqrt(len(errors))
    system = np.vstack([errors / noise, np.eye(count) / WEIGHT_SPREAD, np.full(count, heavy)])
    weights = nnls(system, np.r_[np.zeros(len(errors)), np.full(count, 1 / count / WEIGHT_SPREAD), heavy])[0]
    return weights / weights.sum()


def _model(member: str | Completer) -> Completer:
    if not isinstance(member, str):
        return member.clone()
    require_choice("member", member, [name for name in recipes.names() if name != "blend"])
    return instantiate(recipes.read(member)["model"])
