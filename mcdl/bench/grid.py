"""A grid of settings: each model becomes one variant for each combination of those that it has."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from mcdl import recipes
from mcdl.errors import require
from mcdl.models.base import Completer
from mcdl.models.base.settings import find_class

Grid = Mapping[str, Sequence[Any]]


class Variant(NamedTuple):
    """The model that is called `name`, with `changes` to its settings."""

    name: str
    model: str | Completer
    changes: dict[str, Any]

    @property
    def label(self) -> str:
        changes = ", ".join(f"{setting}={value}" for setting, value in self.changes.items())
        return f"{self.name} ({changes})" if changes else self.name


def variants(models: Sequence[tuple[str, str | Completer]], grid: Grid) -> list[Variant]:
    """A model that has none of the grid's settings stays as it is. A setting that no model has is refused."""
    found = []
    for name, model in models:
        cls = grid and (find_class(recipes.read(model)["model"]["class_path"]) if isinstance(model, str) else model)
        own = {setting: values for setting, values in grid.items() if setting in cls.defaults()}  # type: ignore[union-attr]
        found += [Variant(name, model, dict(zip(own, values, strict=True))) for values in product(*own.values())]
    for setting, values in grid.items():
        require(len(values) and not isinstance(values, str), f"the grid needs a list of values for {setting!r}")
        require(any(setting in variant.changes for variant in found), f"none of the models has a setting {setting!r}")
    return found
