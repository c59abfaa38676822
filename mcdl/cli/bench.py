"""`mcdl bench`: compare models on datasets."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from mcdl import recipes
from mcdl.bench.sources import DATASETS, DEFAULT_MODELS, SPLITS, TASK_OPTIONS, DatasetSpec, model_label, seed_list
from mcdl.cli.own_data import SIDE_FILES
from mcdl.errors import InputError, require
from mcdl.io.files import check_paths

DATASET_HELP = f"a file of entries, a YAML file with a data section, a class path, or one of: {', '.join(DATASETS)}"
MODEL_HELP = f"a YAML file, a class path, or one of: {', '.join(recipes.names())}"
LEADERBOARD_HELP = "put the quoted figures and the times into the models × datasets table"
FILE_OPTIONS = "columns", "duplicates", "missing", *SIDE_FILES, "encoding", "separator", "decimal", "sheet"
TRAINER_OPTIONS = "accelerator", "devices", "strategy", "num_nodes", "precision", "max_steps"


def parser() -> argparse.ArgumentParser:
    description = "Compare models on datasets, beside the published figures. Finished runs are not done again."
    parser = argparse.ArgumentParser("mcdl bench", description=description)
    add = parser.add_argument
    add("datasets", nargs="+", metavar="DATASET", help=DATASET_HELP)
    usual = "; for one-class data: ".join(" ".join(names) for names in DEFAULT_MODELS.values())
    add("--models", nargs="+", metavar="NAME", help=f"{MODEL_HELP} (default: {usual})")
    add("--no-baselines", action="store_true", help="do not add mean and bias, or popular")
    seeds = parser.add_mutually_exclusive_group().add_argument
    seeds("--seeds", type=int, metavar="N", help="run seeds 0 to N-1 (default: 1, or one per fold)")
    seeds("--seed", type=int, nargs="+", metavar="S", dest="seeds", help="run just these seeds")
    add("--out", type=Path, metavar="DIR", help="default: results, or results-validation with --validation")
    add("--validation", action="store_true", help="score the validation entries; the test part stays closed")
    add("--no-graphs", action="store_true", help="drop the graphs and features")
    add("--leaderboard", action="store_true", help=LEADERBOARD_HELP)
    add("--wandb", action="store_true", help="log to Weights & Biases")
    add("--checkpoints", action="store_true", help="keep the models, which hold the data; --wandb uploads them")

    add_task_options(parser)
    add = parser.add_argument_group("studies").add_argument
    add("--folds", type=int, metavar="K", help="cross-validate over all entries; each seed is a fold")
    add("--fractions", type=float, nargs="+", default=[1.0], metavar="F", help="train on these parts of the entries")
    add("--grid", nargs="+", default=[], metavar="NAME=A,B", help="run every combination of these settings' values")
    pattern = "score another method's row,col,prediction; FILE may hold {dataset} and {seed}"
    add("--predictions", "--outside", nargs="+", default=[], metavar="[NAME=]FILE", help=pattern)
    add("--export-splits", action="store_true", help="write the splits to DIR/splits, and train nothing")

    add = parser.add_argument_group("hardware").add_argument
    add("--jobs", type=int, default=1, metavar="N", help="do N runs at once, on the GPUs in turn if there are any")
    add("--devices", type=lambda text: int(text) if text.isdigit() else text, help="devices per run, such as 2 or 0,3")
    add("--strategy", choices=["auto", "ddp"], help="more than one device means ddp")
    add("--num-nodes", type=int, metavar="N", help="machines per run")
    add_trainer_options(add)
    add_file_options(parser)
    return parser


def add_task_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the task").add_argument
    add("--times", action="store_true", help="let models read the entries' times")
    add("--by-time", action="store_true", help="test and validate on the latest entries")
    add("--split", choices=SPLITS, help="hold out the test and validation entries in this way")
    add("--implicit", action="store_true", help="take the entries as one-class data: only their positions count")
    add("--ranking", type=int, nargs="+", metavar="K", help="score each row's top K, and select on NDCG at the first K")
    relevant = "the lowest value that is a hit (default: the training mean), or with --implicit an entry at all"
    add("--relevant", type=float, metavar="VALUE", help=relevant)
    add("--monitor", metavar="METRIC", help="the metric that selects and orders, such as mae or recall@10")


def task_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in TASK_OPTIONS}


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a file of entries, as in mcdl complete").add_argument
    add("--columns", nargs="+", metavar="NAME", help="the row's, the column's and any value's")
    add("--duplicates", choices=("error", "last", "mean"))
    add("--missing", nargs="+", metavar="CODE")
    for name in FILE_OPTIONS[3:]:
        add(f"--{name.replace('_', '-')}", metavar="FILE" if name in SIDE_FILES else "TEXT")


def source(name: str, args: argparse.Namespace) -> DatasetSpec:
    """A dataset, with the options that say how to read it if it is a file of entries."""
    found = DatasetSpec.named(name)
    options = {key: value for key in FILE_OPTIONS if (value := getattr(args, key))}
    for key in options:
        is_file = found.config["class_path"].endswith(".EntriesFile")
        require(is_file, f"--{key.replace('_', '-')} is for a file of entries, which {name} is not")
    check_paths(options.get(key) for key in SIDE_FILES)
    return replace(found, config=found.config | {"init_args": found.config["init_args"] | options})


def add_trainer_options(add: Any) -> None:
    add("--accelerator", help="default: cuda if there is a GPU, else cpu")
    add("--precision", help="such as bf16-mixed")
    add("--max-steps", type=int, metavar="N", help="a cap on each phase of a fit")


def trainer_options(args: argparse.Namespace) -> dict[str, Any]:
    require(args.max_steps is None or args.max_steps >= 1, "--max-steps must be at least 1")
    return {name: value for name in TRAINER_OPTIONS if (value := getattr(args, name, None)) is not None}


def parse_grid(texts: list[str]) -> dict[str, list[Any]]:
    """From texts such as `lr=1e-3,1e-2`. The values are YAML, as in a recipe."""
    grid = {}
    for text in texts:
        name, _, values = text.removeprefix("model.").partition("=")
        require(values and name not in grid, f"write each setting of --grid once, as NAME=A,B,C; got {text!r}")
        try:
            grid[name] = yaml.load(f"[{values}]", recipes._Loader)
        except yaml.YAMLError:
            raise InputError(f"cannot read the values of {text!r}; write them as in YAML, with commas") from None
    return grid


def main(argv: list[str]) -> int:
    args = parser().parse_args(argv[1:])
    out = args.out or Path("results-validation" if args.validation else "results")
    split = {"folds": args.folds} | task_options(args)
    models = args.models or ([] if args.predictions else None)
    external = dict(text.split("=", 1) if "=" in text else (Path(text).stem, text) for text in args.predictions)
    require(len(external) == len(args.predictions), "two predictions files have one name; write them as NAME=FILE")
    for name in args.models or []:
        model_label(name)
    datasets = [source(name, args) for name in args.datasets]
    for fraction in args.fractions:
        DatasetSpec.named(datasets[0], fraction=fraction, **split)
    seed_list(args.seeds, args.folds)
    trainer, grid = trainer_options(args), parse_grid(args.grid)

    from mcdl import bench

    if args.export_splits:
        for fraction in args.fractions:
            bench.export_splits(datasets, out / "splits", args.seeds, args.validation, fraction=fraction, **split)
        print(f"Wrote the splits to {out / 'splits'}")
        return 0

    from mcdl.bench import report, store
    from mcdl.bench.progress import ProgressBar, RunObserver
    from mcdl.bench.runner import FailedRuns
    from mcdl.training.cluster import is_rank_zero

    report.check_report(out)
    observers: list[RunObserver] = [ProgressBar()]
    if args.wandb:
        from mcdl.bench.tracking import Tracker

        observers.insert(0, tracker := Tracker(out, args.checkpoints))
    failure = None
    try:
        results = bench.run(
            datasets, models, args.seeds, out, args.validation, not args.no_graphs,
            baselines=not args.no_baselines, fractions=args.fractions, grid=grid, outside=external,
            checkpoints=args.checkpoints, jobs=args.jobs, watchers=observers, **split, **trainer,
        )  # fmt: skip
    except FailedRuns as error:
        results, failure = error.results, error
    if not is_rank_zero():
        return 0  # rank 0 reports any failure
    if len(results):
        report.show(results, leaderboard=args.leaderboard)
        page = bench.write_report(store.frame(list(store.held(out).values())), out, leaderboard=args.leaderboard)
        print(f"\nWrote {out / 'results.csv'} and {page}")
        if args.wandb:
            tracker.summarize(results)
    if failure:
        raise failure
    return 0
