"""Recipes: a model class, its settings and the Trainer's, in LightningCLI's YAML. Reading one needs no torch.

Beside `model` and `trainer`, a file may have `benchmarks`: for a dataset's name, the `init_args` that differ there.
With `extends`, the name of a recipe that ships with mcdl, it starts from that recipe and lists only what it changes.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from mcdl.errors import InputError, require, require_choice

FOLDER = Path(__file__).parent


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as LightningCLI does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def names() -> list[str]:
    """The recipes that ship with mcdl."""
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def load(path: Path) -> dict[str, Any]:
    """All the sections of a YAML file, with those of the recipe that it extends."""
    try:
        sections = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(sections, dict):
        return {}
    if "extends" not in sections:
        return sections
    require_choice("recipe to extend", parent := sections.pop("extends"), names())
    model = sections.get("model") or {}
    sections["model"] = model = {"class_path": model} if isinstance(model, str) else model
    require(isinstance(model, dict), f"in {path}, model must be a class path, or have class_path or init_args")
    inherited: dict[str, Any] = {"benchmarks": {}} | load(FOLDER / f"{parent}.yaml")
    for dataset, settings in inherited["benchmarks"].items():  # the file's own settings hold on every dataset
        inherited["benchmarks"][dataset] = {
            k: v for k, v in settings.items() if k not in (model.get("init_args") or {})
        }
    return _merged(inherited, sections)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {name: _merged(base.get(name), value) for name, value in changes.items()}


def read(name: str, dataset: str | None = None) -> dict[str, Any]:
    """The `model` and `trainer` sections for a recipe's name, a YAML file or a class path."""
    if name in names():
        path = FOLDER / f"{name}.yaml"
    elif name.lower().endswith((".yaml", ".yml")):
        path = Path(name)
    elif re.fullmatch(r"\w+(\.\w+)+", name):
        return {"model": {"class_path": name, "init_args": {}}, "trainer": {}}
    else:
        raise InputError(f"unknown model {name!r}; give a YAML file, a class path, or one of: {', '.join(names())}")
    recipe = load(path)
    model = recipe.get("model")
    model = {"class_path": model} if isinstance(model, str) else model or {}
    require(isinstance(model, dict) and "class_path" in model, f"the recipe {path} needs model.class_path")
    settings = (model.get("init_args") or {}) | (recipe.get("benchmarks") or {}).get(dataset, {})
    trainer = {name: value for name, value in (recipe.get("trainer") or {}).items() if value is not None}
    return {"model": {"class_path": model["class_path"], "init_args": settings}, "trainer": trainer}
