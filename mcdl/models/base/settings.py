"""A model's constructor arguments, recorded as primitives so that the model can be made again."""

import copy
import inspect
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from mcdl.errors import InputError, require


class Configurable:
    """Records the arguments that an instance was made with. A subclass need do nothing."""

    _given: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        instance._given = dict(zip(names, args, strict=False)) | kwargs
        return instance

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every setting and its default, following `**kwargs` into the base classes."""
        found: dict[str, Any] = {}
        for owner in cls.__mro__:
            if "__init__" not in vars(owner) or not issubclass(owner, Configurable):
                continue
            parameters = list(inspect.signature(owner.__init__).parameters.values())[1:]
            found = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                break
        return found

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. Own defaults are included, so a later change of one alters no saved model."""
        own = inspect.signature(type(self).__init__).parameters.values()
        defaults = {p.name: p.default for p in own if p.default is not p.empty}
        return {name: _primitive(name, value) for name, value in (defaults | self._given).items()}

    @property
    def config(self) -> dict[str, Any]:
        """`class_path` and `init_args`, as in a recipe."""
        return {"class_path": class_path(type(self)), "init_args": self.settings}

    def clone(self, **changes: Any) -> Self:
        """A new, unfitted model with the same settings, apart from `changes`."""
        return type(self)(**copy.deepcopy(self._given | changes))


def class_path(cls: type) -> str:
    """Where a class is imported from. A model of mcdl's keeps its path when its file becomes a package."""
    module = cls.__module__.removesuffix(".model") if cls.__module__.startswith("mcdl.") else cls.__module__
    return f"{module}.{cls.__qualname__}"


def instantiate(config: dict[str, Any], allow_import: bool = True) -> Any:
    """The model that a `class_path` and `init_args` describe. Nested models are made too."""
    require(isinstance(config, dict) and "class_path" in config, "a model needs a class_path")
    cls = find_class(config["class_path"], allow_import)

    def revive(value: Any) -> Any:
        if isinstance(value, dict) and "class_path" in value:
            return instantiate(value, allow_import)
        return type(value)(map(revive, value)) if isinstance(value, list | tuple) else value

    settings = {name: revive(value) for name, value in (config.get("init_args") or {}).items()}
    if unknown := sorted(settings.keys() - cls.defaults().keys()):
        raise InputError(f"{cls.__name__} has no setting {unknown[0]!r}; it has: {', '.join(cls.defaults())}")
    return cls(**settings)


def find_class(path: str, allow_import: bool = True) -> type[Configurable]:
    """The model class at a dotted path. Without `allow_import`, only mcdl's models and classes already defined."""
    module, _, name = path.rpartition(".")
    ours = module in ("mcdl", "mcdl.blend", "mcdl.models") or module.startswith("mcdl.models.")
    if not (allow_import or ours):
        known, found = [Configurable], None
        for cls in known:
            known.extend(cls.__subclasses__())
            found = cls if f"{cls.__module__}.{cls.__qualname__}" == path else found
        if found is None:
            raise InputError(f"the model is a {path}, which is not part of mcdl: import it first, or allow the import")
        return found
    if not ours and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a console script does not see the user's own files otherwise
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the model {path}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Configurable)):
        raise InputError(f"{path} is not a Completer")
    return found


def _primitive(name: str, value: Any) -> Any:
    if isinstance(value, Configurable):
        return value.config
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_primitive(name, item) for item in value]
    if isinstance(value, dict):
        return {key: _primitive(name, item) for key, item in value.items()}
    require(value is None or type(value) in (bool, int, float, str), f"the setting {name}={value!r} cannot be saved")
    return value
