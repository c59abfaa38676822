"""The base of models that fit other models."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from mcdl import recipes
from mcdl.data.base import DataModule
from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, prediction
from mcdl.models.base.settings import instantiate
from mcdl.models.solver import Solver
from mcdl.nn.sparse import SparseMatrix
from mcdl.training.callbacks import SaveProgress, Selection
from mcdl.training.phases import free_finished_fits, refit, select

WEIGHT_SPREAD = 0.2  # the prior's standard deviation around equal weights


class Ensemble(Solver):
    """Holds frozen members, each fitted under a Trainer of its own.

    Ranks share out the fits. The outer Trainer's `max_steps` and precision apply to each. A resumed fit keeps those
    that had finished.

    Attributes:
        templates: The unfitted models.
        members: Their copies, which are built for all the entries.
        weights: Each member's weight.
    """

    needs_validation = False
    members: Any
    weights: Tensor
    steps: Tensor

    def keep_templates(self, members: Sequence[str | Completer]) -> None:
        """For the constructor, with its setting `members`."""
        self.templates = [_model(member) for member in members]
        self._chosen.given["members"] = self.templates  # a checkpoint must not depend on what a name means later
        self.side_information = tuple({kind: 0 for model in self.templates for kind in model.side_information})

    def build_members(self, owners: list[int], matrix: PartialMatrix, device: torch.device) -> None:
        """For `build`: a member for each of these indices into `templates`, each with its own seed."""
        self.owners, self.shared = owners, matrix
        self.members = nn.ModuleList(
            self.templates[k].attached_copy(matrix, 1000 * self.seed + run, device) for run, k in enumerate(owners)
        )
        self.members.requires_grad_(False)
        self._finished: dict[str, list[Any]] = {}  # during a sweep, each job's results so far
        self.register_buffer("weights", torch.full((len(owners),), 1 / len(owners)))
        self.register_buffer("steps", torch.zeros(len(owners), dtype=torch.long))

    @property
    def options(self) -> dict[str, Any]:
        """For a member's Trainer."""
        devices = [self.device.index] if self.device.type == "cuda" else 1
        limits = {"max_steps": self.trainer.max_steps, "precision": self.trainer.precision}
        return {"accelerator": self.device.type, "devices": devices, **limits}

    def select_steps(self, template: Completer, data: DataModule) -> Selection:
        return select(template.clone(), data, self.seed, **self.options)

    def fit_members(self, selections: dict[int, dict[str, Any]]) -> None:
        """Fit the members of these indices on all entries, each up to the step of its selection. End the sweep."""
        runs = list(selections)

        def final_fit(job: int) -> tuple[dict[str, Tensor], int]:
            member = self.members[runs[job]]
            fitted = refit(member.clone(), self.shared, member.seed, selections[runs[job]], **self.options)
            return fitted.state_dict(), fitted.step_count

        for run, (state, steps) in zip(runs, self.share_out("final_fit", final_fit, len(runs)), strict=True):
            self.members[run].load_state_dict(state)
            self.steps[run] = steps
        self._finished = {}

    def share_out(self, name: str, job: Callable[[int], Any], count: int) -> list[Any]:
        """The results of jobs 0 to `count` - 1 on every rank. In each round, every rank runs one."""
        results = self._finished.setdefault(name, [])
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
        unfinished = f"this {type(self).__name__.lower()} is not finished: resume its fit"
        require(resuming or "finished_fits" not in checkpoint, unfinished)
        super().on_load_checkpoint(checkpoint)
        self._finished = checkpoint.get("finished_fits", {})

    def weighted(self) -> list[tuple[Tensor, Any]]:
        """Each weight with its member, ready to predict."""
        for member, steps in zip(self.members, self.steps.tolist(), strict=True):
            member.step_count = steps
        return list(zip(self.weights, self.members, strict=True))

    def completed_by(self, member: Completer, entries: SparseMatrix) -> Tensor:
        """A member's (k, n) predictions for new rows, whose values are in the member's units."""
        labels = pd.RangeIndex(entries.shape[0]), self.shared.col_labels
        return prediction.completed_rows(member, PartialMatrix(entries.rows, entries.cols, entries.values, *labels))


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
