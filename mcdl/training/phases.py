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
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.utilities.compile import from_compiled
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from mcdl import recipes
from mcdl.data.base import DataModule, InMemory
from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Stats, checkpoints, settings, shrinkage
from mcdl.training.callbacks import SaveProgress, Selection, StopAtSelection
from mcdl.training.cluster import ClusterSafeTrainer

MIN_VALIDATION_ENTRIES = 20
LARGE = 300_000  # entries


def fit(
    model: str | Completer,
    matrix: PartialMatrix | DataModule,
    seed: int = 0,
    validation: float | PartialMatrix | None = None,
    resume: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Completer:
    """Fit a model on every entry of a matrix, and return it.

    A first fit holds out validation entries, and chooses the number of steps by early stopping on the monitored
    metric. A second one trains on all entries, and stops at that step.

    Args:
        model: A recipe's name, a YAML file, a class path, or a model, which is fitted afresh in place.
        matrix: The observed entries; or a DataModule, which also gives the validation entries and the metrics.
        seed: Decides the validation entries of a matrix, the starting weights and all noise.
        validation: The fraction to hold out, or validation entries that are apart from `matrix`; the second fit uses
            those too. 0 means one fit, with no selection. By default a tenth, or none for a model that needs none.
            A fraction that comes to under 20 entries skips selection.
        resume: A file in which progress is saved twice a minute. If it exists, the fit goes on from it, to the result
            of an unbroken run. It is removed at the end.
        **options: For Lightning's Trainer. `max_steps` caps each phase. A callback that monitors a validation metric
            runs in the first phase only, and any other `ModelCheckpoint` in the second only.
    """
    if isinstance(model, str):
        recipe = recipes.read(model)
        model, options = settings.instantiate(recipe["model"]), recipe["trainer"] | options
    if hasattr(model, "_orig_mod"):  # from torch.compile
        model = from_compiled(model)  # type: ignore[arg-type, assignment]
    if not isinstance(model, Completer):
        raise TypeError(f"fit needs a recipe's name or a Completer, got {model!r}")
    if isinstance(matrix, PartialMatrix | DataModule):
        model = model.for_matrix(matrix if isinstance(matrix, PartialMatrix) else matrix.given)
    data, selecting = _data(model, matrix, validation, seed)
    whole = data.final
    callbacks = options.pop("callbacks", None) or []
    callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
    refit_callbacks = [c for c in callbacks if not str(getattr(c, "monitor", "")).startswith("val")]

    selection, start = dict[str, Any](), None
    if resume is not None:
        refit_callbacks.append(SaveProgress(Path(resume)))
        if Path(resume).exists():
            start, selecting = resume, _entries_in(resume, model, seed) < len(whole) and selecting
    if selecting:
        first = [c for c in callbacks if c not in refit_callbacks]
        first += [copy.deepcopy(c) for c in refit_callbacks if not isinstance(c, Checkpoint)]
        found = select(model.clone(), data, seed, callbacks=first, ckpt_path=start, **options)
        selection, start = found.summary(), None
        if selection and _shrinks(model, whole):
            selection["shrinkage"] = shrinkage.choose(found.predictions, data.train, data.val)
        del data, first, found  # Lightning gives each callback a method of the model
        free_finished_fits(whole)
    refit(model, whole, seed, selection, callbacks=refit_callbacks, ckpt_path=start, **options)
    if resume is not None:
        Path(resume).unlink(missing_ok=True)
    return model


def _data(model: Completer, given: Any, validation: Any, seed: int) -> tuple[DataModule, bool]:
    """The DataModule of the first phase, and whether there is one."""
    if isinstance(given, DataModule):
        require(validation in (None, 0), "a DataModule has its own validation entries, so leave validation out")
        wanted = model.needs_validation or (model.uses_own_validation and given._has_own_val)
        if validation == 0 or not (wanted or _shrinks(model, given.final)):
            return given, False
        return given, len(given.val) >= (1 if given._has_own_val else MIN_VALIDATION_ENTRIES)
    require(isinstance(given, PartialMatrix), "fit needs a PartialMatrix; make one with PartialMatrix.from_entries")
    if validation is None:
        validation = 0.1 * (model.needs_validation or _shrinks(model, given))
    data = InMemory(given, validation=validation, seed=seed)
    return data, isinstance(validation, PartialMatrix) or len(data.val) >= MIN_VALIDATION_ENTRIES


def _shrinks(model: Completer, matrix: PartialMatrix) -> bool:
    if model.shrink_to_offsets is None or "shrink_to_offsets" in model._chosen.resolved:
        return bool(model.clone().defaults_for(Stats(matrix, matrix)).get("shrink_to_offsets"))
    return model.shrink_to_offsets


def _entries_in(progress: str | os.PathLike[str], model: Completer, seed: int) -> int:
    """How many entries an interrupted fit was training on. Another fit's file is refused."""
    checkpoint = checkpoints.read(progress)
    ours = checkpoint.get("is_progress") or (checkpoint["mcdl"]["format"] == 1 and "optimizer_states" in checkpoint)
    require(ours, f"cannot resume from {progress}: it is a saved model, not a fit's progress. Open it with mcdl.load")
    same = (
        checkpoint["mcdl"]["model"]["class_path"] == model.config["class_path"] and checkpoint["mcdl"]["seed"] == seed
    )
    if same:
        saved = settings.instantiate(checkpoints.upgraded(checkpoint, type(model))["model"], False, type(model))
        same = all(saved.config["init_args"].get(name) == value for name, value in model.config["init_args"].items())
    require(same, f"cannot resume from {progress}: it has another model, other settings or another seed")
    return len(checkpoint["mcdl"]["matrix"]["values"])


def select(model: Completer, data: DataModule, seed: int = 0, **options: Any) -> Selection:
    """The first phase alone: train on `data.train`, and report the best step on `data.val` with its predictions."""
    selection = Selection()
    _train(model, data, seed, selection, options)
    return selection


def refit(
    model: Completer, matrix: PartialMatrix, seed: int = 0, selection: dict[str, Any] | None = None, **options: Any
) -> Completer:
    """The second phase alone: train on all entries, up to the step of a first phase's `Selection.summary()`."""
    again = model.is_built and model.matrix is matrix  # going back to a first phase's best step keeps its sizes
    sizes = dict(model._chosen.resolved) if again and selection else None
    _train(model, InMemory(matrix, validation=0), seed, StopAtSelection(), options, selection, sizes)
    model.estimate(matrix.rows[:1000], matrix.cols[:1000])  # raises if the last step diverged
    return model.eval()


def default_accelerator() -> str:
    """CUDA if there is a GPU, or else the CPU. Lightning's "auto" would pick Apple's MPS, which lacks float64."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def _train(
    model: Completer,
    data: DataModule,
    seed: int,
    callback: Callback,
    options: dict[str, Any],
    selection: dict[str, Any] | None = None,
    sizes: dict[str, Any] | None = None,
) -> None:
    callbacks = [callback, *options.get("callbacks", [])]
    defaults: dict[str, Any] = {
        "accelerator": default_accelerator(),
        "devices": 1,
        "logger": False,
        "enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks),
        "enable_progress_bar": any(isinstance(c, ProgressBar) for c in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    options = defaults | options | {"callbacks": callbacks, "strategy": copy.deepcopy(options.get("strategy", "auto"))}
    start = options.pop("ckpt_path", None)
    model.forget_fit(int(seed))
    if sizes is not None:
        settings.resolve(model, sizes)
    model.seed, model.selection = int(seed), selection or {}
    with quietly(), torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        ClusterSafeTrainer(**options).fit(model, datamodule=data, ckpt_path=start, weights_only=True)
    model.trainer = data.trainer = None  # type: ignore[assignment]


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
