"""Class paths, such as `my_model.Factorization`: from a class to its path, and back."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from mcdl.errors import InputError, require

T = TypeVar("T")


def class_path(cls: type) -> str:
    """Where a class is imported from. One of mcdl's models keeps its path when its file becomes a package."""
    module = cls.__module__.removesuffix(".model") if cls.__module__.startswith("mcdl.") else cls.__module__
    return f"{module}.{cls.__qualname__}"


def import_class(path: str, base: type[T], what: str) -> type[T]:
    """The subclass of `base` at a class path. `what` is its name in messages, such as "model"."""
    module, _, name = path.rpartition(".")
    if not module.startswith("mcdl."):
        see_own_files()
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the {what} {path}: {error}") from None
    require(isinstance(found, type) and issubclass(found, base), f"{path} is not a {base.__name__}")
    return found


def defined_class(path: str, base: type[T]) -> type[T] | None:
    """The subclass of `base` with this class path among those already defined, so that nothing is imported."""
    known = [base]
    for cls in known:
        known.extend(cls.__subclasses__())
    return next((cls for cls in reversed(known) if class_path(cls) == path), None)


def see_own_files() -> None:
    """Let class paths name files in the working folder, which a console script does not see otherwise."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
