"""Weights & Biases. This is the only module that imports it, and only `--wandb` imports this module."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import wandb
from pytorch_lightning.loggers import WandbLogger

from mcdl.bench import store
from mcdl.bench.execution import versions
from mcdl.bench.progress import RunObserver
from mcdl.nn.metrics import Metrics

STEP = "trainer/global_step"  # Lightning's name for it
UPLOAD_SECONDS = 600  # by default wandb waits for ever when the network has gone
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


def details(model: dict[str, Any], trainer: dict[str, Any], checksum: str) -> dict[str, Any]:
    """The rest of a run's config, in flat keys that are the same for every command."""
    named = {"class_path": model.get("class_path"), "checksum": checksum}
    return named | flat(model=model.get("init_args", {}), trainer=trainer, versions=versions())


def flat(**sections: dict[str, Any]) -> dict[str, Any]:
    """Keys such as `model.lr`, as on the command line and in a sweep."""
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}


class FitLogger(WandbLogger):
    """Logs under a Trainer as `bench` does, and adds the best monitored score so far, which a sweep should follow."""

    def __init__(self, run: wandb.Run, folder: Path, metrics: Metrics) -> None:
        super().__init__(save_dir=folder, experiment=run)
        self.metrics = metrics
        self.best: float | None = None

    def log_hyperparams(self, params: Any) -> None:
        """The settings as resolved when the model is built."""
        self.experiment.config.update(flat(model=params), allow_val_change=True)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if (score := metrics.get(f"val/{self.metrics.monitor}")) is not None:
            if self.best is None or self.metrics.is_better(score, self.best):
                self.best = score
            metrics = {**metrics, f"best/{self.metrics.monitor}": self.best}
        super().log_metrics(metrics, (step or 0) + 1)  # Lightning counts from 0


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
        facts |= details(outcome["settings"], outcome["trainer"], outcome["training_checksum"])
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
