"""A layer as a setting, such as `activation=nn.PReLU()` or `activation=nn.GELU`, described in primitives."""

import inspect
import sys
from typing import Any

import torch
from torch import nn

from mcdl.errors import InputError, require
from mcdl.imports import class_path, defined_class, import_class

LAYER_LIBRARIES = "torch.nn.modules.", "torch_geometric.nn.conv.", "mcdl.nn."


def describe(setting: str, value: Any) -> dict[str, Any]:
    """A layer's class and its constructor's arguments, which are read from the attributes of their names.

    The layer is made again from these, and refused unless it comes out the same. The model saves its weights.
    """
    if isinstance(value, type) and issubclass(value, nn.Module):
        return {"layer": class_path(value)}
    try:
        with torch.random.fork_rng([]):
            if isinstance(value, nn.Module) and _outline(instantiate(found := _described(value))) == _outline(value):
                return found
    except (TypeError, ValueError, AttributeError):
        pass
    raise InputError(
        f"the setting {setting}={value!r} cannot be saved in a checkpoint. Use numbers, strings, lists, models, or "
        "layers that keep each argument in an attribute of its name; or give a name, and make the object in build"
    )


def instantiate(config: dict[str, Any], allow_import: bool | None = None) -> Any:
    """What `describe` gave. With `allow_import=False`, a file may name only standard layers and the user's own."""
    path = config["layer"]
    cls = defined_class(path, nn.Module)
    if allow_import or path.startswith(LAYER_LIBRARIES):
        cls = cls or import_class(path, nn.Module, "layer")
    elif allow_import is False and cls and "-packages" in str(getattr(sys.modules[cls.__module__], "__file__", "")):
        raise InputError(f"the model has the layer {path}, from another library: allow the import")
    require(cls, f"the model has the layer {path}, which is not part of torch: import it first, or allow the import")
    assert cls is not None
    if "init_args" not in config:
        return cls
    parts = [instantiate(part, allow_import) for part in config.get("parts", [])]
    given = config["init_args"].items()
    return cls(*parts, **{name: instantiate(v, allow_import) if isinstance(v, dict) else v for name, v in given})


def _described(layer: nn.Module) -> dict[str, Any]:
    if type(layer) is nn.Sequential:
        return {"layer": class_path(nn.Sequential), "init_args": {}, "parts": [_described(part) for part in layer]}
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        value = getattr(layer, name, parameter.default)
        if isinstance(parameter.default, bool) and not isinstance(value, bool):  # as `bias`, a tensor or None
            arguments[name] = value is not None
        elif isinstance(value, nn.Module):
            arguments[name] = _described(value)
        elif isinstance(value, bool | int | float | str | tuple | list):
            arguments[name] = value
    return {"layer": class_path(type(layer)), "init_args": arguments}


def _outline(layer: nn.Module) -> list[Any]:
    """All about a layer but the values of its weights."""
    outline: list[Any] = [{name: tensor.shape for name, tensor in layer.state_dict().items()}]
    for part in layer.modules():
        public = {name: value for name, value in vars(part).items() if name[0] != "_" and name != "training"}
        outline.append((type(part), repr(public)))
    return outline
