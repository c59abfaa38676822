"""A weighted average of Completers. It fits its members with `mcdl.training`, so it stands above the other models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.data.base import InMemory
from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer
from mcdl.nn.likelihoods import Gaussian
from mcdl.nn.sparse import Entries, SparseMatrix
from mcdl.training import MIN_VALIDATION_ENTRIES
from mcdl.training.ensemble import Ensemble, simplex_weights


class _Exact(Gaussian):
    """Keeps the standardised values in float64, since each member scales them again."""

    def standardize(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return self.scaler.standardize(values, rows, cols)


class Blend(Ensemble):
    """Σ_k w_k × member k's prediction, with w ≥ 0 summing to 1 (stacked regressions; Breiman, 1996).

    Its one sweep fits each member without some held-out entries, learns w from the predictions for those, then fits
    the members again on all entries and freezes them. Ranks share out these fits. The Trainer's `max_steps` and
    precision apply to each of them. A resumed fit keeps those that had finished.

    Args:
        members: Models, or names of recipes that ship with mcdl.
        runs: For each member, the number of final fits to average, each with its own seed. By default one.
        holdout: The fraction of the entries that the weights, and the members' steps, are chosen on.
    """

    scaling = "global"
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
        self.keep_templates(members)

    def configure_likelihood(self) -> Gaussian:
        return _Exact()

    def build(self, matrix: PartialMatrix) -> None:
        owners = [k for k, runs in enumerate(self.runs) for _ in range(runs)]
        self.build_members(owners, replace(self.matrix, values=matrix.values.cpu()), matrix.values.device)
        self.weights.copy_(torch.tensor([1 / len(self.runs) / self.runs[k] for k in owners]))
        self.register_buffer("error", torch.ones(()))

    def sweep(self, entries: Entries) -> None:
        if self.first_step:  # a further fit has nothing to add
            return
        data = InMemory(self.shared, validation=self.holdout, seed=self.seed)
        selections: list[dict[str, Any]] = [{} for _ in self.templates]

        def first_fit(k: int) -> tuple[dict[str, Any], Tensor]:
            found = self.select_steps(self.templates[k], data)
            return found.summary(), found.predictions

        if len(data.val) >= MIN_VALIDATION_ENTRIES:
            found = self.share_out("first_fit", first_fit, len(self.templates))
            selections = [summary for summary, _ in found]
            errors = torch.stack([predictions - data.val.values for _, predictions in found], 1).numpy()
            weights = simplex_weights(errors)
            self.weights.copy_(torch.tensor([weights[k] / self.runs[k] for k in self.owners]))
            self.error.fill_(np.sqrt(np.mean((errors @ weights) ** 2)))
        self.fit_members({run: selections[k] for run, k in enumerate(self.owners)})
        self.trainer.should_stop = True

    @property
    def has_factors(self) -> bool:
        """Where every member's predictions are a product of factors, so are the blend's."""
        return all(m.has_factors and type(m.likelihood) is Gaussian and m.scaling != "rows" for m in self.members)

    def factors(self) -> tuple[Tensor, Tensor]:
        left, right = [], []
        dtype = torch.float64 if any(member.scaling == "columns" for member in self.members) else torch.float32
        cols = torch.arange(self.shared.shape[1], device=self.device)
        for weight, member in self.weighted():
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
        return torch.stack([w * member.estimate(rows, cols, times) for w, member in self.weighted()]).sum(0)

    def deviation(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        """That of the members that have one; without any, the blend's RMSE on its held-out entries."""
        spreads = [member.estimate_std(rows, cols, times) for member in self.members if member.has_std]
        return torch.stack(spreads).square().mean(0).sqrt() if spreads else self.error.expand(len(rows))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return torch.stack([w * self.completed_by(member, entries) for w, member in self.weighted()]).sum(0)
