"""One run: a model on a dataset with a seed."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.rank_zero import rank_zero_only

from mcdl import __version__, recipes, training
from mcdl.bench import metrics, store
from mcdl.bench.digests import code_digest, digest, file_digest
from mcdl.bench.external import read_predictions
from mcdl.bench.sources import DatasetSpec
from mcdl.data.base import DataModule
from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer
from mcdl.models.base.settings import find_class, instantiate

PLACEMENT = "accelerator", "devices", "num_nodes", "strategy"
Progress = Callable[[str], None]


class History(Logger):
    """Keeps each logged metric as a list of [step, value]."""

    name = version = "history"

    def __init__(self, progress: Progress | None = None) -> None:
        super().__init__()
        self.curves: dict[str, list[list[float]]] = {}
        self.progress = progress

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The record holds them."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        step = (step or 0) + 1  # Lightning counts from 0
        for name in metrics.keys() - {"epoch"}:
            self.curves.setdefault(name, []).append([step, metrics[name]])
            if self.progress and name in ("val/rmse", "refit/loss"):
                self.progress(f"step {step}, {name} {metrics[name]:.4g}")


@dataclass(frozen=True)
class Protocol:
    """What all runs of one benchmark share. `run` describes the attributes."""

    folder: Path
    validation: bool = False
    graphs: bool = True
    ranking: int | None = None
    relevant: float | None = None
    checkpoints: bool = False
    trainer: dict[str, Any] = field(default_factory=dict)

    def parts(self, data: DataModule) -> tuple[PartialMatrix, PartialMatrix]:
        """The entries to learn from, and those to score."""
        train, scored = (data.train, data.val) if self.validation else (data.given, data.test)
        require(len(scored), f"there are no {'validation' if self.validation else 'test'} entries to score")
        return train, scored


@dataclass(frozen=True)
class RunSpec:
    """A run to do.

    Attributes:
        model: What tables call the model.
        recipe: Its `model` and `trainer` sections and the digest of its `code`; or a `file` of predictions.
        origin: A digest of the dataset that is the same for all seeds.
    """

    source: DatasetSpec
    origin: str
    model: str
    recipe: dict[str, Any]
    seed: int
    protocol: Protocol

    def __str__(self) -> str:
        return f"{self.source.label} {self.model} seed {self.seed}"

    @property
    def file(self) -> Path:
        return Path(self.recipe["file"].replace("{dataset}", self.source.label).replace("{seed}", str(self.seed)))

    @property
    def place(self) -> store.Record:
        """What tells this run from the others in a table, and its data from other data."""
        part, graphs = "validation" if self.protocol.validation else "test", self.protocol.graphs
        run = {"dataset": self.source.label, "model": self.model, "seed": self.seed, "part": part, "graphs": graphs}
        return run | {"source": self.origin, "files": self.source.location}

    def identity(self, checksum: str) -> store.Record:
        """What is known before the run. `key` covers all that the result depends on."""
        protocol, external = self.protocol, "file" in self.recipe
        trainer = {} if external else self.recipe["trainer"] | protocol.trainer
        recipe = digest(self.recipe, {key: value for key, value in trainer.items() if key not in PLACEMENT})
        record = self.place | {
            "family": self.source.family,
            "fraction": self.source.fraction,
            "checksum": checksum,
            "recipe": recipe,
            "trainer": trainer,
            "versions": versions(),
        }
        scoring = protocol.ranking, protocol.relevant, external and file_digest(self.file)
        return record | {"key": digest(record | {"files": None}, scoring)}  # a folder may move with its data

    def execute(
        self, data: DataModule, identity: store.Record, progress: Progress | None = None, **placement: Any
    ) -> store.Record:
        """Do the run, and save its record and predictions."""
        protocol = self.protocol
        train, scored = protocol.parts(data)
        found: store.Record
        if "file" in self.recipe:
            predictions = read_predictions(self.file, scored)
            found = {"seconds": None, "side_information": "unknown", "settings": self.recipe, "curves": {}}
        else:
            model, predictions, found = self._train(data, identity["trainer"] | placement, History(progress))
            if protocol.ranking:
                found |= metrics.ranking(model, scored, protocol.ranking, protocol.relevant)
            if protocol.checkpoints:
                model.save(store.checkpoint_path(protocol.folder, identity))
        record = identity | metrics.errors(predictions, scored, train) | found
        record["read"] = _summaries(data)
        if record["unseen"]:
            count = f"{record['unseen']:,} of {len(scored):,} {record['part']} entries"
            record["read"].append(f"{self.source.label}: {count} have a row or column label unseen in training")
        record["finished"] = datetime.now(UTC).isoformat()
        if not is_rank_zero():
            return record
        return store.save(protocol.folder, record, scored.to_frame().assign(prediction=predictions))

    def _train(
        self, data: DataModule, trainer: dict[str, Any], history: History
    ) -> tuple[Completer, np.ndarray, store.Record]:
        train, scored = self.protocol.parts(data)
        training.free_finished_fits(train)
        model = instantiate(self.recipe["model"])
        placed = trainer.get("accelerator", "cuda" if torch.cuda.is_available() else "cpu")
        logged: dict[str, Any] = {"logger": history} | trainer
        start = time.perf_counter()
        if self.protocol.validation:
            selection = training.select(model, data, self.seed, **logged)
            seconds, predictions, model.selection = (
                time.perf_counter() - start,
                selection.predictions,
                selection.summary(),
            )
            if (self.protocol.ranking or self.protocol.checkpoints) and model.step_count != selection.step:
                training.refit(model, train, self.seed, model.selection, **trainer)  # back to the best step
        else:
            training.fit(model, train, self.seed, **logged)
            seconds, predictions = time.perf_counter() - start, model.estimate(*scored.indices_in(model.matrix))
        found = {
            "seconds": seconds,
            "steps": model.selection.get("step", model.step_count),
            "device": placed,
            "threads": torch.get_num_threads(),
            "side_information": _side_information(model, train),
            "settings": all_settings(model),
            "curves": history.curves,
        }
        return model, predictions.cpu().numpy(), found


def all_settings(model: Completer) -> dict[str, Any]:
    """The model's class and settings, with the defaults of its base classes."""
    inherited = {name: getattr(model, name, default) for name, default in model.defaults().items()}
    plain = {name: value for name, value in inherited.items() if isinstance(value, bool | int | float | str | None)}
    return model.config | {"init_args": plain | model.settings}


def is_rank_zero() -> bool:
    return rank_zero_only(lambda: True, default=False)()


def checksum(train: PartialMatrix, scored: PartialMatrix) -> str:
    return digest([train.checksum(), scored.checksum()])


def versions() -> dict[str, str]:
    packages = "torch", "pytorch-lightning", "numpy", "scipy"
    return {"mcdl": __version__, "python": platform.python_version()} | {name: version(name) for name in packages}


def prepared(model: str | Completer, dataset: str) -> dict[str, Any]:
    """A recipe with the digest of its `code`, without its choice of devices. A wrong class or setting is refused."""
    recipe = recipes.read(model, dataset) if isinstance(model, str) else {"model": model.config, "trainer": {}}
    if isinstance(model, str) and model.lower().endswith((".yaml", ".yml")):
        for key in "optimizer", "lr_scheduler":
            require(not recipes.load(Path(model)).get(key), f"only mcdl fit builds {key}; take it out of the recipe")
    trainer = {key: value for key, value in recipe["trainer"].items() if value is not None and key not in PLACEMENT}
    for key, value in trainer.items():
        require("class_path" not in repr(value), f"only mcdl fit builds trainer.{key}; take it out of the recipe")
    config = instantiate(recipe["model"]).config  # here, members that the recipe only names are spelled out

    def classes(value: Any) -> list[type]:
        if isinstance(value, dict):
            own = [find_class(value["class_path"])] if "class_path" in value else []
            return own + classes(list(value.values()))
        return [cls for item in value for cls in classes(item)] if isinstance(value, list | tuple) else []

    return recipe | {"trainer": trainer, "code": digest(config, code_digest([*classes(config), training.Selection]))}


def origin(source: DatasetSpec) -> str:
    """A digest of a dataset's settings, of the files that they name, and of a user's code."""
    cls, settings = source.data_class(), source.config["init_args"]
    files = {key: file_digest(path) for key, path in source.files.items()}
    return digest(cls.__name__, settings | files, cls.__module__.startswith("mcdl.") or code_digest([cls]))


def _summaries(data: Any) -> list[str]:
    """What a user's files were read as, and how they were split. A DataModule may wrap a `source`."""
    return [*(_summaries(data.source) if hasattr(data, "source") else []), *getattr(data, "summaries", [])]


def _side_information(model: Completer, matrix: PartialMatrix) -> str:
    """What the matrix has and the model reads."""
    has = {"graphs": (matrix.row_graph, matrix.col_graph), "features": (matrix.row_features, matrix.col_features)}
    return "+".join(kind for kind in model.side_information if any(side is not None for side in has[kind])) or "none"
