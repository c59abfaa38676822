"""The base of every model. The work behind each of its methods is in the modules beside this one."""

import copy
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn.parameter import is_lazy

from mcdl import recipes
from mcdl.errors import UnsupportedError, require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import checkpoints, loop, outputs, prediction, settings, top_k
from mcdl.models.base.batches import Batches, Epochs, Feed
from mcdl.models.base.fallback import Fallback
from mcdl.models.base.randomness import own_randomness, reseed
from mcdl.models.base.stats import Stats
from mcdl.nn.likelihoods import Gaussian, Likelihood
from mcdl.nn.metrics import Metrics
from mcdl.nn.scaling import Scaling
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

Schedule = Literal["constant", "cosine"]
AcrossBlocks = Literal["offsets", "model"]
T = TypeVar("T")


class Completer(LightningModule):
    """A matrix completion model. A subclass writes `build`, `forward` (or `factors`) and, if it needs to, `loss`.

    Those methods see row and column indices, and values as the likelihood has standardised them. Keep each setting in
    an attribute of its own name: it can then be assigned before a fit, and is saved even if its default changes.

    Args:
        lr: AdamW's learning rate.
        budget: The number of steps, when the Trainer sets no limit. It is also the schedule's horizon.
        batch_size: Entries, rows or columns per batch, over all ranks. None is all of them.
        weight_decay: AdamW's decoupled weight decay.
        schedule: "constant", or "cosine", which warms up over the first tenth of the budget and then decays.
        validate_every: The steps in an epoch, and so between validations.
        patience: Early stopping: `mcdl.fit` gives up after this many validations without a gain. None never does.
        clip: Keep predictions within the range of the training values.
        scaling: Standardise over the whole matrix ("global"), over each of the "columns" or "rows", or only divide
            ("uncentred"). By default "global", unless the columns or rows are on very different scales.
        monitor: The metric for early stopping and tuning. By default the DataModule's, which is "rmse" by default.
        eval_batch_size: The most pairs that `forward` gets at once outside training. By default about a million.
        across_blocks: What predicts a pair whose row and column no chain of entries and graph edges joins: the
            "offsets", or the "model", which suits one that links them through features.
        shrink_to_offsets: Let `mcdl.fit` pull the predictions toward the offsets, unless validation shows that the
            model beats those. None leaves it to `defaults_for`.

    Attributes:
        feed: What the default sampler's batches hold: "entries", whole "rows", whole "columns", or "all" entries.
        needs_validation: Whether `mcdl.fit` should choose the number of steps on validation entries.
        uses_own_validation: Whether it should do so at least on those that a DataModule names as its own.
        one_class: Whether the model ranks one-class data, as a `Ranker` does, and does not predict values.
        side_information: What the model may read beside the entries. `mcdl bench` reports those that the data has.
        search_space: For `mcdl tune`: a setting's list of choices, or its (low, high) range, logarithmic if low > 0.
        matrix: The training matrix, in the user's units.
        entries: The same entries, standardised, as a sparse matrix.
        likelihood: What `configure_likelihood` gave, fitted to the matrix.
        selection: What `mcdl.fit` found on validation entries: the best `step`, each metric there, the name of the
            `monitor`, its `curve`, and any `shrinkage`.
        step_count: The steps since the model was built. A step is one batch, or one group of accumulated batches.
    """

    feed: Feed = "entries"
    needs_validation = True
    uses_own_validation = False
    one_class = False
    same_noise_on_all_ranks = False
    fit_rank = 0
    side_information: tuple[str, ...] = ("graphs", "features")
    search_space: ClassVar[dict[str, tuple[float, float] | list[Any]]] = {}
    scaling: Any = None
    monitor: str | None = None
    matrix: PartialMatrix
    entries: Entries
    seed: int
    likelihood: Any
    _chosen: settings.Chosen
    _cache: dict[str, Any]

    # Without `wraps`, LightningCLI would look for the settings here, and not in `__init__`.
    @wraps(object.__new__)  # type: ignore[misc]
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["_chosen"] = settings.Chosen.from_call(cls, args, kwargs)
        return model

    def __init__(
        self,
        lr: float = 0.01,
        budget: int | None = 300,
        batch_size: int | None = None,
        weight_decay: float = 0.0,
        schedule: Schedule = "constant",
        validate_every: int = 10,
        patience: int | None = 10,
        clip: bool = True,
        scaling: Scaling | None = None,
        monitor: str | None = None,
        eval_batch_size: int | None = None,
        across_blocks: AcrossBlocks = "offsets",
        shrink_to_offsets: bool | None = False,
    ) -> None:
        super().__init__()
        require(lr > 0 and weight_decay >= 0, "lr must be positive, and weight_decay not negative")
        counts = {"budget": budget, "validate_every": validate_every, "batch_size": batch_size}
        for name, count in (counts | {"eval_batch_size": eval_batch_size}).items():
            require(count is None or count >= 1, f"{name} must be at least 1")
        require_choice("schedule", schedule, get_args(Schedule))
        require_choice("scaling", scaling or "global", get_args(Scaling))
        require_choice("value of across_blocks", across_blocks, get_args(AcrossBlocks))
        self.budget: Any = budget
        self.lr, self.batch_size, self.weight_decay, self.schedule = lr, batch_size, weight_decay, schedule
        self.validate_every, self.patience, self.clip = validate_every, patience, clip
        self.scaling, self.monitor = scaling or self.scaling, monitor or self.monitor
        self.eval_batch_size, self.across_blocks = eval_batch_size, across_blocks
        self.shrink_to_offsets = shrink_to_offsets
        self.selection: dict[str, Any] = {}
        self.step_count = self.first_step = 0

    # What a model writes.

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        """Values for the settings that are left at None, from the data. They are set before `build`, and saved."""
        return {}

    def build(self, matrix: PartialMatrix) -> None:
        """Make the parameters and buffers for a matrix of standardised values. Loading a checkpoint runs it again."""

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The output for each pair of indices. Write this or `factors`.

        Add a parameter `times` to get each pair's time in seconds. It is None, or NaN, where that is not known.
        """
        return pair_products(*self.current_factors(), rows, cols)

    def factors(self) -> tuple[Tensor, Tensor]:
        """U (m, k) and V (n, k), for a model whose output is U Vᵀ. They give it fast losses and rankings."""
        raise NotImplementedError(f"{type(self).__name__} must define forward or factors")

    def loss(self, batch: Entries) -> Tensor:
        """The training loss on a batch of the sampler's. By default, the likelihood's."""
        if not self.has_factors:
            found = self(batch.rows, batch.cols, **prediction.time_argument(self.forward, batch.times))
            return self.likelihood.loss(prediction.one_per_pair(self, found, batch.rows), batch.values)
        if type(self.likelihood) is Gaussian:  # the same, in less memory
            return batch.squared_error(*self.factors()) / len(batch)
        return self.likelihood.loss(batch.sample(*self.factors()), batch.values)

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Optional: the predictive standard deviation of each pair. An index of -1 is an unseen label."""
        raise UnsupportedError(f"{type(self).__name__} gives no standard deviation; bayes and blend do")

    def draw_values(self, rows: Tensor, cols: Tensor, count: int) -> Tensor:
        """Optional: (count, N) values for pairs of indices, in the user's units. By default independent Gaussians."""
        return outputs.independent_draws(self, rows, cols, count)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """Optional: (k, n) outputs for k new rows, from their entries. A row may have none."""
        raise UnsupportedError(f"{type(self).__name__} cannot predict new rows; dae, bayes, dmgcnn and blend can")

    def cold(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Optional: the cold-start output, where an index is -1. By default the mean plus the known side's offset."""
        return self.offset_fallback().biases(rows, cols)

    def rough(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Optional: a cheap stand-in for a costly `forward`, with which `recommend` shortlists the columns."""
        return self.standardized(rows, cols)

    def configure_likelihood(self) -> Likelihood:
        """What the outputs mean. It owns scaling, clipping, the mean and the standard deviation.

        Only the default `loss` reads it, so a model with its own loss or sweep must be written for its likelihood.
        """
        return Gaussian(self.scaling)

    def configure_sampler(self) -> Iterable[Any]:
        """One pass of training batches for this rank: any iterable, such as a DataLoader. By default `feed` decides."""
        return Batches(self.entries, self.feed, self.batch_size, self.seed, self.global_rank, self.ranks)

    def configure_metrics(self) -> Any:
        """Metrics to log beside RMSE, MAE and the DataModule's: a MetricCollection, or a dictionary of metrics."""
        return {}

    def configure_optimizers(self) -> Any:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # The fused kernel is faster, but it does not take complex parameters or gradient clipping under AMP.
        fused = not any(p.is_complex() for p in trained) and not self.trainer.gradient_clip_val
        optimizer = torch.optim.AdamW(trained, self.lr, weight_decay=self.weight_decay, fused=fused)
        if self.schedule == "constant":
            return optimizer
        scheduler = cosine_schedule(optimizer, max(self.budget, self.trainer.max_steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    # What a user calls.

    def predict(self, rows: Any, cols: Any, return_std: bool = False, times: Any = None) -> Any:
        """An array with the prediction for each pair of labels; with `return_std`, also one of standard deviations.

        One label is paired with all the others. A pair with an unseen label is predicted from its other label, but
        several pairs with no known label at all are refused. `times` are numbers or datetimes, for a model that
        reads them.
        """
        with self.predicting():
            return prediction.predict(self, rows, cols, times, return_std)

    def recommend(self, rows: Any = None, k: int = 10) -> pd.DataFrame:
        """`row`, `rank`, `col` and `prediction`: for each row, the `k` best columns in which it has no entry.

        `rows` are labels, by default all, or a PartialMatrix of new rows. An unseen label gets the columns that are
        best in general.
        """
        return pd.concat(top_k.recommendations(self, rows, k), ignore_index=True)

    def fold_in(self, newcomers: PartialMatrix) -> pd.DataFrame:
        """Every column's prediction for rows that were not in training, from their entries, without retraining.

        Entries in columns that the model does not know are left out.
        """
        with self.predicting():
            cells = self.new_rows(prediction.new_entries(self, newcomers))
        return pd.DataFrame(cells.cpu().numpy(), newcomers.row_labels, self.matrix.col_labels, copy=False)

    def completed_matrix(self, rows: Any = None, keep_observed: bool = True) -> pd.DataFrame:
        """The completed matrix, or the `rows` with those labels. The entries stay as given unless told otherwise."""
        with self.predicting():
            return outputs.completed(self, rows, keep_observed)

    def get_embeddings(self, side: outputs.Side = "columns", size: int | None = None) -> pd.DataFrame:
        """Up to `size` numbers, by default 32, for each label of the "rows" or the "columns", most important first.

        They are the principal factors of the model's standardised outputs, less the row and column means.
        """
        with self.predicting():
            return outputs.embeddings(self, side, size)

    def most_similar(self, label: Any, k: int = 10, side: outputs.Side = "columns") -> pd.Series:
        """The `k` other columns, or rows, with the greatest cosine between their embedding and this label's."""
        with self.predicting():
            return outputs.similar(self, label, k, side)

    def posterior_draws(self, rows: Any, cols: Any, count: int = 100, seed: int = 0) -> np.ndarray:
        """(count, pairs) draws from the predictive distribution, for labels as in `predict`. They are not clipped."""
        with self.predicting():
            return outputs.draws(self, rows, cols, count, seed)

    def new_rows(self, new: PartialMatrix) -> Tensor:
        """(k, n) predictions in the user's units for k new rows, whose entries are in the model's columns."""
        return prediction.completed_rows(self, new)

    def standardized(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        """The outputs for indices that may be -1."""
        known = (rows >= 0) & (cols >= 0)
        found = self(rows.clamp(min=0), cols.clamp(min=0), **prediction.time_argument(self.forward, times))
        found = prediction.one_per_pair(self, found, rows)
        if known.all():
            return found
        return found.where(known, self.cold(rows, cols, **prediction.time_argument(self.cold, times)))

    def restore(self, values: Tensor, cols: Tensor, rows: Tensor | None = None) -> Tensor:
        """Outputs in the user's units, for those indices. They are never NaN."""
        rows = torch.full_like(cols, -1) if rows is None else rows
        return prediction.clipped(self, self.likelihood.mean(prediction.checked(self, values), rows, cols), rows, cols)

    def estimate(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        """Predictions in the user's units for indices that may be -1."""
        return prediction.in_chunks(prediction.estimate, self, rows, cols, times)

    def estimate_std(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        """Their standard deviations."""
        return prediction.in_chunks(prediction.estimate_std, self, rows, cols, times)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint for `mcdl.load`, whole or not at all. It holds the training entries too."""
        require(self.is_built, f"this {type(self).__name__} is not fitted yet")
        contents = {"state_dict": self.state_dict()}
        self.on_save_checkpoint(contents)
        if self.fit_rank == 0:  # under DDP, every rank calls this with the same model
            checkpoints.write(contents, path)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, strict: bool | None = None, **changes: Any
    ) -> Self:
        """As in Lightning: keywords change settings, and `strict=False` allows missing and extra weights.

        The file may come from a base class or a subclass. One from an unrelated class needs `strict=False`.
        """
        changes.pop("weights_only", None)  # it always is
        model = checkpoints.load_as(cls, checkpoint_path, strict=strict is not False, **changes)
        return model.to(map_location or "cpu")

    # Settings.

    @classmethod
    def from_recipe(cls, recipe: str, dataset: str | None = None, **changes: Any) -> Self:
        """This class with the settings of a recipe for it or for a base class, apart from `changes`."""
        config = recipes.read(recipe, dataset)["model"]
        base = settings.find_class(config["class_path"])
        require(issubclass(cls, base), f"the recipe {recipe} is for {base.__name__}, which {cls.__name__} is not")
        return settings.instantiate(config | {"init_args": config["init_args"] | changes}, cls=cls)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every setting that the constructor accepts, and its default."""
        return settings.defaults(cls)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in effect: given, inherited, and once the model is built, resolved."""
        return settings.in_effect(self)

    @property
    def config(self) -> dict[str, Any]:
        """`class_path` and `init_args`, as in a recipe."""
        return settings.recipe(self)

    def clone(self, **changes: Any) -> Self:
        """A new, unfitted model with the same settings, apart from `changes`."""
        model = type(self)(**copy.deepcopy(self._chosen.given | changes))
        settings.assign(model, {name: value for name, value in self._chosen.assigned.items() if name not in changes})
        settings.reset(model)
        return model

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this name some 40 times a step, and torch's search for parameters would be a sixth of its cost.
        if name == "_current_fx_name":
            self.__dict__[name] = value
            return
        if name in self._chosen.names and not settings.is_own_assignment(self, sys._getframe(1)):
            require(hasattr(self, name), f"{type(self).__name__} reads {name} when it is made; use clone({name}=...)")
            self._chosen.assigned[name] = settings.untrained(value)
            self._chosen.resolved.pop(name, None)
            self.clear_cache()
        super().__setattr__(name, value)

    # Building, and the state of a built model.

    def for_matrix(self, matrix: PartialMatrix) -> "Completer":
        """The model that `mcdl.fit` and the commands fit when given this one: itself, unless it chooses by the data."""
        return self

    def check_matrix(self, matrix: PartialMatrix) -> None:
        """Refuse entries of a kind that the model cannot learn from."""
        way = 'rank them with mcdl.fit("auto", matrix).recommend(), or `mcdl recommend` with its default model'
        require(not matrix.one_class, f"{type(self).__name__} predicts values, but these entries are one-class; {way}")

    def attach(self, matrix: PartialMatrix, seed: int, device: Any = "cpu", stats: Stats | None = None) -> None:
        """Resolve the settings, fit the likelihood, and build the model for `matrix` on `device`."""
        require(len(matrix), "the matrix is empty: it has no observed entry")
        require("likelihood" not in self._chosen.names, "rename the setting 'likelihood': the base uses the name")
        self.check_matrix(matrix)
        settings.check(self)
        self.resolve_settings(stats or Stats(matrix, matrix))
        self._chosen.at_build = settings.describe(self)  # so what cannot be saved is refused before any training
        self.matrix, self.seed, device = matrix, seed, torch.device(device)
        self._fallbacks: dict[Any, Fallback] = {}
        self.clear_cache()
        factory = nullcontext() if device.type == "cpu" else device  # new tensors start on the device
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False), own_randomness(device), factory:
            moved = matrix.to(device)
            self.likelihood = self.configure_likelihood().fit(moved)
            moved = replace(moved, values=self.likelihood.standardize(moved.values, moved.rows, moved.cols))
            self.entries = Entries(moved.rows, moved.cols, moved.values, moved.shape)
            self.entries.times = moved.times
            reseed(device, seed)
            self.build(moved)
        self.to(device)

    def attached_copy(self, matrix: PartialMatrix, seed: int, device: Any = "cpu") -> Self:
        """For a model that is a setting of another, whose `build` calls this: a copy that is built for `matrix`.

        The sizes are resolved on this one, so they are saved with the outer model's settings.
        """
        self.resolve_settings(Stats(matrix, matrix))
        settings.resolve(member := self.clone(), self._chosen.resolved)
        member.attach(matrix, seed, device)
        return member

    def resolve_settings(self, stats: Stats) -> None:
        """Fill the settings that are None, unless an earlier call or a checkpoint has."""
        if not self._chosen.is_resolved:
            sizes = self.defaults_for(stats)
            settings.resolve(self, sizes if self.scaling or "scaling" in sizes else sizes | {"scaling": stats.scaling})

    def forget_fit(self, seed: int | None = None) -> None:
        """Forget any fit, so that the next one starts afresh. With a seed, the constructor's layers do too."""
        if seed is not None:
            with own_randomness(cpu := torch.device("cpu")):
                reseed(cpu, seed, 0, 0, 0)
                fresh, own = self.clone().state_dict(), self.state_dict()
            for name in fresh.keys() & own.keys():
                if not is_lazy(fresh[name]) and fresh[name].shape == own[name].shape:
                    own[name].copy_(fresh[name])
        vars(self).pop("matrix", None)
        self.step_count = self.first_step = 0
        self.selection = {}
        settings.reset(self)

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Completer, method)

    @property
    def has_factors(self) -> bool:
        return not self.overrides("forward")

    @property
    def has_std(self) -> bool:
        return self.overrides("deviation")

    @property
    def is_built(self) -> bool:
        return "matrix" in vars(self)

    @property
    def ranks(self) -> int:
        """The number of processes that train this model."""
        return 1 if self._trainer is None else self.trainer.world_size

    def offset_fallback(self, scaling: Scaling | None = None) -> Fallback:
        """The training matrix's offsets and blocks, by default under the model's own scaling."""
        key = scaling or self.scaling, self.device
        return self._fallbacks.setdefault(key, Fallback(self.matrix, *key))

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, done once for as long as the model is predicting and its tensors have not changed."""
        if self.training or torch.is_grad_enabled():
            return compute()
        stamp = [(t.data_ptr(), t._version) for t in (*self.parameters(), *self.buffers()) if not t.is_inference()]
        if self._cache.get("stamp") != stamp:
            self._cache = {"stamp": stamp}
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]

    def clear_cache(self) -> None:
        self._cache = {}

    def current_factors(self) -> tuple[Tensor, Tensor]:
        """`factors`, computed once while the model is predicting."""
        return self.cached("factors", self.factors)

    @contextmanager
    def predicting(self) -> Iterator[None]:
        """Evaluation mode in full precision, without gradients."""
        require(self.is_built, f"this {type(self).__name__} is not fitted yet")
        modes = [(module, module.training) for module in self.modules()]
        try:
            self.eval()
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            for module, training in modes:
                module.training = training

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        """Build for the DataModule's matrix. A model that is built for those entries goes on from its weights."""
        loop.set_up(self, self.trainer, stage)

    def scoring(self, data: Any) -> loop.Scoring:
        """The callback that logs the metrics of a DataModule's validation and test entries."""
        return loop.Scoring(Metrics.of(self, data))

    def train_dataloader(self) -> Any:
        return Epochs(self)

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        return self.loss(batch)

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Predictions for a batch of indices: (rows, cols), (rows, cols, values) or (rows, cols, values, times)."""
        return self.estimate(batch[0], batch[1], *batch[3:])

    validation_step = test_step = predict_step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["mcdl"] = checkpoints.record(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.restore(self, checkpoint)


def cosine_schedule(optimizer: torch.optim.Optimizer, horizon: int) -> torch.optim.lr_scheduler.LambdaLR:
    """A warm-up over the first tenth of `horizon` steps, and a decay to a hundredth."""

    def factor(step: int) -> float:
        decay = 0.01 + 0.99 * (1 + math.cos(math.pi * min(1, step / horizon))) / 2
        return min(1, 10 * (step + 1) / horizon) * decay

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
