"""A model's settings (its hyperparameters), described in primitives so that the model can be made again.

A setting is an argument of the model's constructor, or of a base class's. Its value is given by the caller, assigned
to the attribute of its name later, inherited from a default, or resolved from the data by `defaults_for`.
"""

import copy
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from mcdl.errors import InputError, require
from mcdl.imports import class_path, defined_class, import_class
from mcdl.models.base import layer_settings

Config = dict[str, Any]


@dataclass
class Chosen:
    """The `names` of a model's settings, and the values that do not come from a default."""

    names: frozenset[str]
    given: dict[str, Any]
    assigned: dict[str, Any] = field(default_factory=dict)
    resolved: dict[str, Any] = field(default_factory=dict)
    is_resolved: bool = False
    at_build: Config = field(default_factory=dict)  # `describe`, just before the model was built

    @classmethod
    def from_call(cls, model_class: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Chosen":
        positional = list(inspect.signature(model_class.__init__).parameters)[1:]
        given = {name: untrained(value) for name, value in (dict(zip(positional, args, strict=False)) | kwargs).items()}
        return cls(frozenset(defaults(model_class, accepted_only=False)), given)


def untrained(value: Any) -> Any:
    """A copy of a setting that training will not change. A model is kept, since it is fitted afresh anyway."""
    if isinstance(value, list | tuple):
        return type(value)(map(untrained, value))
    return copy.deepcopy(value) if isinstance(value, nn.Module) and not is_model(value) else value


def is_model(value: Any) -> bool:
    return isinstance(getattr(value, "_chosen", None), Chosen)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def nested_models(model: Any) -> dict[str, list[Any]]:
    """The settings that hold a model, or a list of models."""
    found = {name: listed(value) for name, value in (model._chosen.given | model._chosen.assigned).items()}
    return {name: values for name, values in found.items() if values and all(map(is_model, values))}


def signatures(cls: type) -> Iterator[tuple[dict[str, Any], bool]]:
    """For each constructor from the class's own to Completer's: its defaults, and whether it takes `**kwargs`."""
    for owner in cls.__mro__:
        if "__init__" in vars(owner) and hasattr(owner, "defaults_for"):
            parameters = list(inspect.signature(vars(owner)["__init__"]).parameters.values())[1:]
            named = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            yield named, any(p.kind == p.VAR_KEYWORD for p in parameters)


def defaults(cls: type, accepted_only: bool = True) -> dict[str, Any]:
    """Each setting's default: of those that the constructor accepts, or of all."""
    found: dict[str, Any] = {}
    for named, passes_on in signatures(cls):
        found = named | found
        if accepted_only and not passes_on:
            break
    return found


def arguments(model: Any) -> dict[str, Any]:
    """What the constructor was called with, its own defaults included."""
    own = next(signatures(type(model)))[0]
    return {name: value for name, value in own.items() if value is not inspect.Parameter.empty} | model._chosen.given


def inherited(model: Any) -> dict[str, Any]:
    """The base classes' other settings, as the attributes of their names hold them."""
    found, skipped = {}, arguments(model) | model._chosen.resolved
    for name, default in defaults(type(model), accepted_only=False).items():
        plain = [value for value in (inspect.getattr_static(model, name, default), default) if _is_plain(value)]
        if plain and name not in skipped:
            found[name] = plain[0]
    return found


def in_effect(model: Any) -> dict[str, Any]:
    """Every setting that the constructor accepts, or that was assigned or resolved."""
    accepted = {name: value for name, value in inherited(model).items() if name in model.defaults()}
    found = accepted | arguments(model) | model._chosen.assigned
    filled = {name: value for name in found if found[name] is None and _is_plain(value := vars(model).get(name))}
    return _primitives(found | filled | model._chosen.resolved, recipe)


def recipe(model: Any) -> Config:
    """`class_path` and `init_args`, as a recipe would have them."""
    assigned = {name: value for name, value in model._chosen.assigned.items() if name in model.defaults()}
    return {"class_path": class_path(type(model)), "init_args": _primitives(arguments(model) | assigned, recipe)}


def describe(model: Any) -> Config:
    """All that `instantiate` needs to make the same model, whatever the defaults are by then."""
    return {
        "class_path": class_path(type(model)),
        "init_args": _primitives(arguments(model), describe),
        "attributes": _primitives(inherited(model) | model._chosen.assigned, describe),
        "resolved": _primitives(model._chosen.resolved, describe) if model._chosen.is_resolved else None,
    }


def as_built(model: Any) -> Config:
    """`describe` for a built model. What was assigned since stands apart, since `build` did not see it."""
    now, before = describe(model), model._chosen.at_build
    later = {name: now["attributes"][name] for name in model._chosen.assigned}
    later = {name: value for name, value in later.items() if (name, value) not in before["attributes"].items()}
    return before | {"init_args": now["init_args"], "assigned_later": later}


def check(model: Any) -> None:
    """Put the assigned values through the constructor's checks."""
    if assigned := {name: value for name, value in model._chosen.assigned.items() if name in model.defaults()}:
        with suppress(TypeError), torch.random.fork_rng([]):  # a constructor may fix a setting of its base class
            model.clone(**assigned)


def is_own_assignment(model: Any, frame: Any) -> bool:
    """Whether the frame that assigns is one of the model's methods, or runs within its constructor or `build`."""
    if frame.f_locals.get("self") is model:
        return True
    while frame and not (frame.f_code.co_name in ("__init__", "attach") and _first_argument(frame) is model):
        frame = frame.f_back
    return frame is not None


def _first_argument(frame: Any) -> Any:
    return frame.f_locals.get(next(iter(frame.f_code.co_varnames), None))


def instantiate(config: Config, allow_import: bool = True, cls: Any = None) -> Any:
    """The model that a recipe's `model` section, or `describe`, gives. `cls` takes the place of its class."""
    require(isinstance(config, dict) and "class_path" in config, "a model needs a class_path")
    cls = cls or find_class(config["class_path"], allow_import)

    def revive(value: Any) -> Any:
        if isinstance(value, dict) and "class_path" in value:
            return instantiate(value, allow_import)
        if isinstance(value, dict) and "layer" in value:
            return layer_settings.instantiate(value, allow_import)
        return type(value)(map(revive, value)) if isinstance(value, list | tuple) else value

    given, accepted = {name: revive(v) for name, v in (config.get("init_args") or {}).items()}, cls.defaults()
    if unknown := sorted(given.keys() - accepted.keys()):
        raise InputError(f"{cls.__name__} has no setting {unknown[0]!r}; it has: {', '.join(accepted)}")
    model = cls(**given)
    today = _primitives(inherited(model) | arguments(model), describe)
    changed = {name: revive(v) for name, v in config.get("attributes", {}).items() if today.get(name, v) != v}
    if changed:
        with suppress(TypeError):  # a constructor may fix a setting of its base class
            model = cls(**given | {name: value for name, value in changed.items() if name in accepted})
        assign(model, {name: value for name, value in changed.items() if hasattr(model, name)})
    if config.get("resolved") is not None:
        resolve(model, config["resolved"])
    return model


def assign(model: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(model, name, untrained(value))


def resolve(model: Any, values: dict[str, Any]) -> None:
    """Give values to the settings that are still None."""
    model._chosen.is_resolved = True
    for name, value in values.items():
        require(name in model._chosen.names, f"{type(model).__name__} has no setting {name!r}")
        if getattr(model, name) is None:
            model._chosen.resolved[name] = vars(model)[name] = value


def reset(model: Any) -> None:
    """Set the resolved settings back to None."""
    vars(model).update(dict.fromkeys(model._chosen.resolved))
    model._chosen.resolved, model._chosen.is_resolved = {}, False
    for inner in chain.from_iterable(nested_models(model).values()):
        if not inner.is_built:  # a fitted one is the user's
            reset(inner)


def find_class(path: str, allow_import: bool = True) -> Any:
    """The model class at a class path. Without `allow_import`, only mcdl's models and classes already defined."""
    from mcdl.models.base.completer import Completer

    if allow_import or re.fullmatch(r"mcdl\.((models[\w.]*|blend|refine[\w.]*|auto)\.)?[A-Z]\w*", path):
        return import_class(path, Completer, "model")
    found = defined_class(path, Completer)
    require(found, f"the model is a {path}, which is not part of mcdl: import it first, or allow the import")
    return found


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _primitives(settings: dict[str, Any], of_model: Callable[[Any], Config]) -> dict[str, Any]:
    def primitive(name: str, value: Any) -> Any:
        if is_model(value):
            return of_model(value)
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, list | tuple):
            return [primitive(name, item) for item in value]
        if isinstance(value, dict):
            return {key: primitive(name, item) for key, item in value.items()}
        return value if _is_plain(value) else layer_settings.describe(name, value)

    return {name: primitive(name, value) for name, value in settings.items()}
