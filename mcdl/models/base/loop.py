"""A Completer's bookkeeping under a Trainer. It lives in callbacks, so a model may override Lightning's hooks."""

import math
import warnings
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import BatchSizeFinder
from torch import Tensor

from mcdl.errors import DivergenceError, require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import lists
from mcdl.models.base.randomness import reseed
from mcdl.models.base.stats import Stats

VALIDATION_ROWS = 5000  # whose lists a validation scores, unless the model has `validation_rows`


def set_up(model: Any, trainer: Any, stage: str) -> None:
    """Build the model for the DataModule's matrix, unless it is built for that already, and add the callbacks."""
    spawned = "MultiProcessing" in type(trainer.strategy.launcher).__name__
    require(not spawned, 'a model is built in its own process, so use strategy="ddp", not spawn or fork')
    require(trainer.strategy.root_device.type != "mps", 'Apple\'s MPS lacks float64, so use accelerator="cpu"')
    data, name = trainer.datamodule, type(model).__name__
    require(hasattr(data, "train") or model.is_built, "pass an mcdl DataModule to the Trainer")
    other_data = stage == "fit" and hasattr(data, "train") and not _is_built_for(model, data.train, data.final)
    if other_data and model.is_built:
        if model.step_count:
            warnings.warn(f"this {name} was fitted on other entries, so it starts again from new weights", stacklevel=1)
        model.forget_fit(model.seed)
    if not model.is_built:
        seed = model.seed if hasattr(model, "seed") else int(torch.randint(2**31, ()))
        strategy = trainer.strategy
        model.attach(data.train, strategy.broadcast(seed), strategy.root_device, Stats(data.train, data.final))
    elif stage == "fit":
        model.first_step = model.step_count
        model.selection = {key: value for key, value in model.selection.items() if key == "shrinkage"}
    # DDP would send every buffer at every step. `Steps` sends them once.
    model._ddp_params_and_buffers_to_ignore = [name for name, _ in model.named_buffers()]
    trainer.callbacks[:] = [
        Steps(),
        model.scoring(data),
        *(c for c in trainer.callbacks if not isinstance(c, Steps | Scoring)),
    ]


def _is_built_for(model: Any, *matrices: PartialMatrix) -> bool:
    return model.is_built and any(model.matrix.equals(matrix) for matrix in matrices)


class Steps(Callback):
    """Seeds each batch, counts the steps, logs the loss, and stops at the budget if the Trainer has no limit."""

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        model.entries.to(model.device)
        model.fit_rank = trainer.global_rank
        if trainer.world_size > 1:
            for tensor in model.state_dict().values():
                shared = tensor.contiguous()
                torch.distributed.broadcast(shared, 0)
                tensor.copy_(shared)
        if model.batch_size is None and any(isinstance(callback, BatchSizeFinder) for callback in trainer.callbacks):
            model.batch_size = len(model.entries)  # it cannot start from None
        for logger in trainer.loggers:
            logger.log_hyperparams(model.settings)

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self.losses: list[Tensor] = []
        self.last_step = math.inf
        # Lightning turns "no limit" into 1,000 epochs before a model can look.
        if trainer.max_steps == -1 and trainer.max_epochs in (-1, 1000):
            self.last_step, trainer.fit_loop.max_epochs = model.first_step + model.budget, -1
        model.train()

    def on_train_batch_start(self, trainer: Trainer, model: Any, batch: Any, batch_idx: int) -> None:
        per_step = trainer.accumulate_grad_batches
        self.keys = [model.step_count * per_step + batch_idx % per_step]
        self.keys += [] if model.same_noise_on_all_ranks else [trainer.global_rank]
        reseed(model.device, model.seed, *self.keys)

    def on_before_optimizer_step(self, trainer: Trainer, model: Any, optimizer: Any) -> None:
        if isinstance(optimizer, torch.optim.LBFGS):  # its line search must meet the same noise at every evaluation
            reseed(model.device, model.seed, *self.keys)

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        model.clear_cache()  # a fused optimiser changes the weights without raising their version
        if outputs and "loss" in outputs:
            self.losses.append(outputs["loss"].detach() * trainer.accumulate_grad_batches)
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            model.step_count += 1
        if model.step_count >= self.last_step or 0 <= trainer.max_steps <= trainer.global_step:
            trainer.should_stop = True  # Lightning then validates this step

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if self.losses:
            loss = trainer.strategy.reduce(torch.stack(self.losses).float().mean())
            self.losses.clear()
            model.log("refit/loss" if "step" in model.selection else "train/loss", loss, prog_bar=True, sync_dist=True)
            if not loss.isfinite():
                raise DivergenceError(f"{type(model).__name__} diverged by step {model.step_count}; try a lower lr")


class Scoring(Callback):
    """Logs the metrics of the validation and test entries. Every rank scores them all.

    Attributes:
        predictions: Those of the latest validation, a tensor for each batch.
    """

    def __init__(self, metrics: Any) -> None:
        self.metrics = metrics
        self.predictions: list[Tensor] = []

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self.metrics.to(model.device).reset()
        self.predictions = []

    def on_validation_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, *args: Any) -> None:  # type: ignore[override]
        if not isinstance(batch, tuple | list) or len(batch) not in (3, 4):
            return  # the user's own loader and step
        rows, cols, values, *times = batch
        if model.overrides("test_step" if trainer.testing else "validation_step"):
            outputs = model.estimate(rows, cols, *times)
        self.metrics.update(outputs, values, rows)
        self.predictions.append(outputs)

    def on_validation_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if not self.predictions:
            return
        part, scores = "test" if trainer.testing else "val", self.metrics.compute()
        if self.metrics.cutoffs and hasattr(data := trainer.datamodule, "train"):  # type: ignore[attr-defined]
            wanted = lists.to_find(getattr(data, part), model.matrix, data.relevant)
            count = None if trainer.testing else getattr(model, "validation_rows", VALIDATION_ROWS)
            means = lists.evaluate(model, lists.sample_users(wanted, count, data.seed), self.metrics.cutoffs).mean()
            scores |= dict(zip(means.index, torch.tensor(means.to_numpy(), device=model.device), strict=True))
        for name, value in scores.items():
            model.log(f"{part}/{name}", value, prog_bar=name == self.metrics.monitor, sync_dist=True)

    on_test_start: Any = on_validation_start
    on_test_batch_end: Any = on_validation_batch_end
    on_test_epoch_end: Any = on_validation_epoch_end
