"""One run: a model on a dataset with a seed."""

import platform
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning.loggers import Logger
from torchmetrics import Metric

from mcdl import __version__, recipes, training
from mcdl.bench import metrics, side_information, store
from mcdl.bench.digests import code_digest, digest, file_digest, is_library
from mcdl.bench.external import read_lists, read_predictions
from mcdl.bench.sources import DatasetSpec
from mcdl.bench.splits import for_ranker
from mcdl.data.base import DataModule
from mcdl.errors import require
from mcdl.imports import import_class
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer
from mcdl.models.base.lists import score_lists, to_find, users_of
from mcdl.models.base.settings import describe, find_class, instantiate
from mcdl.nn.metrics import Metrics
from mcdl.nn.ranking import cutoff

PLACEMENT = "accelerator", "devices", "num_nodes", "strategy"
Progress = Callable[[str], None]


class History(Logger):
    """Keeps each logged metric as a list of [step, value]."""

    name = version = "history"

    def __init__(self, monitor: str, progress: Progress | None = None) -> None:
        super().__init__()
        self.curves: dict[str, list[list[float]]] = {}
        self.shown, self.progress = (f"val/{monitor}", "refit/loss"), progress

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The record holds them."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        step = (step or 0) + 1  # Lightning counts from 0
        for name in metrics.keys() - {"epoch"}:
            self.curves.setdefault(name, []).append([step, metrics[name]])
            if self.progress and name in self.shown:
                self.progress(f"step {step}, {name} {metrics[name]:.4g}")


@dataclass(frozen=True)
class Protocol:
    """What all runs of one benchmark share. `run` describes the attributes."""

    folder: Path
    validation: bool = False
    graphs: bool = True
    checkpoints: bool = False
    trainer: dict[str, Any] = field(default_factory=dict)

    def parts(self, data: DataModule) -> tuple[PartialMatrix, PartialMatrix]:
        """The entries to learn from, and those to score."""
        train, scored = (data.train, data.val) if self.validation else (data.final, data.test)
        require(len(scored), f"there are no {'validation' if self.validation else 'test'} entries to score")
        return train, scored


@dataclass(frozen=True)
class RunSpec:
    """A run to do.

    Attributes:
        model: What tables call the model.
        recipe: Its `model` and `trainer` sections and the digest of its `code`; or a `file` of predictions.
        origin: A digest of the dataset that is the same for all seeds.
        asked: The metrics that the benchmark's models monitor. Every run is scored by them, so that they compare.
        cutoffs: Likewise, the values of K of the ranking metrics that they monitor.
        grid: For a variant in a grid: the model's `name`, the variant's `label`, and its `changes`.
    """

    dataset: DatasetSpec
    origin: str
    model: str
    recipe: dict[str, Any]
    seed: int
    protocol: Protocol
    asked: dict[str, Metric] = field(default_factory=dict)
    cutoffs: tuple[int, ...] = ()
    grid: dict[str, Any] | None = None

    def __str__(self) -> str:
        return f"{self.dataset.label} {self.model} seed {self.seed}"

    @property
    def file(self) -> Path:
        return Path(self.recipe["file"].replace("{dataset}", self.dataset.label).replace("{seed}", str(self.seed)))

    @property
    def place(self) -> store.Record:
        """What tells this run from the others in a table, and its data from other data."""
        part, graphs = "validation" if self.protocol.validation else "test", self.protocol.graphs
        run = {"dataset": self.dataset.label, "model": self.model, "seed": self.seed, "part": part, "graphs": graphs}
        return run | {"times": self.dataset.times, "source": self.origin, "files": self.dataset.location}

    def identity(self, checksum: str) -> store.Record:
        """What is known before the run. `key` covers all that the result depends on."""
        protocol, external = self.protocol, "file" in self.recipe
        trainer = {} if external else self.recipe["trainer"] | protocol.trainer
        options = {key: value for key, value in trainer.items() if key not in PLACEMENT}
        recipe = digest(self.recipe, options, self.dataset.monitor or self.dataset.cutoffs[:1])
        record = self.place | {
            "family": self.dataset.family,
            "fraction": self.dataset.fraction,
            "checksum": checksum,
            "recipe": recipe,
            "trainer": trainer,
            "versions": versions(),
            "grid": self.grid,
        }
        scoring = self.dataset.cutoffs, self.cutoffs, external and file_digest(self.file)
        return record | {"key": digest(record | {"files": None}, scoring)}  # a folder may move with its data

    def execute(
        self, data: DataModule, identity: store.Record, save: bool, progress: Progress | None = None, **placement: Any
    ) -> store.Record:
        """Do the run, and `save` its record and predictions."""
        protocol, model, predictions, lists = self.protocol, None, None, None
        train, scored = protocol.parts(data)
        cutoffs = sorted({*data.cutoffs, *self.cutoffs, *self._metrics(data).cutoffs})  # refuses an unusable metric
        wanted = to_find(scored, train, data.relevant) if cutoffs else scored
        found: store.Record = {"seconds": None, "side_information": "unknown", "settings": self.recipe, "curves": {}}
        if "file" not in self.recipe:
            model, predictions, found = self._train(data, identity["trainer"] | placement, bool(cutoffs), progress)
            if cutoffs:
                start, lists = time.perf_counter(), model.recommend(users_of(wanted), cutoffs[-1])
                found["seconds"] += time.perf_counter() - start  # a filter does most of its work here
            if protocol.checkpoints:
                model.save(store.checkpoint_path(protocol.folder, identity))
        elif data.one_class:
            lists = read_lists(self.file, wanted, train, cutoffs[-1])
        else:
            predictions = read_predictions(self.file, scored)
        record = identity | metrics.breakdown(predictions, scored, train) | found
        record |= {
            "monitor": model and Metrics.of(model, data).monitor,
            "dataset_monitor": data.monitor and data.monitor.removeprefix("val/"),
            "data": self.dataset.settings(self.seed, protocol.graphs),
            "training_checksum": checksum(data.train, data.val),
            "read": _summaries(data),
            "finished": datetime.now(UTC).isoformat(),
        }
        if record["unseen"]:
            count = f"{record['unseen']:,} of {len(scored):,} {record['part']} entries"
            record["read"].append(f"{self.dataset.label}: {count} have a row or column label unseen in training")
        scores: store.Record = {"rmse": None, "mae": None, "metrics": {}}
        if predictions is not None:
            scores = metrics.scores(predictions, scored, self._metrics(data, model))
        if lists is not None:
            scores = _joined(scores, metrics.list_scores(score_lists(lists, wanted, cutoffs)))
        for name in scores["metrics"]:
            require(name not in record, f"a metric cannot be called {name!r}, as a column of results.csv is")
        kept = lists if predictions is None else scored.to_frame().assign(prediction=predictions)
        return store.save(protocol.folder, record | scores, kept) if save else record | scores

    def rescore(self, data: DataModule, record: store.Record) -> store.Record:
        """A finished run with the metrics that are asked for now, from its saved predictions."""
        path = store.paths(self.protocol.folder, record)[1]
        predictions = pd.read_csv(path, usecols=["prediction"], dtype=str).astype(float)["prediction"]
        scores = metrics.scores(predictions.to_numpy(), self.protocol.parts(data)[1], self._metrics(data))
        return store.save(self.protocol.folder, _joined(record, scores))

    def _metrics(self, data: DataModule, model: Completer | None = None) -> Metrics:
        """Under one name, all runs are scored alike: the dataset's metric wins."""
        own = model.configure_metrics() if model else {}
        named = dict(own.items()) | self.asked | dict(data.configure_metrics().items())
        return Metrics(named, data.monitor or "rmse", one_class=data.one_class)

    def _train(
        self, data: DataModule, trainer: dict[str, Any], ranks: bool, progress: Progress | None
    ) -> tuple[Completer, np.ndarray | None, store.Record]:
        """The model, and its predictions for the scored entries unless it only ranks."""
        model, data = matched(instantiate(self.recipe["model"]), data)
        train, scored = self.protocol.parts(data := side_information.watch(data))
        training.free_finished_fits(train)
        history = History(Metrics.of(model, data).monitor, progress)
        logged: dict[str, Any] = {"logger": history} | trainer
        start, predictions = time.perf_counter(), None
        if self.protocol.validation:
            selection = training.select(model, data, self.seed, **logged)
            seconds, predictions = time.perf_counter() - start, selection.predictions
            model.selection = selection.summary()
            if (ranks or self.protocol.checkpoints) and model.step_count != selection.step:
                training.refit(model, train, self.seed, model.selection, **trainer)  # back to the best step
        else:
            training.fit(model, data, self.seed, **logged)
            seconds, times = time.perf_counter() - start, scored.times if self.dataset.times else None
            if not model.one_class:
                predictions = model.estimate(*scored.indices_in(model.matrix), times)
        found = {
            "seconds": seconds,
            "steps": model.selection.get("step", model.step_count),
            "device": trainer.get("accelerator", training.default_accelerator()),
            "threads": torch.get_num_threads(),
            "side_information": side_information.read_by(model),
            "settings": model.config | {"init_args": model.settings},
            "curves": history.curves,
        }
        return model, None if predictions is None or model.one_class else predictions.cpu().numpy(), found


def _joined(first: store.Record, second: store.Record) -> store.Record:
    return first | second | {"metrics": first["metrics"] | second["metrics"]}


def matched(model: Completer, data: DataModule) -> tuple[Completer, DataModule]:
    """The model that is fitted on this data, and the data as it takes it. Under `--ranking`, a ranker meets values."""
    model = model.for_matrix(data.given)
    require(
        model.one_class or not data.one_class,
        f"{type(model).__name__} predicts values, but these entries are one-class or all equal; choose a model that "
        "ranks, such as auto, chebycf or ials, or make your own a subclass of mcdl.Ranker",
    )
    return model, for_ranker(data) if model.one_class and data.cutoffs and not data.one_class else data


def asked_metrics(methods: Iterable[dict[str, Any]]) -> tuple[dict[str, Metric], tuple[int, ...]]:
    """Of the models that name a `monitor`: their own metrics, and the values of K of those that are about lists."""
    models = [model for recipe in methods if (model := instantiate(recipe["model"])).monitor]
    own = {name: metric for model in reversed(models) for name, metric in model.configure_metrics().items()}
    return own, tuple(sorted({k for model in models if model.monitor not in own and (k := cutoff(model.monitor))}))


def checksum(train: PartialMatrix, scored: PartialMatrix) -> str:
    return digest([train.checksum(), scored.checksum()])


def versions() -> dict[str, str]:
    packages = "torch", "pytorch-lightning", "numpy", "scipy"
    return {"mcdl": __version__, "python": platform.python_version()} | {name: version(name) for name in packages}


def prepared(model: str | Completer, dataset: str, /, **changes: Any) -> dict[str, Any]:
    """A recipe with the digest of its `code`, without its choice of devices. A wrong class or setting is refused."""
    given = None if isinstance(model, str) else {"model": describe(model.clone(**changes)), "trainer": {}}
    recipe: dict[str, Any] = given or recipes.read(str(model), dataset)
    recipe["model"]["init_args"] |= {} if given else changes
    if isinstance(model, str) and model.lower().endswith((".yaml", ".yml")):
        for key in "optimizer", "lr_scheduler":
            require(not recipes.load(Path(model)).get(key), f"only mcdl fit builds {key}; take it out of the recipe")
    trainer = {key: value for key, value in recipe["trainer"].items() if value is not None and key not in PLACEMENT}
    for key, value in trainer.items():
        require("class_path" not in repr(value), f"only mcdl fit builds trainer.{key}; take it out of the recipe")
    config = describe(instantiate(recipe["model"]))  # here, members that the recipe only names are spelled out
    return recipe | {"trainer": trainer, "code": digest(config, code_digest([*_classes(config), training.fit]))}


def _classes(value: Any) -> list[type]:
    """The models, and the user's own layers, that a description names."""
    if not isinstance(value, dict):
        return [cls for item in value for cls in _classes(item)] if isinstance(value, list | tuple) else []
    found = [find_class(value["class_path"])] if "class_path" in value else []
    if "layer" in value and not is_library(value["layer"].partition(".")[0]):
        found.append(import_class(value["layer"], torch.nn.Module, "layer"))
    return found + _classes(list(value.values()))


def origin(source: DatasetSpec) -> str:
    """A digest of a dataset's settings, of the files that they name, of a user's code, and of what is relevant."""
    cls, settings = source.data_class(), source.config["init_args"]
    files = {key: file_digest(path) for key, path in source.files.items()}
    settings = settings | ({} if source.relevant is None else {"relevant": float(source.relevant)})
    return digest(cls.__name__, settings | files, cls.__module__.startswith("mcdl.") or code_digest([cls]))


def _summaries(data: Any) -> list[str]:
    """What a user's files were read as, and how they were split. A DataModule may wrap a `source`."""
    return [*(_summaries(data.source) if hasattr(data, "source") else []), *getattr(data, "summaries", [])]
