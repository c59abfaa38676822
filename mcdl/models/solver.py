"""The base of methods that need no gradients."""

from typing import Any

import torch
from torch import nn

from mcdl.models.base import Completer
from mcdl.models.base.predictor import reseed
from mcdl.nn.sparse import Entries


class Solver(Completer):
    """A Completer that gives a `sweep` in place of a loss. One sweep is one Lightning step.

    Keep all state in buffers of fixed shape, and be ready to predict after any number of sweeps, zero included.

    Args:
        budget: The number of sweeps, when the Trainer sets no limit.
        validate_every: Sweeps per epoch, and so between validations.
        patience: `mcdl.fit` stops choosing after this many validations without a gain. None runs the whole budget.
        clip: Keep predictions within the range of the training values.
    """

    feed = "all"

    def __init__(self, budget: int = 50, validate_every: int = 5, patience: int | None = 3, clip: bool = True) -> None:
        super().__init__(budget=budget, validate_every=validate_every, patience=patience, clip=clip)
        self.automatic_optimization = False
        self.anchor = nn.Parameter(torch.zeros(()))  # DDP needs a parameter, and Lightning counts optimiser steps

    def sweep(self, entries: Entries) -> None:
        """Improve the state once, from all the standardised entries. `step_count` sweeps came before."""
        raise NotImplementedError

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.anchor], lr=0)

    def training_step(self, batch: Entries, batch_idx: int) -> None:
        reseed(self.device, self.seed, self.step_count)  # the same noise on every rank keeps their states equal
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            self.sweep(batch)
        self.step_count += 1
        self.optimizers().step()  # type: ignore[union-attr]
