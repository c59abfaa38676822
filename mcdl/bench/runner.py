"""`run`: every model on every dataset with every seed, without redoing what is finished."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from mcdl.bench import store
from mcdl.bench.execution import Protocol, RunSpec, asked_metrics, origin, prepared
from mcdl.bench.grid import Grid, Variant, variants
from mcdl.bench.progress import RunObserver
from mcdl.bench.sources import BASELINES, DEFAULT_MODELS, Dataset, DatasetSpec, model_label, require_distinct, seed_list
from mcdl.bench.workers import Workers
from mcdl.errors import McdlError
from mcdl.io.files import check_paths
from mcdl.models.base import Completer


class FailedRuns(McdlError):
    """Some runs failed. The others are saved, and are in `results`."""

    def __init__(self, failures: dict[str, str], results: pd.DataFrame) -> None:
        runs = {reason: [run for run in failures if failures[run] == reason] for reason in failures.values()}
        lines = "".join(f"\n  {', '.join(names)}: {reason}" for reason, names in runs.items())
        super().__init__(f"{len(failures)} of {len(failures) + len(results)} runs failed:{lines}")
        self.results = results


def run(
    datasets: Dataset | Iterable[Dataset],
    models: str | Iterable[str] | Mapping[str, str | Completer] | None = None,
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
    implicit: bool = False,
    ranking: int | Sequence[int] | None = None,
    relevant: float | None = None,
    monitor: str | None = None,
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
            By default a few that suit each dataset.
        seeds: How many, counted from 0, or the seeds themselves. By default one, or one per fold.
        out: The folder for the results. Runs that it holds are reused if nothing that they depend on has changed.
        validation: Score the validation entries, at the best step. The test part stays closed.
        graphs: False drops the graphs and features.
        baselines: Add `mean` and `bias`, or for one-class data `popular`, as the command does.
        folds: Cross-validate over all entries; each seed is a fold.
        by_time: Test on the latest tenth of the entries, and validate on the latest of the rest.
        split: "per-user", "leave-last-out", "cold-rows" or "cold-columns". Validation entries are held out alike.
        times: Let models read the entries' times, and each scored entry's own.
        fractions: Train on each of these parts of the training entries.
        grid: Values by setting. Each model runs with every combination of the settings that it has.
        implicit: Take the entries as one-class data, which is scored by recall, NDCG and precision at 20.
        ranking: Score each row's top K columns, for one or more K, and select on the NDCG at the first.
        relevant: The lowest value that counts as a hit in a ranking, by default the training mean. With `implicit`,
            the entries with lower values are dropped.
        monitor: The metric that selects and orders, in place of the dataset's or the ranking's. A model's own wins.
        outside: By label, other methods' files of `row,col,prediction`. A name may hold {dataset} and {seed}.
        checkpoints: Keep the fitted models. A checkpoint holds the training entries.
        jobs: Do this many runs at once, each in a process of its own, on the GPUs in turn if there are any.
        watchers: Told of the progress and of each result, on rank 0.
        **trainer: For Lightning's Trainer.

    Raises:
        FailedRuns: At the end, if any run failed.
    """
    seeds = seed_list(seeds, folds)
    how: dict[str, Any] = {"folds": folds, "by_time": by_time, "split": split, "times": times}
    how |= {"implicit": implicit, "ranking": ranking, "relevant": relevant, "monitor": monitor}
    parts = dict.fromkeys(fractions)
    sources = [DatasetSpec.named(name, fraction=part, **how) for name in _listed(datasets) for part in parts]
    require_distinct("datasets", [source.label for source in sources])
    given = None if models is None else _named(models)

    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as folder:
        store.check_table(Path(folder), [path for source in sources for path in source.files.values()])
        workers = Workers(jobs, trainer)
        protocol, todo = Protocol(Path(folder), validation, graphs, checkpoints, workers.trainer), []
        for source in sources:
            one_class = (baselines or given is None) and workers.is_one_class(source, seeds[0], graphs)
            named = _named(DEFAULT_MODELS[one_class]) if given is None else given
            methods = [
                Variant(name, name, {}) for name in BASELINES[one_class] if baselines and name not in dict(named)
            ]
            todo += _plan(source, methods + variants(named, grid or {}), outside or {}, seeds, protocol)
        records, failures = workers.do(todo, Path(folder), list(watchers))
    if failures:
        raise FailedRuns(failures, store.frame(records))
    return store.frame(records)


def _plan(
    source: DatasetSpec, models: list[Variant], files: Mapping[str, str], seeds: list[int], protocol: Protocol
) -> list[RunSpec]:
    """Seed by seed, so that each split is read once. A wrong name, setting or path is refused before any training."""
    require_distinct("models", [one.label for one in models] + list(files))
    methods = {one.label: prepared(one.model, source.name, **one.changes) for one in models}
    grids = {one.label: {"name": one.name, "label": one.label, "changes": one.changes} for one in models if one.changes}
    asked, cutoffs = asked_metrics(methods.values())
    methods |= {label: {"file": str(file)} for label, file in files.items()}
    digest = origin(source)
    specs = [
        RunSpec(source, digest, label, recipe, seed, protocol, asked, cutoffs, grids.get(label))
        for seed in seeds
        for label, recipe in methods.items()
        if seed == seeds[0] or "{seed}" in recipe.get("file", "{seed}")  # one file is one run
    ]
    for spec in specs:
        if "file" in spec.recipe:
            check_paths([spec.file], store.paths(protocol.folder, spec.place))
        store.check_place(protocol.folder, spec.place)
    return specs


def _named(models: Any) -> list[tuple[str, Any]]:
    return list(models.items()) if isinstance(models, Mapping) else [(model_label(m), m) for m in _listed(models)]


def _listed(given: Any) -> list[Any]:
    """One thing or several, each once."""
    items = [given] if isinstance(given, str | os.PathLike | DatasetSpec) else given
    return list({str(item): str(item) if isinstance(item, os.PathLike) else item for item in items}.values())
