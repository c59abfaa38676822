"""A fitted Imputer as tensors on the CPU and primitives, for a checkpoint or a pickle."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from mcdl.errors import require
from mcdl.imputer.encoding import Category, Encoding
from mcdl.imputer.profiles import Profiles
from mcdl.models.base import Completer, checkpoints, settings


def model_state(model: Completer) -> dict[str, Any]:
    """What `Completer.save` writes. It leaves out all that `build` makes, which may lie on a GPU."""
    contents = {"state_dict": {name: tensor.cpu() for name, tensor in model.state_dict().items()}}
    model.on_save_checkpoint(contents)
    return contents


def model_from(state: dict[str, Any], cls: Any) -> Completer:
    model = settings.instantiate(checkpoints.upgraded(state, cls, True)["model"], True, cls)
    model.on_load_checkpoint(state)
    model.load_state_dict(state["state_dict"])
    return model.eval()


def primitives(value: Any) -> Any:
    """With tensors in place of arrays."""
    if isinstance(value, Encoding):
        return primitives(asdict(value))
    if isinstance(value, dict):
        return {key: primitives(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(primitives, value))
    if isinstance(value, np.ndarray):
        return torch.tensor(value.copy())
    value = value.item() if isinstance(value, np.generic) else value
    plain = value is None or type(value) in (bool, int, float, str)
    require(plain, f"the name or level {value!r} is neither text nor a number, so pickle this Imputer instead")
    return value


def encoding_from(state: dict[str, Any]) -> Encoding:
    def revived(cls: Any, fields: dict[str, Any] | None, **parts: Any) -> Any:
        return fields and cls(**{name: v.numpy() if torch.is_tensor(v) else v for name, v in fields.items()} | parts)

    categories = [revived(Category, c, profiles=revived(Profiles, c["profiles"])) for c in state["categories"]]
    return revived(Encoding, state, categories=categories)
