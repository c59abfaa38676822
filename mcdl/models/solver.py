"""The base of methods that need no gradients."""

from typing import Any

import torch
from torch import nn

from mcdl.models.base import AcrossBlocks, Completer
from mcdl.nn.scaling import Scaling
from mcdl.nn.sparse import Entries


class Solver(Completer):
    """A Completer that gives a `sweep` in place of a loss. One sweep is one step.

    Keep all state in buffers of fixed shape, and be ready to predict after any number of sweeps, zero included.

    Args:
        budget: The number of sweeps, when the Trainer sets no limit.
        validate_every: The sweeps in an epoch, and so between validations.
        patience: Early stopping: `mcdl.fit` gives up after this many validations without a gain. None never does.
        clip: Keep predictions within the range of the training values.
        scaling: "global", "columns", "rows" or "uncentred", as for `Completer`. By default it follows the data.
        monitor: The metric for early stopping and tuning. By default the DataModule's.
        eval_batch_size: The most pairs that `forward` gets at once.
        across_blocks: What predicts a pair that no chain of entries joins: the "offsets" or the "model".
        shrink_to_offsets: Let `mcdl.fit` pull the predictions toward the offsets, unless validation shows no need.
    """

    feed = "all"
    same_noise_on_all_ranks = True  # which keeps their states equal

    def __init__(
        self,
        budget: int | None = 50,
        validate_every: int = 5,
        patience: int | None = 3,
        clip: bool = True,
        scaling: Scaling | None = None,
        monitor: str | None = None,
        eval_batch_size: int | None = None,
        across_blocks: AcrossBlocks = "offsets",
        shrink_to_offsets: bool | None = False,
    ) -> None:
        super().__init__(
            budget=budget,
            validate_every=validate_every,
            patience=patience,
            clip=clip,
            scaling=scaling,
            monitor=monitor,
            eval_batch_size=eval_batch_size,
            across_blocks=across_blocks,
            shrink_to_offsets=shrink_to_offsets,
        )
        self.automatic_optimization = False
        self.anchor = nn.Parameter(torch.zeros(()))  # DDP needs a parameter, and Lightning counts optimiser steps

    def sweep(self, entries: Entries) -> None:
        """Improve the state once, from all the standardised entries. `step_count` sweeps came before."""
        raise NotImplementedError

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.anchor], lr=0)

    @torch.compiler.disable
    def training_step(self, batch: Entries, batch_idx: int) -> None:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            self.sweep(batch)
        if self.trainer.scaler is not None:  # under 16-mixed, the gradient scaler refuses a step without gradients
            self.manual_backward(0 * self.anchor)
        self.optimizers().step()  # type: ignore[union-attr]
