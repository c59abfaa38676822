"""The base of every model: how it trains under Lightning, and how it is saved and loaded."""

import math
import os
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.rank_zero import rank_zero_only
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanSquaredError

from mcdl import __version__
from mcdl.errors import DivergenceError, InputError, McdlError, require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import checkpoints
from mcdl.models.base.batches import Batches
from mcdl.models.base.predictor import Predictor, reseed
from mcdl.models.base.settings import instantiate
from mcdl.nn.sparse import Entries

Schedule = Literal["constant", "cosine"]


class Completer(Predictor):
    """A matrix completion model. A subclass writes `build`, `forward` (or `factors`) and, if it needs to, `loss`.

    Args:
        lr: AdamW's learning rate.
        budget: The number of steps, when the Trainer sets no limit. It is also the schedule's horizon.
        batch_size: Entries, rows or columns per step, over all ranks. None is all of them.
        weight_decay: AdamW's decoupled weight decay.
        schedule: "cosine" warms up over the first tenth of the budget, then decays.
        validate_every: Steps per epoch, and so between validations.
        patience: `mcdl.fit` stops choosing after this many validations without a gain. None runs the whole budget.
        clip: Keep predictions within the range of the training values.

    Attributes:
        feed: What a batch holds: "entries", whole "rows", whole "columns", or "all" entries on every rank.
        needs_validation: Whether `mcdl.fit` should choose the number of steps on validation entries.
        side_information: What the model may read beside the entries. `mcdl bench` reports those that the data has.
        search_space: For `mcdl tune`: a setting's list of choices, or its (low, high) range, logarithmic if low > 0.
        selection: What `mcdl.fit` found on validation entries: the best `step`, its `rmse`, and the `curve`.
        held_out: While steps are chosen, the share of the entries that is held out. A default that jumps with the
            number of entries should count them too, so that both phases fit the same model.
        step_count: The steps taken so far in this fit.
    """

    feed: Literal["entries", "rows", "columns", "all"] = "entries"
    needs_validation = True
    held_out = 0.0
    side_information: tuple[str, ...] = ("graphs", "features")
    search_space: ClassVar[dict[str, tuple[float, float] | list[Any]]] = {}

    def __init__(
        self,
        lr: float = 0.01,
        budget: int = 300,
        batch_size: int | None = None,
        weight_decay: float = 0.0,
        schedule: Schedule = "constant",
        validate_every: int = 10,
        patience: int | None = 10,
        clip: bool = True,
    ) -> None:
        super().__init__()
        require(lr > 0 and weight_decay >= 0, "lr must be positive, and weight_decay not negative")
        require(min(budget, validate_every) >= 1, "budget and validate_every must be at least 1")
        require(batch_size is None or batch_size >= 1, "batch_size must be at least 1")
        require_choice("schedule", schedule, ("constant", "cosine"))
        self.lr, self.budget, self.batch_size, self.weight_decay = lr, budget, batch_size, weight_decay
        self.schedule, self.validate_every, self.patience, self.clip = schedule, validate_every, patience, clip
        self.selection: dict[str, Any] = {}
        self.step_count = 0
        self.rmse = MeanSquaredError(squared=False, sync_on_compute=False).set_dtype(torch.float64)
        self.mae = MeanAbsoluteError(sync_on_compute=False).set_dtype(torch.float64)

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this name some 40 times a step, and torch's search for parameters would be a sixth of its cost.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @property
    def ranks(self) -> int:
        """The number of processes that train this model."""
        return 1 if self._trainer is None else self.trainer.world_size

    def loss(self, batch: Entries) -> Tensor:
        """The training loss on a batch of standardised entries. By default, their mean squared error."""
        if self.has_factors:
            return batch.squared_error(*self.factors()) / len(batch)
        return F.mse_loss(self(batch.rows, batch.cols), batch.values)

    def configure_optimizers(self) -> Any:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # The fused kernel is faster, but it does not take complex parameters or gradient clipping under AMP.
        fused = not any(p.is_complex() for p in trained) and not self.trainer.gradient_clip_val
        optimizer = torch.optim.AdamW(trained, self.lr, weight_decay=self.weight_decay, fused=fused)
        if self.schedule == "constant":
            return optimizer
        scheduler = cosine_schedule(optimizer, max(self.budget, self.trainer.max_steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def train_dataloader(self) -> Batches:
        return Batches(self, self.global_rank, self.ranks)

    def setup(self, stage: str) -> None:
        """Build for the DataModule's matrix. A model that is already built for that matrix keeps its weights."""
        spawned = "MultiProcessing" in type(self.trainer.strategy.launcher).__name__
        require(not spawned, 'a model is built in its own process, so use strategy="ddp", not spawn or fork')
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        require(hasattr(data, "train"), "pass an mcdl DataModule to the Trainer")
        if stage != "fit" and self.is_built:
            return
        if not self.is_built or (self.matrix is not data.train and self.matrix.checksum() != data.train.checksum()):
            seed = self.seed if hasattr(self, "seed") else int(torch.randint(2**31, ()))
            self.attach(data.train, self.trainer.strategy.broadcast(seed), self.trainer.strategy.root_device)
        self.step_count = 0
        # DDP would send every buffer at every step. `on_fit_start` sends them once.
        self._ddp_params_and_buffers_to_ignore = [name for name, _ in self.named_buffers()]

    def on_fit_start(self) -> None:
        self.entries.to(self.device)
        self._losses: list[Tensor] = []
        if self.ranks > 1:
            for tensor in self.state_dict().values():
                shared = tensor.contiguous()
                torch.distributed.broadcast(shared, 0)
                tensor.copy_(shared)
        for logger in self.loggers:
            logger.log_hyperparams(self.settings)

    def on_train_start(self) -> None:
        trainer = self.trainer
        self._last_step = math.inf if trainer.max_steps < 0 else trainer.max_steps * trainer.accumulate_grad_batches
        if _has_no_limit(trainer):
            self._last_step, trainer.fit_loop.max_epochs = self.budget, -1
        self.train()

    def training_step(self, batch: Entries, batch_idx: int) -> Tensor | None:
        reseed(self.device, self.seed, self.step_count, self.global_rank)
        loss = self.loss(batch)
        self._losses.append(loss.detach())
        self.step_count += 1
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._cache.pop("stamp", None)
        if self.step_count >= self._last_step:
            self.trainer.should_stop = True  # Lightning then validates this step

    def on_train_epoch_end(self) -> None:
        if self._losses:
            loss = self.trainer.strategy.reduce(torch.stack(self._losses).float().mean())
            self._losses.clear()
            self.log("refit/loss" if self.selection else "train/loss", loss, prog_bar=True, sync_dist=True)
            if not loss.isfinite():
                raise DivergenceError(f"{type(self).__name__} diverged by step {self.step_count}; try a lower lr")

    def validation_step(self, batch: tuple[Tensor, Tensor, Tensor], batch_idx: int) -> Tensor:
        rows, cols, values = batch
        predictions = self.estimate(rows, cols)
        self.rmse.update(predictions, values)
        self.mae.update(predictions, values)
        return predictions

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def _report(self, part: str) -> None:
        for name, metric in ("rmse", self.rmse), ("mae", self.mae):
            self.log(f"{part}/{name}", metric.compute(), prog_bar=name == "rmse", sync_dist=True)
            metric.reset()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["mcdl"] = {
            "format": checkpoints.FORMAT,
            "version": __version__,
            "model": self.config,
            "matrix": self.matrix.state(),
            "seed": self.seed,
            "step_count": self.step_count,
            "selection": self.selection,
            "held_out": self.held_out,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        record = checkpoints.record(checkpoint)
        matrix = PartialMatrix.from_state(record["matrix"])
        if self._trainer is not None and self.trainer.state.fn == "fit":
            require(
                matrix.checksum() == self.matrix.checksum(), "cannot resume: the checkpoint has other training data"
            )
        self.held_out = record.get("held_out", 0.0)
        self.attach(matrix, record["seed"], "cpu" if self._trainer is None else self.trainer.strategy.root_device)
        self.step_count, self.selection = record["step_count"], record["selection"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint for `mcdl.load`, whole or not at all. It holds the training entries too."""
        require(self.is_built, f"this {type(self).__name__} is not fitted yet")
        contents = {"state_dict": self.state_dict()}
        self.on_save_checkpoint(contents)
        rank_zero_only(checkpoints.write)(contents, path)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = "cpu") -> Any:  # type: ignore[override]
        return load(checkpoint_path).to(map_location)


def load(path: str | os.PathLike[str], allow_import: bool = False) -> Completer:
    """The model in a checkpoint, on the CPU, whether `save` or Lightning wrote it. No code in the file runs.

    Args:
        path: The file.
        allow_import: Import the module that the file names, for a model that is not part of mcdl. A class that is
            already imported is found without it.
    """
    contents = checkpoints.read(path)
    try:
        model = instantiate(contents["mcdl"]["model"], allow_import)
        model.on_load_checkpoint(contents)
        model.load_state_dict(contents["state_dict"])
    except McdlError:
        raise
    except (KeyError, TypeError, AttributeError, IndexError, RuntimeError) as error:
        raise InputError(f"{path} does not fit the model that it names: {error}") from None
    return model.eval()


def cosine_schedule(optimizer: torch.optim.Optimizer, horizon: int) -> torch.optim.lr_scheduler.LambdaLR:
    """A warm-up over the first tenth of `horizon` steps, and a decay to a hundredth."""

    def factor(step: int) -> float:
        decay = 0.01 + 0.99 * (1 + math.cos(math.pi * min(1, step / horizon))) / 2
        return min(1, 10 * (step + 1) / horizon) * decay

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def _has_no_limit(trainer: Trainer) -> bool:
    """Lightning turns "no limit" into 1,000 epochs before a model can look."""
    return trainer.max_steps == -1 and trainer.max_epochs in (-1, 1000)
