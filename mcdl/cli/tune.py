"""`mcdl tune`: search a model's settings on validation entries."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mcdl import recipes
from mcdl.bench.sources import DatasetSpec, model_label
from mcdl.cli import bench as shared
from mcdl.errors import for_terminal
from mcdl.io.files import check_paths


def parser() -> argparse.ArgumentParser:
    description = "Search a model's settings on validation entries, and write a recipe. Run it again to go on."
    parser = argparse.ArgumentParser("mcdl tune", description=description)
    add = parser.add_argument
    add("dataset", metavar="DATASET", help=shared.DATASET_HELP)
    add("--model", required=True, metavar="NAME", help=shared.MODEL_HELP)
    add("--out", type=Path, metavar="FILE", help="the recipe to write (default: MODEL-DATASET.yaml)")
    add("--trials", type=int, default=30, metavar="N", help="the number to reach, earlier ones included (default: 30)")
    add("--seconds", type=float, metavar="S", help="stop after this long")
    add("--seed", type=int, default=0, metavar="N", help="decides the validation entries, the search and all noise")
    add("--no-graphs", action="store_true", help="drop the graphs and features")
    add("--wandb", action="store_true", help="log to Weights & Biases")
    shared.add_trainer_options(add)
    shared.add_task_options(parser)
    shared.add_file_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = parser().parse_args(argv[1:])
    dataset, model, trainer = shared.source(args.dataset, args), model_label(args.model), shared.trainer_options(args)
    dataset = DatasetSpec.named(dataset, **(task := shared.task_options(args)))
    out = args.out or Path(f"{model}-{dataset.label}.yaml")
    check_paths([args.dataset] if Path(args.dataset).is_file() else [], [out])

    from mcdl import bench
    from mcdl.plots.monitor import title

    def on_trial(study: Any, trial: Any) -> None:
        settings, monitor = trial.user_attrs["settings"], study.user_attrs["monitor"]
        words = {"COMPLETE": f"{title(monitor)} {trial.value or 0:.4f}", "PRUNED": "pruned", "FAIL": "out of time"}
        outcome = trial.user_attrs.get("error", words[trial.state.name])
        changes = " ".join(f"{name}={value}" for name, value in settings.items()) or "the recipe as it stands"
        print(for_terminal(f"trial {trial.number}: {outcome} ({changes})"), flush=True)
        if run and trial.state.name == "COMPLETE":
            scores = {f"val/{monitor}": trial.value, f"best/{monitor}": study.best_value}
            scores |= {"seconds": trial.duration.total_seconds(), "steps": trial.user_attrs["step"]}
            run.log({"trial": trial.number} | scores | tracking.flat(model=trial.user_attrs["resolved"]))

    with ExitStack() as stack:
        run = None
        if args.wandb:
            from mcdl.bench import tracking

            facts = {"dataset": dataset.label, "model": model, "seed": args.seed, "part": "validation"}
            facts |= {"graphs": not args.no_graphs, "times": args.times}
            run = stack.enter_context(tracking.start_model(out.parent, tracking.connect(out.parent), "tune", facts))
            run.define_metric("*", step_metric="trial")
        options = args.trials, args.seconds, args.seed, not args.no_graphs, on_trial
        study = bench.tune(dataset, args.model, out, *options, **task, **trainer)
        best, monitor = study.best_trial, study.user_attrs["monitor"]
        if run:
            recipe = recipes.read(str(out))
            settings = recipe["model"] | {"init_args": best.user_attrs["resolved"]}
            data, checksum = dataset.settings(args.seed, not args.no_graphs), study.user_attrs["checksum"]
            run.config.update(tracking.details(settings, monitor, data, recipe["trainer"] | trainer, checksum))
            run.summary.update(
                {f"val/{monitor}": best.value, f"best/{monitor}": best.value, "steps": best.user_attrs["step"]}
            )
    if len(study.trials) == 1 < args.trials and not args.seconds:
        print(for_terminal(f"{model} declares no search_space, so there was nothing to search."))
    print(for_terminal(f"Wrote {out}: trial {best.number}, validation {title(monitor)} {best.value:.4f}"))
    return 0
