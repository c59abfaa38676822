"""Digests of everything that a result depends on, so that a stale one is never reused."""

import ast
import hashlib
import json
import sys
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any
from uuid import uuid4


def digest(*parts: Any) -> str:
    """Of settings, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def code_digest(classes: list[Any]) -> str:
    """Of the files that define the classes or functions, and of those that they import, apart from libraries.

    A class without a file, as in a notebook, gets a new digest every time.
    """
    own = {"mcdl"} | {cls.__module__.partition(".")[0] for cls in classes}
    waiting = [base.__module__ for cls in classes for base in getattr(cls, "__mro__", [cls])]
    seen: set[str] = set()
    digests: list[str] = []
    for name in waiting:
        if name in seen:
            continue
        seen.add(name)
        top = name.partition(".")[0]
        if top not in own and is_library(top):
            continue
        if path := _file(name):
            digests.extend(_versions(name, path))
            waiting.extend(_imports(path.read_bytes(), name if path.stem == "__init__" else name.rpartition(".")[0]))
    if any(_file(cls.__module__) is None for cls in classes):
        digests.append(uuid4().hex)
    return digest(sorted(digests))


def _versions(module: str, path: Path) -> set[str]:
    """The file's digest, and the one that it had before if it was edited but not loaded again."""
    now, spec = file_digest(path), getattr(sys.modules.get(module), "__spec__", None)
    return {now, vars(spec).setdefault("first_digest", now)} if spec else {now}


def is_library(package: str) -> bool:
    spec = None if package in sys.stdlib_module_names else _spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
    return spec is None or any("-packages" in place for place in places)


def _file(module: str) -> Path | None:
    origin = getattr(sys.modules.get(module), "__file__", None) or getattr(_spec(module), "origin", None)
    return Path(origin) if origin and origin.endswith(".py") else None


def _spec(module: str) -> ModuleSpec | None:
    """Where a module is. Unlike `find_spec`, this never imports its parent, which may be a script."""
    parent = module.rpartition(".")[0]
    try:
        if not parent or module in sys.modules:
            return find_spec(module)
        folders = getattr(_spec(parent), "submodule_search_locations", None)
        return PathFinder.find_spec(module, folders) if folders else None
    except (KeyError, ValueError):  # a folder that is not a package, or a script that is running
        return None


@cache
def _imports(source: bytes, package: str) -> list[str]:
    names: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names
