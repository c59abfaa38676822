"""Search a model's settings with Optuna, on validation entries only."""

import json
import math
import os
import time
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import optuna
import yaml
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState
from pytorch_lightning import Callback, Trainer

from mcdl import training
from mcdl.bench.digests import digest
from mcdl.bench.execution import PLACEMENT, checksum, matched, origin, prepared
from mcdl.bench.sources import TASK_OPTIONS, Dataset, DatasetSpec
from mcdl.bench.splits import require_disjoint
from mcdl.errors import InputError, McdlError, require
from mcdl.io.files import check_paths, replacing
from mcdl.models.base.settings import instantiate
from mcdl.nn.metrics import Metrics
from mcdl.plots.monitor import title

JUDGED = TrialState.COMPLETE, TrialState.PRUNED
JOURNAL_SIGNATURE = b'{"op_code":'


def tune(
    dataset: Dataset,
    model: str,
    out: str | os.PathLike[str],
    trials: int = 30,
    seconds: float | None = None,
    seed: int = 0,
    graphs: bool = True,
    on_trial: Callable[[optuna.Study, FrozenTrial], None] | None = None,
    times: bool = False,
    **options: Any,
) -> optuna.Study:
    """Search the model's `search_space`, and write the best settings as a recipe after every trial.

    A trial's score is the model's or the dataset's `monitor` on the validation entries. The first trial is the recipe
    as it stands, so the result is never worse there. The same call goes on from the trials beside `out`.

    Args:
        dataset: A benchmark's name, a file of entries, a YAML file with a `data` section, or a class path.
        model: A recipe's name, a YAML file or a class path.
        out: The recipe to write.
        trials: The number to reach, those of earlier calls included.
        seconds: This call's time budget. It cuts a trial short, unless there is no result yet.
        seed: Decides the validation entries, the search and all noise.
        graphs: False drops the graphs and features.
        on_trial: Called after each trial. A trial's `user_attrs["settings"]` holds what it changed.
        times: Let the model read the entries' times.
        **options: `by_time`, `split`, `implicit`, `ranking`, `relevant` and `monitor`, as for `run`. The rest go to
            Lightning's Trainer, on one device.
    """
    require(trials >= 1 and (seconds is None or seconds > 0), "the budget of trials and of time must be positive")
    require(Path(out).suffix.lower() in (".yaml", ".yml"), f"a recipe's name must end in .yaml, got {out}")
    journal = Path(out).with_suffix(".trials.jsonl")
    deadline = time.monotonic() + (seconds or math.inf)
    task = {name: options.pop(name) for name in TASK_OPTIONS if name in options}
    source = DatasetSpec.named(dataset, times=times, **task)
    inputs = [str(name) for name in (dataset, model) if isinstance(name, str) and Path(name).is_file()]
    check_paths([*inputs, *source.files.values()], [out, journal])
    recipe = prepared(model, source.name)
    start, data = matched(named := instantiate(recipe["model"]), source.open(seed, graphs))
    if start is not named:  # it chose another model for this data
        recipe = prepared(start, source.name) | {"model": start.config}
    trainer = recipe["trainer"] | options
    space, metrics = start.search_space, Metrics.of(start, data)
    for name in space:
        require(name in start.defaults(), f"the search space names {name!r}, which {type(start).__name__} lacks")
    require(len(data.val) >= training.MIN_VALIDATION_ENTRIES, "too few validation entries to tune on")
    require_disjoint(data, data.train, data.val)
    kept = {key: value for key, value in trainer.items() if key not in PLACEMENT}
    contents = checksum(data.train, data.val)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    first = yaml.safe_dump({"model": recipe["model"]} | ({"trainer": kept} if kept else {}), sort_keys=False)
    search = {
        "recipe": first,
        "monitor": metrics.monitor,
        "checksum": contents,
        "data": [source.label, source.location],
    }
    _check_recipe(Path(out), journal, search)
    study = optuna.create_study(
        storage=_open(journal),
        # Any change starts afresh.
        study_name=digest(first, recipe["code"], space, contents, seed, metrics.monitor, origin(source)),
        direction="maximize" if metrics.higher_is_better else "minimize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=5),
        load_if_exists=True,
    )
    for key, value in search.items():
        study.set_user_attr(key, value)
    failure = ""
    while len(done := study.get_trials(False, JUDGED)) < (trials if space else 1):
        has_result = any(trial.state == TrialState.COMPLETE for trial in done)
        if has_result and time.monotonic() > deadline:
            break
        study.sampler = optuna.samplers.TPESampler(
            seed=seed * 2**16 + len(study.trials)
        )  # no repeat after a resumption
        trial = study.ask()
        settings = {name: _suggest(trial, name, choices) for name, choices in space.items()} if done else {}
        trial.set_user_attr("settings", settings)
        referee = _Referee(trial, metrics.monitor, deadline if has_result else math.inf)
        try:
            fitted = instantiate(_changed(recipe, settings))
            selection = training.select(fitted, data, seed, callbacks=[referee], **trainer)
            require(math.isfinite(selection.score), f"its {metrics.monitor} is {selection.score}")
        except McdlError as error:  # it diverged, or its settings do not go together
            trial.set_user_attr("error", failure := str(error))
            trial.report(-math.inf if metrics.higher_is_better else math.inf, 0)
            ended = study.tell(trial, state=TrialState.PRUNED)
        else:
            trial.set_user_attr("step", selection.step)
            trial.set_user_attr("resolved", fitted.settings)
            score = selection.score if referee.verdict == TrialState.COMPLETE else None
            ended = study.tell(trial, score, referee.verdict)
        if ended.state == TrialState.COMPLETE and study.best_trial.number == ended.number:
            _check_recipe(Path(out), journal, search)  # it may have been edited during the search
            _write(study, out)
        if on_trial:
            on_trial(study, ended)
    require(study.get_trials(False, [TrialState.COMPLETE]), f"no trial of {model} ended well: {failure}")
    _check_recipe(Path(out), journal, search)
    _write(study, out)
    return study


class _Referee(Callback):
    """Stops a trial that lags behind the earlier ones, or that runs past the time budget."""

    def __init__(self, trial: optuna.Trial, monitor: str, deadline: float) -> None:
        self.trial, self.monitor, self.deadline, self.verdict = trial, monitor, deadline, TrialState.COMPLETE

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:  # type: ignore[override]
        if time.monotonic() > self.deadline:
            self.verdict, trainer.should_stop = TrialState.FAIL, True  # it was not judged, so it does not count

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.trial.report(float(trainer.callback_metrics[f"val/{self.monitor}"]), pl_module.step_count)
        warm = pl_module.step_count >= pl_module.budget // 4  # only a built model knows its budget
        if warm and not trainer.should_stop and self.trial.should_prune():
            self.verdict, trainer.should_stop = TrialState.PRUNED, True


def _suggest(trial: optuna.Trial, name: str, choices: Any) -> Any:
    if isinstance(choices, list):  # Optuna stores only scalars, and a choice may be a list of widths
        texts = [repr(choice) for choice in choices]
        return choices[texts.index(trial.suggest_categorical(name, texts))]
    require(len(choices) == 2 and choices[0] <= choices[1], f"the search space of {name} must be a list or (low, high)")
    low, high = choices
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=low > 0)
    return float(f"{trial.suggest_float(name, low, high, log=low > 0):.3g}")


def _changed(recipe: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return recipe["model"] | {"init_args": recipe["model"]["init_args"] | settings}


def _open(journal: Path) -> JournalStorage:
    """The trials, up to the first line that a full disk or a crash has cut short."""
    journal.parent.mkdir(parents=True, exist_ok=True)
    lock = JournalFileOpenLock(str(journal))  # the default lock is a symbolic link, which Windows refuses
    lock.acquire()
    try:
        with journal.open("ab+") as file:
            file.seek(0)
            ours = JOURNAL_SIGNATURE.startswith(file.read(len(JOURNAL_SIGNATURE)))
            require(ours, f"{journal} was not written by mcdl; choose another name with --out")
            file.seek(0)
            file.truncate(sum(map(len, takewhile(_is_whole, file))))
    finally:
        lock.release()
    return JournalStorage(JournalFileBackend(str(journal), lock))


def _is_whole(line: bytes) -> bool:
    try:
        return bool(json.loads(line)) and line.endswith(b"\n")
    except ValueError:
        return False


def _check_recipe(out: Path, journal: Path, search: dict[str, Any]) -> None:
    """Refuse to replace a file unless it is the recipe of a trial in the journal, on this dataset."""
    if not out.exists():
        return
    advice, text = "move it, or choose another name with --out", out.read_text("utf-8", "replace")
    storage = _open(journal) if journal.exists() else optuna.storages.InMemoryStorage()
    for name in optuna.get_all_study_names(storage):
        study = optuna.load_study(study_name=name, storage=storage)
        old = search | {"data": None, "monitor": "rmse"} | study.user_attrs  # the first release kept only the checksum
        if any(text == _recipe(trial, old) for trial in study.get_trials(False, [TrialState.COMPLETE])):
            same = old["checksum"] == search["checksum"] or old["data"] == search["data"]
            return require(same, f"{out} was tuned on other data; {advice}")
    raise InputError(f"{out} was not written by mcdl tune, or was changed since; {advice}")


def _recipe(trial: FrozenTrial, search: dict[str, Any]) -> str:
    contents = yaml.safe_load(search["recipe"])
    contents["model"] = _changed(contents, trial.user_attrs["settings"])
    score = f"{title(search['monitor'])} of {trial.value:.5g}"
    heading = f"# From mcdl tune: trial {trial.number}, with a validation {score}.\n"
    return heading + yaml.safe_dump(contents, sort_keys=False)


def _write(study: optuna.Study, out: str | os.PathLike[str]) -> None:
    with replacing(out) as scratch:
        scratch.write_text(_recipe(study.best_trial, study.user_attrs), encoding="utf-8")
