"""Weights & Biases. This is the only module that imports it, and only `--wandb` imports this module."""

import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import wandb
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import WandbLogger

from mcdl.bench import store
from mcdl.bench.execution import versions
from mcdl.bench.progress import RunObserver
from mcdl.nn.metrics import Metrics
from mcdl.training import default_accelerator

STEP = "trainer/global_step"  # Lightning's name for it
UPLOAD_SECONDS = 600  # by default wandb waits for ever when the network has gone
# Every run has these options of the Trainer, and any others that were set, unless they are about display or files.
TRAINER = {"devices": 1, "num_nodes": 1, "precision": "32-true", "max_steps": -1, "accumulate_grad_batches": 1}
DISPLAY = "^(enable_|log|callbacks|default_root_dir|profiler)"
Mode = Literal["online", "offline", "disabled"]


def connect(folder: Path) -> Mode:
    """The mode to log in. Without a login or a network that is "offline", and the user is told; nothing prompts."""
    mode = wandb.setup().settings.mode
    if mode in ("offline", "dryrun", "disabled"):
        return "disabled" if mode == "disabled" else "offline"
    try:
        if wandb.login(prompt=False, verify=True):
            return "online"
        reason = "you are not logged in to wandb"
    except Exception as error:  # its errors have no common base
        reason = f"wandb cannot be reached ({error})"
    print(
        f"mcdl: {reason}, so runs are kept offline; send them with: wandb sync {folder}/wandb/offline-*",
        file=sys.stderr,
    )
    return "offline"


def start(folder: Path, mode: Mode, job_type: str, name: str, group: str | None, config: dict[str, Any]) -> wandb.Run:
    """A new run, which the caller finishes. It holds what it is given, and no console output or source code."""
    folder.mkdir(parents=True, exist_ok=True)
    return wandb.init(
        project=os.environ.get("WANDB_PROJECT", "mcdl"),
        name=name,
        group=group,
        job_type=job_type,
        config=config,
        dir=folder,
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(
            console="off",
            silent=True,
            save_code=False,
            disable_git=True,
            finish_timeout=UPLOAD_SECONDS,
            finish_timeout_raises=True,
        ),
    )


def start_model(folder: Path, mode: Mode, job_type: str, facts: dict[str, Any]) -> wandb.Run:
    """The run for `facts`, which holds the fields of `store.RUN`. Every command names and groups it alike."""
    model = facts["model"] + ("" if facts["graphs"] else " (no graphs)")
    group = f"{facts['dataset']}{' with times' * facts['times']}/{model}"
    return start(folder, mode, job_type, f"{group}-{facts['seed']}", group, facts)


def details(
    model: dict[str, Any], monitor: str | None, data: dict[str, Any], trainer: dict[str, Any], checksum: str
) -> dict[str, Any]:
    """The rest of a run's config, in flat keys that are the same for every command."""
    settings = model.get("init_args", {}) | {"monitor": monitor}
    unset = {name: parameter.default for name, parameter in inspect.signature(Trainer).parameters.items()}
    chosen = {key: value for key, value in trainer.items() if value != unset.get(key) and not re.search(DISPLAY, key)}
    trainer = {"accelerator": default_accelerator()} | TRAINER | chosen
    named = {"class_path": model.get("class_path"), "checksum": checksum}
    return named | flat(model=settings, data=data, trainer=trainer, versions=versions())


def flat(**sections: Any) -> dict[str, Any]:
    """Keys such as `model.lr`, as on the command line and in a sweep; a member's are `model.members.0.lr`."""
    found: dict[str, Any] = {}
    for name, value in sections.items():
        if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            found |= flat(**{f"{name}.{key}".removesuffix(".init_args"): item for key, item in value.items()})
        else:
            found[name] = value
    return found


class FitLogger(WandbLogger):
    """Logs under a Trainer as `bench` does, and adds the best monitored score so far, which a sweep should follow.

    Attributes:
        best: The `steps` to the best validation, and each metric there.
    """

    def __init__(self, run: wandb.Run, folder: Path, metrics: Metrics) -> None:
        super().__init__(save_dir=folder, experiment=run)
        run.define_metric("*", step_metric=STEP)
        self.metrics = metrics
        self.best: dict[str, float] = {}

    def log_hyperparams(self, params: Any) -> None:
        """The settings as resolved when the model is built."""
        settings = flat(model=dict(params) | {"monitor": self.metrics.monitor})
        self.experiment.config.update(settings, allow_val_change=True)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step, name = (step or 0) + 1, f"val/{self.metrics.monitor}"  # Lightning counts from 0
        if name in metrics:
            if not self.best or self.metrics.is_better(metrics[name], self.best[name]):
                self.best = {key: value for key, value in metrics.items() if key.startswith("val/")} | {"steps": step}
            metrics = {**metrics, f"best/{self.metrics.monitor}": self.best[name]}
        super().log_metrics(metrics, step)


def upload_checkpoint(run: wandb.Run, path: str | Path) -> None:
    run.log_artifact(path, name=f"model-{run.id}", type="model")


class Tracker(RunObserver):
    """Logs each run of a benchmark once its files are saved, so that no trouble with wandb can lose a result."""

    def __init__(self, folder: Path, checkpoints: bool = False) -> None:
        self.folder, self.checkpoints = folder, checkpoints

    def start(self, total: int) -> None:
        self.mode = connect(self.folder)

    def finished(self, name: str, outcome: store.Record | str) -> None:
        if isinstance(outcome, str) or self.mode == "disabled":
            return
        checkpoint = store.checkpoint_path(self.folder, outcome)
        upload = self.checkpoints and checkpoint.exists()
        place = [self.mode, os.environ.get("WANDB_ENTITY"), os.environ.get("WANDB_PROJECT"), upload]
        if outcome.get("logged") == place:
            return
        with self._harmless():
            self._log(outcome, checkpoint if upload else None)
            store.save(self.folder, outcome | {"logged": place})

    def _log(self, outcome: store.Record, checkpoint: Path | None) -> None:
        facts = {key: outcome[key] for key in store.RUN}
        facts |= details(*(outcome[key] for key in ("settings", "monitor", "data", "trainer", "training_checksum")))
        part = outcome["part"].replace("validation", "val")
        with start_model(self.folder, self.mode, "bench", facts) as run:
            run.define_metric("*", step_metric=STEP)
            steps: dict[int, dict[str, float]] = defaultdict(dict)
            for metric, curve in outcome["curves"].items():
                for step, value in curve:
                    steps[step][metric] = value
            for step in sorted(steps):
                run.log({STEP: step} | steps[step])
            scores = {
                f"{part}/{key}": value for key, value in outcome.items() if key in outcome["metrics"] or "@" in key
            }
            if curve := outcome["curves"].get(f"val/{outcome['monitor']}"):
                scores[f"best/{outcome['monitor']}"] = dict(curve).get(outcome["steps"])
            run.summary.update(scores | {key: outcome.get(key) for key in ("seconds", "steps")})
            if checkpoint:
                upload_checkpoint(run, checkpoint)

    def summarize(self, results: pd.DataFrame) -> None:
        """One more run, with the table, the quoted figures and the plots."""
        from mcdl.bench import report, tables

        sections = list(tables.sections(results))
        config = {key: list(results[key].unique()) for key in ("dataset", "model")}
        with self._harmless(), start(self.folder, self.mode, "summary", "summary", "summary", config) as run:
            contents: dict[str, Any] = {
                "results": wandb.Table(dataframe=tables.summary(results)),
                "quoted": wandb.Table(dataframe=pd.concat(section.quoted for section in sections)),
            }
            for title, figure in (report.figures(tables.labelled(results)) | report.studies(results)).items():
                contents[title] = wandb.Image(figure)
            run.log(contents)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.mode = "offline" if self.mode == "online" else self.mode  # or every run would wait for the network
            advice = "the results are saved, and the same command logs what is missing"
            print(f"mcdl: wandb failed ({error}); {advice}", file=sys.stderr)
