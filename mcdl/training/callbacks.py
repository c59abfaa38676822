"""The callbacks behind `mcdl.fit`: choosing a step, stopping at it, and saving progress."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

SAVE_EVERY_SECONDS = 30.0


class Selection(Callback):
    """Follows the validation RMSE, remembers the best step, and stops when the model's patience runs out.

    For a model that needs no validation, the step is always the last.
    """

    def __init__(self) -> None:
        self.curve: list[list[float]] = []
        self.step, self.rmse, self.predictions = 0, math.inf, torch.empty(0)
        self._batches: list[Tensor] = []

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._batches.append(outputs)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        batches, self._batches = self._batches, []
        if trainer.sanity_checking:
            return
        rmse = trainer.strategy.broadcast(float(trainer.callback_metrics["val/rmse"]))
        self.curve.append([pl_module.step_count, rmse])
        if rmse < self.rmse or not pl_module.needs_validation:
            self.step, self.rmse, self.predictions = pl_module.step_count, rmse, torch.cat(batches).cpu()
        elif pl_module.patience is not None and sum(step > self.step for step, _ in self.curve) >= pl_module.patience:
            trainer.should_stop = True

    def summary(self) -> dict[str, Any]:
        return {"step": self.step, "rmse": self.rmse, "curve": self.curve} if self.curve else {}

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "rmse": self.rmse, "curve": self.curve, "predictions": self.predictions}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class StopAtSelection(Callback):
    """Unlike a lower `max_steps`, this leaves the learning rate's schedule as it was in the first phase."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *args: Any, **kwargs: Any) -> None:
        if pl_module.step_count >= pl_module.selection.get("step", math.inf):
            trainer.should_stop = True


class SaveProgress(Callback):
    """Keeps one checkpoint up to date between epochs, so that a killed fit can go on from it."""

    def __init__(self, path: Path) -> None:
        self.path, self.saved = path, time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.save_if_due(trainer)

    def save_if_due(self, trainer: Trainer) -> None:
        """Every rank must call it."""
        if trainer.strategy.broadcast(time.monotonic() - self.saved >= SAVE_EVERY_SECONDS) and not trainer.should_stop:
            scratch = self.path.with_name(f".{self.path.name}.partial")
            trainer.save_checkpoint(scratch, weights_only=False)
            if trainer.is_global_zero:
                scratch.replace(self.path)
            self.saved = time.monotonic()
