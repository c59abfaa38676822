"""The callbacks behind `mcdl.fit`: choosing a step, stopping at it, and saving progress."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from mcdl.models.base.loop import Scoring

SAVE_EVERY_SECONDS = 30.0


class Selection(Callback):
    """Early stopping: follows the monitored metric, remembers the best step, and stops when patience runs out.

    For a model that needs no validation, the step is always the last.

    Attributes:
        step: The best step.
        scores: Each metric there. `score` is the monitored one, and `monitor` is its name.
        predictions: Those for the validation entries there.
        curve: `[step, score]` for each validation.
    """

    def __init__(self) -> None:
        self.curve: list[list[float]] = []
        self.scores: dict[str, float] = {}
        self.step, self.monitor, self.predictions = 0, "rmse", torch.empty(0)

    @property
    def score(self) -> float:
        return self.scores[self.monitor]

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        scoring = next(callback for callback in trainer.callbacks if isinstance(callback, Scoring))
        scores = {name: float(trainer.callback_metrics[f"val/{name}"]) for name in scoring.metrics.names}
        scores, self.monitor = trainer.strategy.broadcast(scores), scoring.metrics.monitor
        self.curve.append([pl_module.step_count, scores[self.monitor]])
        first = not self.scores or math.isnan(self.score) or not pl_module.needs_validation
        if first or scoring.metrics.is_better(scores[self.monitor], self.score):
            self.step, self.scores = pl_module.step_count, scores
            self.predictions = torch.cat(scoring.predictions).cpu()
        elif pl_module.patience is not None and sum(step > self.step for step, _ in self.curve) >= pl_module.patience:
            trainer.should_stop = True

    def summary(self) -> dict[str, Any]:
        """What a model keeps as its `selection`."""
        return self.scores | {"step": self.step, "monitor": self.monitor, "curve": self.curve} if self.curve else {}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("step", "scores", "monitor", "curve", "predictions")}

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
        self.path, self.saved, self.saving = path, time.monotonic(), False

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["is_progress"] = self.saving  # only such a file may be overwritten, and removed at the end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.save_if_due(trainer)

    def save_if_due(self, trainer: Trainer) -> None:
        """Every rank must call it."""
        if trainer.strategy.broadcast(time.monotonic() - self.saved >= SAVE_EVERY_SECONDS) and not trainer.should_stop:
            scratch = self.path.with_name(f".{self.path.name}.partial")
            self.saving = True
            trainer.save_checkpoint(scratch, weights_only=False)
            self.saving = False
            if trainer.is_global_zero:
                scratch.replace(self.path)
            self.saved = time.monotonic()
