"""`mcdl.fit`: choose the number of steps on validation entries, then fit again on all the entries."""

import copy
import gc
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from mcdl import recipes
from mcdl.data.base import DataModule, InMemory
from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, checkpoints
from mcdl.models.base.settings import instantiate
from mcdl.training.callbacks import SaveProgress, Selection, StopAtSelection

MIN_VALIDATION_ENTRIES = 20
LARGE = 300_000  # entries


def fit(
    model: str | Completer,
    matrix: PartialMatrix,
    seed: int = 0,
    validation: float | None = None,
    resume: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Completer:
    """Fit a model on every entry of a matrix, and return it.

    A first fit holds out some entries to choose the number of steps. A second one stops there, with all entries.

    Args:
        model: A recipe's name, a YAML file, a class path, or a model, which is fitted afresh in place.
        matrix: The observed entries.
        seed: Decides the validation entries, the starting weights and all noise.
        validation: The fraction to hold out; 0 means one fit, with no selection. By default a tenth, or none for a
            model that cannot overfit. A matrix too small to spare 20 entries skips selection.
        resume: A file in which progress is saved twice a minute. If it exists, the fit goes on from it, to the result
            of an unbroken run. It is removed at the end.
        **options: For Lightning's Trainer. `max_steps` caps each phase. A callback that monitors a validation metric
            runs in the first phase only, and any other `ModelCheckpoint` in the second only.
    """
    require(isinstance(matrix, PartialMatrix), "fit needs a PartialMatrix; make one with PartialMatrix.from_entries")
    if isinstance(model, str):
        recipe = recipes.read(model)
        model, options = instantiate(recipe["model"]), recipe["trainer"] | options
    if not isinstance(model, Completer):
        raise TypeError(f"fit needs a recipe's name or a Completer, got {model!r}")
    data = InMemory(matrix, validation=0.1 * model.needs_validation if validation is None else validation, seed=seed)
    callbacks = options.pop("callbacks", None) or []
    callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
    refit_callbacks = [c for c in callbacks if not str(getattr(c, "monitor", "")).startswith("val")]

    model.selection, start, refitting = {}, None, False
    if resume is not None:
        refit_callbacks.append(SaveProgress(Path(resume)))
        if Path(resume).exists():
            start, record = resume, checkpoints.read(resume)["mcdl"]
            same = (record["model"], record["seed"]) == (model.config, seed)
            require(same, f"cannot resume from {resume}: it has another model, other settings or another seed")
            refitting = len(record["matrix"]["values"]) == len(matrix)
    if not refitting and data.validation and len(data.val) >= MIN_VALIDATION_ENTRIES:
        first = [c for c in callbacks if c not in refit_callbacks]
        first += [copy.deepcopy(c) for c in refit_callbacks if not isinstance(c, Checkpoint)]
        model.selection = select(model.clone(), data, seed, callbacks=first, ckpt_path=start, **options).summary()
        start = None
        del data, first  # Lightning gives each callback a method of the model
        free_finished_fits(matrix)
    refit(model, matrix, seed, callbacks=refit_callbacks, ckpt_path=start, **options)
    if resume is not None:
        Path(resume).unlink(missing_ok=True)
    return model


def select(model: Completer, data: DataModule, seed: int = 0, **options: Any) -> Selection:
    """The first phase alone: train on `data.train`, and report the best step on `data.val` with its predictions."""
    selection = Selection()
    model.held_out = 1 - len(data.train) / len(data.given)
    _train(model, data, seed, selection, options)
    return selection


def refit(model: Completer, matrix: PartialMatrix, seed: int = 0, **options: Any) -> Completer:
    """The second phase alone: train on all entries, up to the step in `model.selection` if there is one."""
    if getattr(model, "matrix", None) is not matrix:  # or it repeats the first phase
        model.held_out = 0.0
    _train(model, InMemory(matrix, validation=0), seed, StopAtSelection(), options)
    model.estimate(matrix.rows[:1000], matrix.cols[:1000])  # raises if the last step diverged
    return model.eval()


def _train(model: Completer, data: DataModule, seed: int, callback: Callback, options: dict[str, Any]) -> None:
    callbacks = [callback, *options.get("callbacks", [])]
    defaults = {
        "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
        "devices": 1,
        "logger": False,
        "enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks),
        "enable_progress_bar": any(isinstance(c, ProgressBar) for c in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    options = defaults | options | {"callbacks": callbacks, "strategy": copy.deepcopy(options.get("strategy", "auto"))}
    start = options.pop("ckpt_path", None)
    vars(model).pop("matrix", None)
    model.seed = int(seed)
    with quietly(), torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        Trainer(**options).fit(model, datamodule=data, ckpt_path=start, weights_only=True)
    model.trainer = None  # type: ignore[assignment]


def free_finished_fits(matrix: PartialMatrix) -> None:
    """A Trainer and its model refer to each other, so only a collection frees them. It takes 0.1 s."""
    if len(matrix) >= LARGE:
        gc.collect()


@contextmanager
def quietly() -> Iterator[None]:
    """Without Lightning's banners and hints, which are about choices that the caller did not make."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*(LeafSpec|Total length of|GPU available but not used).*")
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
