"""`run`: every model on every dataset with every seed, without redoing what is finished."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from mcdl.bench import store
from mcdl.bench.execution import Protocol, RunSpec, asked_metrics, origin, prepared
from mcdl.bench.grid import Grid, Variant, variants
from mcdl.bench.progress import RunObserver
from mcdl.bench.sources import Dataset, DatasetSpec, model_label, require_distinct, seed_list
from mcdl.bench.workers import Workers
from mcdl.errors import McdlError, require
from mcdl.io.files import check_paths
from mcdl.models.base import Completer

BASELINES = "mean", "bias"


class FailedRuns(McdlError):
    """Some runs failed. The others are saved, and are in `results`."""

    def __init__(self, failures: dict[str, str], results: pd.DataFrame) -> None:
        runs = {reason: [run for run in failures if failures[run] == reason] for reason in failures.values()}
        lines = "".join(f"\n  {', '.join(names)}: {reason}" for reason, names in runs.items())
        super().__init__(f"{len(failures)} of {len(failures) + len(results)} runs failed:{lines}")
        self.results = results


def run(
    datasets: Dataset | Iterable[Dataset],
    models: str | Iterable[str] | Mapping[str, str | Completer],
    seeds: int | Iterable[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    validation: bool = False,
    graphs: bool = True,
    *,
    baselines: bool = False,
    folds: int | None = None,
    by_time: bool = False,
    split: str | None = None,
    times: bool = False,
    fractions: Iterable[float] = (1.0,),
    grid: Grid | None = None,
    ranking: int | None = None,
    relevant: float | None = None,
    outside: Mapping[str, str] | None = None,
    checkpoints: bool = False,
    jobs: int = 1,
    watchers: Iterable[RunObserver] = (),
    **trainer: Any,
) -> pd.DataFrame:
    """Run a benchmark, and return one line per run: `dataset`, `model`, `seed`, `rmse`, `mae`, `seconds` and more.

    Args:
        datasets: Benchmarks' names, files of entries, YAML files with a `data` section, or class paths.
        models: Recipes' names, YAML files or class paths; or a mapping from labels to those, or to models.
        seeds: How many, counted from 0, or the seeds themselves. By default one, or one per fold.
        out: The folder for the results. Runs that it holds are reused if nothing that they depend on has changed.
        validation: Score the validation entries, at the best step. The test part stays closed.
        graphs: False drops the graphs and features.
        baselines: Add `mean` and `bias`, as the command does.
        folds: Cross-validate over all entries; each seed is a fold.
        by_time: Test on the latest tenth of the entries, and validate on the latest of the rest.
        split: "per-user", "leave-last-out", "cold-rows" or "cold-columns". Validation entries are held out alike.
        times: Let models read the entries' times, and each scored entry's own.
        fractions: Train on each of these parts of the training entries.
        grid: Values by setting. Each model runs with every combination of the settings that it has.
        ranking: Also score each row's top columns, this many.
        relevant: The lowest value that counts as a hit in a ranking. By default the training mean.
        outside: By label, other methods' files of `row,col,prediction`. A name may hold {dataset} and {seed}.
        checkpoints: Keep the fitted models. A checkpoint holds the training entries.
        jobs: Do this many runs at once, each in a process of its own, on the GPUs in turn if there are any.
        watchers: Told of the progress and of each result, on rank 0.
        **trainer: For Lightning's Trainer.

    Raises:
        FailedRuns: At the end, if any run failed.
    """
    seeds = seed_list(seeds, folds)
    require(ranking is None or ranking >= 1, f"a ranking needs at least one column, got {ranking}")
    how = {"folds": folds, "by_time": by_time, "split": split, "times": times}
    parts = dict.fromkeys(fractions)
    sources = [DatasetSpec.named(name, fraction=part, **how) for name in _listed(datasets) for part in parts]
    require_distinct("datasets", [source.label for source in sources])
    named = list(models.items()) if isinstance(models, Mapping) else [(model_label(m), m) for m in _listed(models)]
    methods = [Variant(name, name, {}) for name in BASELINES if baselines and name not in dict(named)]
    methods += variants(named, grid or {})
    require_distinct("models", [method.label for method in methods] + list(outside or {}))

    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as folder:
        store.check_table(Path(folder), [path for source in sources for path in source.files.values()])
        workers = Workers(jobs, trainer)
        protocol = Protocol(Path(folder), validation, graphs, ranking, relevant, checkpoints, workers.trainer)
        todo = [spec for source in sources for spec in _plan(source, methods, outside or {}, seeds, protocol)]
        records, failures = workers.do(todo, Path(folder), list(watchers))
    if failures:
        raise FailedRuns(failures, store.frame(records))
    return store.frame(records)


def _plan(
    source: DatasetSpec, models: list[Variant], files: Mapping[str, str], seeds: list[int], protocol: Protocol
) -> list[RunSpec]:
    """Seed by seed, so that each split is read once. A wrong name, setting or path is refused before any training."""
    methods = {one.label: prepared(one.model, source.name, **one.changes) for one in models}
    grids = {one.label: {"name": one.name, "label": one.label, "changes": one.changes} for one in models if one.changes}
    asked = asked_metrics(methods.values())
    methods |= {label: {"file": str(file)} for label, file in files.items()}
    digest = origin(source)
    specs = [
        RunSpec(source, digest, label, recipe, seed, protocol, asked, grids.get(label))
        for seed in seeds
        for label, recipe in methods.items()
        if seed == seeds[0] or "{seed}" in recipe.get("file", "{seed}")  # one file is one run
    ]
    for spec in specs:
        if "file" in spec.recipe:
            check_paths([spec.file], store.paths(protocol.folder, spec.place))
        store.check_place(protocol.folder, spec.place)
    return specs


def _listed(given: Any) -> list[Any]:
    """One thing or several, each once."""
    items = [given] if isinstance(given, str | os.PathLike | DatasetSpec) else given
    return list({str(item): str(item) if isinstance(item, os.PathLike) else item for item in items}.values())
