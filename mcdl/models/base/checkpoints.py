"""The checkpoint file: Lightning's dictionary plus an `mcdl` record, all tensors and primitives."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from mcdl import __version__
from mcdl.errors import InputError, McdlError, require
from mcdl.imports import class_path, defined_class
from mcdl.io.files import replacing
from mcdl.matrix import PartialMatrix
from mcdl.models.base import migration, settings

FORMAT = 2
PROGRESS = "step_count", "first_step", "selection"


def write(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the file whole or not at all."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a full disk behind its own error
            raise error.__context__ or error from None


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the file onto the CPU. No code in it runs."""
    require(Path(path).is_file(), f"{path}: no such checkpoint")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the archive's checksums
            stored = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
            require(stored and archive.testzip() is None, "bad checksum")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception:  # a damaged pickle can raise anything
        raise InputError(f"{path} is damaged, cut short, or not an mcdl checkpoint") from None
    _check_format(checkpoint, str(path))
    return checkpoint


def record(model: Any) -> dict[str, Any]:
    """The `mcdl` record of a model."""
    made = {"model": settings.as_built(model), "matrix": model.matrix.state(), "seed": model.seed}
    return {"format": FORMAT, "version": __version__, **made, **{name: getattr(model, name) for name in PROGRESS}}


def restore(model: Any, checkpoint: dict[str, Any]) -> None:
    """Build the model as the checkpoint's was built, ready for its `state_dict`."""
    saved, trainer = upgraded(checkpoint, type(model)), model._trainer
    matrix = PartialMatrix.from_state(saved["matrix"])
    same_data = model.is_built and matrix.equals(model.matrix)
    if trainer is not None and trainer.state.fn == "fit":
        require(same_data, "cannot resume: the checkpoint has other training data")
    # Lightning's Tuner restores a model whose optimiser exists already, so the parameters must stay.
    if not (same_data and model.seed == saved["seed"] and model._chosen.resolved == saved["model"]["resolved"]):
        model.forget_fit()
        _resolve_as(model, saved["model"])
        model.attach(matrix, saved["seed"], "cpu" if trainer is None else trainer.strategy.root_device)
    vars(model).update({name: saved[name] for name in PROGRESS})


def upgraded(checkpoint: dict[str, Any], cls: Any, allow_import: bool = False) -> dict[str, Any]:
    """The record of a checkpoint that holds a `cls`, after bringing the checkpoint to today's format in place."""
    _check_format(checkpoint, "the file")
    if checkpoint["mcdl"]["format"] == 1:
        migration.from_format_1(checkpoint, cls, allow_import)
    return checkpoint["mcdl"]


def load(path: str | os.PathLike[str], allow_import: bool = False) -> Any:
    """The model in a checkpoint, on the CPU, whether `save` or Lightning wrote it. No code in the file runs.

    Args:
        path: The file.
        allow_import: Import the module that the file names, for a model that is not part of mcdl. A class that is
            already imported is found without it.
    """
    return load_as(None, path, allow_import)


def load_as(cls: Any, path: Any, allow_import: bool = False, strict: bool = True, **changes: Any) -> Any:
    """`load`, as an instance of `cls` and with some settings changed. See `Completer.load_from_checkpoint`."""
    checkpoint = read(path)
    try:
        cls = _class_to_make(cls, checkpoint["mcdl"]["model"]["class_path"], allow_import, strict)
        config = upgraded(checkpoint, cls, allow_import)["model"]
        if config["class_path"] != class_path(cls):
            for part, known in ("init_args", cls.defaults()), ("resolved", settings.defaults(cls, accepted_only=False)):
                config[part] = {name: value for name, value in config[part].items() if name in known}
        model = settings.instantiate(config, allow_import, cls)
        model = model.clone(**changes) if changes else model
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"], strict)
        later = config.get("assigned_later", {})
        settings.assign(model, {name: later[name] for name in later.keys() & model._chosen.names - changes.keys()})
    except McdlError:
        raise
    except (KeyError, TypeError, AttributeError, IndexError, RuntimeError) as error:
        raise InputError(
            f"{path} does not fit the model {getattr(cls, '__name__', 'that it names')}: {error}"
        ) from None
    return model.eval()


def _class_to_make(wanted: Any, path: str, allow_import: bool, strict: bool) -> Any:
    if wanted is None or path.startswith("mcdl."):
        saved = settings.find_class(path, allow_import)
    else:  # a class that is not found has been renamed or moved
        saved = defined_class(path, torch.nn.Module) or wanted
    if wanted is None or issubclass(saved, wanted):
        return saved
    related = issubclass(wanted, saved) or class_path(wanted) == path or not strict
    require(related, f"the checkpoint holds a {saved.__name__}, not a {wanted.__name__}; open it with mcdl.load")
    return wanted


def _resolve_as(model: Any, config: dict[str, Any]) -> None:
    """Give a model, and those among its settings, the sizes that were saved."""
    if config["resolved"] is not None:
        settings.resolve(model, {name: v for name, v in config["resolved"].items() if name in model._chosen.names})
    for name, inner in settings.nested_models(model).items():
        for member, saved in zip(inner, settings.listed(config["init_args"].get(name)), strict=False):
            _resolve_as(member, saved)


def _check_format(checkpoint: Any, name: str) -> None:
    found = checkpoint.get("mcdl") if isinstance(checkpoint, dict) else None
    if not isinstance(found, dict) or not isinstance(found.get("format"), int):
        raise InputError(f"{name} is not an mcdl checkpoint")
    require(found["format"] <= FORMAT, f"{name} has format {found['format']}, newer than {FORMAT}: upgrade mcdl")
