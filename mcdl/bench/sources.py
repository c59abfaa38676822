"""From what the user typed to a dataset or a model. Nothing here imports torch until data is opened."""

import inspect
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcdl import recipes
from mcdl.errors import InputError, require, require_choice
from mcdl.imports import import_class

if TYPE_CHECKING:
    from mcdl.data.base import DataModule

MOVIELENS = "ml-100k", "ml-1m", "ml-10m", "ml-25m", "ml-32m", "ml-latest-small"
MONTI = "ml-100k-monti", "flixster", "douban", "yahoo-music", "synthetic-netflix"
ONE_CLASS = "gowalla", "yelp2018"
TABLES = "yacht", "concrete", "housing", "energy", "power", "wine", "german", "abalone", "adult", "shoppers"
DATASETS: dict[str, dict[str, Any]] = {
    "synthetic": {"class_path": "mcdl.data.Synthetic", "init_args": {}},
    **{name: {"class_path": "mcdl.data.MovieLens", "init_args": {"name": name}} for name in MOVIELENS},
    **{name: {"class_path": "mcdl.data.Monti", "init_args": {"name": name}} for name in MONTI},
    "coat": {"class_path": "mcdl.data.Coat", "init_args": {}},
    "coat-disjoint": {"class_path": "mcdl.data.Coat", "init_args": {"disjoint": True}},
    **{name: {"class_path": "mcdl.data.Affinity", "init_args": {"name": name}} for name in ("davis", "kiba")},
    **{name: {"class_path": "mcdl.data.Traffic", "init_args": {"name": name}} for name in ("hangzhou", "birmingham")},
    **{name: {"class_path": "mcdl.data.Interactions", "init_args": {"name": name}} for name in ONE_CLASS},
    **{
        name + suffix: {"class_path": "mcdl.data.UCI", "init_args": {"name": name, "pattern": pattern}}
        for suffix, pattern in (("", "random"), ("-mar", "mar"), ("-mnar", "mnar"))
        for name in TABLES
    },
}
SPLITS = "per-user", "leave-last-out", "cold-rows", "cold-columns"
TASK_OPTIONS = "times", "by_time", "split", "implicit", "ranking", "relevant", "monitor"  # of bench and tune
# By whether the data is one-class.
BASELINES = {False: ["mean", "bias"], True: ["popular"]}
DEFAULT_MODELS = {
    False: ["mean", "bias", "dae", "srmgcnn", "bayes"],
    True: ["popular", "itemknn", "ials", "chebycf", "auto"],
}
CLASS_PATH = r"(\w+\.)+[A-Z_]\w*"


@dataclass(frozen=True)
class DatasetSpec:
    """A dataset, the way that it is split, and the task on it.

    Attributes:
        name: What tables call the dataset.
        config: Its DataModule, as `class_path` and `init_args`.
        folds: Cross-validate over all entries. Seed s tests on fold s mod `folds`, of shuffle s // `folds`.
        by_time: Test on the latest tenth of the entries.
        fraction: The part of the training entries to keep.
        times: Let models read the entries' times.
        split: One of `SPLITS`, in place of the standard split.
        implicit: Take the entries as one-class data. Values that are all equal are taken so anyway.
        ranking: The values of K at which to score lists. The NDCG at the first one is monitored.
        relevant: The lowest value that counts as a hit in a list, or with `implicit` as an entry at all.
        monitor: The metric that selects, tunes and orders tables, in place of the dataset's or the ranking's.
    """

    name: str
    config: dict[str, Any]
    folds: int | None = None
    by_time: bool = False
    fraction: float = 1.0
    times: bool = False
    split: str | None = None
    implicit: bool = False
    ranking: int | Sequence[int] | None = None
    relevant: float | None = None
    monitor: str | None = None

    def __post_init__(self) -> None:
        require(self.folds is None or self.folds >= 2, f"folds must be at least 2, got {self.folds}")
        require_choice("split", self.split or SPLITS[0], SPLITS)
        chosen = bool(self.folds) + self.by_time + bool(self.split)
        require(chosen <= 1, "choose one of folds, a split by time and another split, not both")
        require(all(k >= 1 for k in self.cutoffs), f"a ranking needs at least one column, got {self.ranking}")
        require(0 < self.fraction <= 1, f"a fraction must be above 0 and at most 1, got {self.fraction}")

    @classmethod
    def named(cls, given: "Dataset", **split: Any) -> "DatasetSpec":
        """From a benchmark's name, a file of entries, a YAML file with a `data` section, or a class path."""
        if isinstance(given, DatasetSpec):
            return replace(given, **split)
        text, path = str(given), Path(given)
        if text in DATASETS:
            return cls(text, DATASETS[text], **split)
        if path.suffix.lower() in (".yaml", ".yml"):
            sections = recipes.load(path)
            section = sections.get("data", sections)
            section = {"class_path": section} if isinstance(section, str) else section
            if not (isinstance(section, dict) and "class_path" in section):
                raise InputError(f"{path} needs data.class_path")
            config = {"class_path": section["class_path"], "init_args": section.get("init_args") or {}}
        elif path.is_file():
            config = {"class_path": "mcdl.data.EntriesFile", "init_args": {"path": text}}
        elif re.fullmatch(CLASS_PATH, text):
            return cls(text, {"class_path": text, "init_args": {}}, **split)
        else:
            choices = f"give an existing file, a class path, or one of: {', '.join(DATASETS)}"
            raise InputError(f"unknown dataset {text!r}; {choices}")
        return cls(_file_label(path, DATASETS), config, **split)

    @property
    def cutoffs(self) -> tuple[int, ...]:
        if self.ranking is None:
            return ()
        return tuple(map(int, self.ranking if isinstance(self.ranking, Iterable) else [self.ranking]))

    @property
    def scheme(self) -> str | None:
        """The kind of split, unless it is the standard one."""
        return f"{self.folds}fold" if self.folds else "time" if self.by_time else self.split

    @property
    def splits_by_times(self) -> bool:
        return self.scheme in ("time", "leave-last-out")

    @property
    def family(self) -> str:
        """The name with the kind of split. Only a standard split has the bare name, and so quoted figures."""
        implicit = "implicit" + ("" if self.relevant is None else f"{self.relevant:g}")
        return "@".join(
            filter(None, [self.name, implicit * (self.implicit and self.name not in ONE_CLASS), self.scheme])
        )

    @property
    def label(self) -> str:
        return self.family + ("" if self.fraction == 1 else f"@{self.fraction:g}")

    @property
    def files(self) -> dict[str, str]:
        """The settings that name a file."""
        texts = {key: value for key, value in self.config["init_args"].items() if isinstance(value, str)}
        return {key: text for key, text in texts.items() if key != "name" and Path(text).is_file()}

    @property
    def location(self) -> list[str]:
        """Where its files are, which tells an edited dataset from another one of the same name."""
        return sorted(str(Path(path).resolve()) for path in self.files.values())

    @property
    def is_shipped(self) -> bool:
        """Whether it is one of mcdl's benchmarks, whose nature is known without reading or downloading it."""
        return self.config["class_path"].startswith("mcdl.") and not self.files

    def data_class(self) -> "type[DataModule]":
        from mcdl.data.base import DataModule

        return import_class(self.config["class_path"], DataModule, "dataset")

    def settings(self, seed: int = 0, graphs: bool = True) -> dict[str, Any]:
        """Every setting of the DataModule for one seed, defaults included."""
        found: dict[str, Any] = {}
        for owner in reversed(self.data_class().__mro__):
            parameters = inspect.signature(owner.__init__).parameters.values()  # type: ignore[misc]
            found |= {one.name: one.default for one in parameters if one.default is not one.empty}
        return found | self._arguments(seed, graphs)

    def _arguments(self, seed: int, graphs: bool) -> dict[str, Any]:
        given, accepted = self.config["init_args"], inspect.signature(self.data_class()).parameters
        shared = {"seed": seed // (self.folds or 1), "graphs": graphs and given.get("graphs", True)}
        optional = {"times": self.times or self.splits_by_times}
        if self.implicit and self.relevant is None:  # so that a file may repeat a cell with other values
            optional["implicit"] = True
        return given | shared | {key: value for key, value in optional.items() if key in accepted}

    def open(self, seed: int = 0, graphs: bool = True) -> "DataModule":
        """The DataModule for one seed. Its entries have times only if `times` is set."""
        from mcdl.bench.splits import Resplit

        cls, arguments = self.data_class(), self._arguments(seed, graphs)
        accepted = inspect.signature(cls).parameters
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
        shared = {
            key: arguments[key] if takes_any or key in accepted else arguments.pop(key) for key in ("seed", "graphs")
        }
        try:
            data = cls(**arguments)
        except TypeError as error:
            raise InputError(f"cannot make the dataset {self.name}: {error}") from None
        vars(data).update(shared)  # for a constructor that does not pass them on
        changed, one_class = self.label != self.name or self.times, self.implicit or data.one_class
        if not self.is_shipped:
            one_class |= data.given.is_constant
            changed |= one_class != data.given.one_class or not (data.given.times is None and data.val.times is None)
        data = Resplit(data, self, seed) if changed else data
        self._set_task(data, one_class)
        return data

    def _set_task(self, data: "DataModule", one_class: bool) -> None:
        from mcdl.nn.metrics import RANKING_MONITOR
        from mcdl.nn.ranking import cutoff

        usual = RANKING_MONITOR if one_class and not cutoff(data.monitor) else data.monitor
        data.monitor = self.monitor or (f"ndcg@{self.cutoffs[0]}" if self.cutoffs else usual)
        data.one_class, data.cutoffs = one_class, (*self.cutoffs, *data.cutoffs, *[20] * one_class)
        data.relevant = data.relevant if self.relevant is None else self.relevant


Dataset = str | os.PathLike[str] | DatasetSpec


def dataset(name: Dataset, seed: int = 0, graphs: bool = True, **split: Any) -> "DataModule":
    """The DataModule that `run` uses. `split` holds the other attributes of a `DatasetSpec`."""
    return DatasetSpec.named(name, **split).open(seed, graphs)


def model_label(given: str) -> str:
    """What tables call a recipe's name, a YAML file or a class path. An unknown one is refused."""
    recipes.read(given)
    return _file_label(Path(given), recipes.names()) if given.lower().endswith((".yaml", ".yml")) else given


def seed_list(seeds: int | Iterable[int] | None, folds: int | None) -> list[int]:
    """From a count or the seeds themselves. By default one seed, or one per fold."""
    seeds = (folds or 1) if seeds is None else seeds
    seeds = list(dict.fromkeys(map(int, seeds)) if isinstance(seeds, Iterable) else range(seeds))
    require(seeds and min(seeds) >= 0, "give at least one seed, and none below 0")
    return seeds


def require_distinct(what: str, labels: list[str]) -> None:
    """Letter case aside, since the labels become names of files."""
    folded = [label.casefold() for label in labels]
    for label in labels:
        require(folded.count(label.casefold()) == 1, f"two {what} would be called {label!r}; rename one")


def _file_label(path: Path, reserved: Collection[str]) -> str:
    """A user's file never takes the name of something that ships with mcdl."""
    return path.name if path.stem in reserved else path.stem
