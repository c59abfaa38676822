"""The LightningCLI behind `mcdl fit`, `validate` and `test`."""

import re
import time
import warnings
from argparse import ArgumentError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ProgressBar, TQDMProgressBar
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mcdl.bench import execution
from mcdl.bench.sources import DATASETS, DatasetSpec
from mcdl.bench.splits import Resplit
from mcdl.cli.optimizers import ChosenOptimizer, require_resumable
from mcdl.data.base import DataModule
from mcdl.errors import InputError, require
from mcdl.imports import see_own_files
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, load
from mcdl.nn.metrics import Metrics
from mcdl.training import cluster, default_accelerator, quietly


def run(command: str, arguments: Callable[[str | None], list[str]], names: dict[str, str], options: Namespace) -> None:
    """Run one command. `arguments` gives LightningCLI's, for a dataset's name; `options` are the others."""
    see_own_files()
    with quietly(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        CLI(command, arguments, names, options)


class CLI(LightningCLI):
    """LightningCLI for any Completer and DataModule. A checkpoint never decides what is imported."""

    def __init__(
        self, command: str, arguments: Callable[[str | None], list[str]], names: dict[str, str], options: Namespace
    ) -> None:
        self.command, self.arguments, self.names, self.options = command, arguments, names, options
        super().__init__(
            trainer_class=cluster.ClusterSafeTrainer,
            trainer_defaults={"accelerator": default_accelerator(), "devices": 1},
            seed_everything_default=0,
            parser_kwargs={"prog": "mcdl", "exit_on_error": False, command: {"exit_on_error": False}},
            load_from_checkpoint_support=False,
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {self.command: LightningCLI.subcommands()[self.command] | {"weights_only"}}

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})
        parser.add_lightning_class_args(Completer, "model", subclass_mode=True, required=False)
        parser.add_lightning_class_args(DataModule, "data", subclass_mode=True, required=False)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Twice, since a recipe's settings depend on the dataset, and later options override them."""
        try:
            first = [arg for arg in self.arguments(None) if not arg.startswith("--print_config")]
            if data := parser.parse_args([self.command, *first])[self.command].get("data"):
                self.names["dataset"] = _dataset_name(data, self.names.get("dataset"))
            self.config = parser.parse_args([self.command, *self.arguments(self.names.get("dataset"))])
        except ArgumentError as error:
            raise InputError(_brief(error)) from None
        self.given = self.config[self.command]
        require(data, "name a dataset with --data, or in the config's data section")
        if self.command == "fit":
            require(self.given.get("model") or self.given.ckpt_path, "name a recipe with --config")
        else:
            require(self.given.ckpt_path, "name the checkpoint to score with --ckpt_path")

    def _parse_ckpt_path(self) -> None:
        """Lightning would import and instantiate the classes that the checkpoint's `hyper_parameters` name."""

    def _add_configure_optimizers_method_to_model(self, subcommand: str | None) -> None:
        """Lightning would make the optimiser now, before the model has parameters. `fit` puts it off."""

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ArgumentError, MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(_brief(error)) from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """By default a fit keeps its metrics as CSV, its last checkpoint and its best one; scoring writes nothing."""
        settings = self._get(self.config_init, "trainer")
        fitting, callbacks = self.command == "fit", settings["callbacks"] or []
        callbacks = list(callbacks) if isinstance(callbacks, list) else [callbacks]
        logger = settings["logger"]
        if logger is None:
            logger = fitting and CSVLogger(settings["default_root_dir"] or ".")
        if not (fitting and logger):
            self.save_config_callback = None  # it would write config.yaml in the working folder
        if self.options.implicit:
            source = DatasetSpec(self.names["dataset"], {}, implicit=True)
            self.datamodule = Resplit(self.datamodule, source, self.datamodule.seed)  # type: ignore[has-type]
            self.names["dataset"] = source.label
        if fitting and self.model is None:  # type: ignore[has-type]  # it resumes
            self.model = load(self.given.ckpt_path, self.options.allow_import).clone()
        elif fitting and self.model.overrides("for_matrix") and self._may_be_one_class():
            self.model = self.model.for_matrix(self.datamodule.given)
        wanted = fitting and settings["enable_checkpointing"] is not False
        if wanted and not any(isinstance(callback, Checkpoint) for callback in callbacks):
            if self.datamodule.validation or len(self.datamodule.val):
                metrics = Metrics.of(self.model, self.datamodule)
                mode = "max" if metrics.higher_is_better else "min"
                callbacks.append(ModelCheckpoint(filename="best", monitor=f"val/{metrics.monitor}", mode=mode))
            callbacks.append(ModelCheckpoint(filename="last"))
        if settings["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(_Bar())
        return super().instantiate_trainer(logger=logger, callbacks=callbacks, **kwargs)

    def _may_be_one_class(self) -> bool:
        """Known without reading a benchmark, which under DDP only one rank should download."""
        return self.datamodule.one_class or self.names["dataset"] not in DATASETS

    def fit(self, model: Completer, datamodule: DataModule, ckpt_path: str | None) -> None:
        chosen = {key: self.given[key].as_dict() for key in ("optimizer", "lr_scheduler") if self.given.get(key)}
        if ckpt_path:
            require_resumable(ckpt_path, chosen)
            saved = load(ckpt_path, self.options.allow_import)
            require(type(model) is type(saved), f"cannot resume: {ckpt_path} holds a {type(saved).__name__}")
        if chosen:
            self.trainer.callbacks.append(ChosenOptimizer(model, chosen))  # type: ignore[attr-defined]
        tracked, start = self._track(model, datamodule), time.perf_counter()
        try:
            self.trainer.fit(model, datamodule=datamodule, ckpt_path=ckpt_path, weights_only=True)
        except RuntimeError as error:
            if "loading state_dict" not in str(error):
                raise
            raise InputError(f"cannot resume: {ckpt_path} does not fit these settings: {error}") from None
        kept = [getattr(callback, "best_model_path", "") for callback in self.trainer.checkpoint_callbacks]
        kept = [path for path in kept if path]
        if self.trainer.is_global_zero:
            print("".join(f"Wrote {path}\n" for path in kept), end="")
        if tracked:
            from mcdl.bench.tracking import upload_checkpoint

            summary = {"seconds": time.perf_counter() - start, "steps": model.step_count}
            tracked.summary.update(summary | self.trainer.loggers[-1].best)  # type: ignore[attr-defined]
            if self.options.upload_checkpoint and kept:
                upload_checkpoint(tracked, kept[0])
            tracked.finish()

    def validate(self, datamodule: DataModule, **kwargs: Any) -> None:
        require(len(datamodule.val), "the data has no validation entries")
        self._score(self.trainer.validate, datamodule, datamodule.val, **kwargs)

    def test(self, datamodule: DataModule, **kwargs: Any) -> None:
        self._score(self.trainer.test, datamodule, datamodule.test, **kwargs)

    def _score(
        self, method: Any, data: DataModule, scored: PartialMatrix, ckpt_path: str, verbose: bool, **_: Any
    ) -> None:
        model = load(ckpt_path, self.options.allow_import)
        seen = 0 if data.overlapping_splits else int(model.matrix.contains(scored).sum())
        require(not seen, f"{ckpt_path} was trained on {seen} of these entries; give the data and seed of its fit")
        tracked = self._track(model, data)
        method(model, datamodule=data, verbose=verbose)
        if tracked:
            tracked.finish()

    def _track(self, model: Completer, data: DataModule) -> Any:
        """With --wandb, on rank 0, start a run and log to it as well."""
        if not self.options.wandb or not self.trainer.is_global_zero:
            return None
        from mcdl.bench import tracking

        facts = {
            "dataset": self.names["dataset"],
            "model": self.names.get("model", type(model).__name__),
            "seed": self.given.seed_everything,
            "part": "test" if self.command == "test" else "validation",
            "graphs": data.graphs,
            "times": data.given.times is not None,
        }
        trainer = {key: value for key, value in self.given.trainer.items() if isinstance(value, int | float | str)}
        settings, metrics = model.config | {"init_args": model.settings}, Metrics.of(model, data)
        source = DatasetSpec(facts["dataset"], {"init_args": {}} | self.given.data.as_dict())
        options, checksum = source.settings() | source.config["init_args"], execution.checksum(data.train, data.val)
        facts |= tracking.details(settings, metrics.monitor, options, trainer, checksum)
        folder = Path(self.trainer.default_root_dir)
        tracked = tracking.start_model(folder, tracking.connect(folder), self.command, facts)
        self.trainer.loggers = [*self.trainer.loggers, tracking.FitLogger(tracked, folder, metrics)]
        return tracked


class _Bar(TQDMProgressBar):
    """Epochs are short, so validation gets no bar. Lightning's rich bar would show "no limit" as epoch -2."""

    def init_validation_tqdm(self) -> Any:
        return Tqdm(disable=True)

    init_sanity_tqdm = init_test_tqdm = init_validation_tqdm


def _brief(error: Exception) -> str:
    """The parser's message in one line, without its account of why a section is not None."""
    noise = "Union subtypes|Subtypes:|Errors:|NoneType|Given value type|NestedArg"
    return " ".join(line.strip(" -") for line in str(error).splitlines() if not re.search(noise, line))


def _dataset_name(data: Any, given: str | None) -> str:
    """The benchmark that a parsed `data` section describes, or else the user's name for it, or its class."""
    cls, name = data.class_path.rpartition(".")[2], data.get("init_args.name")
    for label, config in DATASETS.items():
        same_class = data.class_path.startswith("mcdl.") and config["class_path"].endswith(f".{cls}")
        if same_class and config["init_args"].get("name") == name:
            return label
    return given or data.class_path
