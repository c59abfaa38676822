"""The published methods, rerun under one protocol, beside their quoted figures and their time.

With no arguments it runs every line, which takes some hours on a CPU. With arguments, the other lines are kept.
"""

import argparse
import time
from pathlib import Path

import common
import pandas as pd
import torch

from mcdl import bench

QUICK = ["bias", "svdpp", "softimpute-paper", "gmc-paper", "grals-paper"]
PLAN = {
    "ml-100k-monti": [*QUICK, "autorec", "rbm", "rbm-paper", "nnmf", "glocal-k", "igmc", "gcmc"],
    "ml-1m": ["bias", "svdpp", "autorec", "rbm", "rbm-paper", "nnmf", "glocal-k", "igmc", "gcmc"],
    "flixster": [*QUICK, "igmc", "gcmc"],
    "douban": [*QUICK, "glocal-k", "igmc", "gcmc"],
    "yahoo-music": [*QUICK, "igmc", "gcmc"],
    "synthetic-netflix": ["bias", "gmc-paper", "grals-paper", "rmgcnn-paper"],
}
for name in PLAN.keys() - {"ml-1m"}:
    PLAN[name] += ["srmgcnn", "srmgcnn-paper"]
PLAN["ml-100k-monti"] += ["srmgcnn-cayley-paper"]
RUNS = common.ROOT / "benchmarks/results/leaderboard-runs.csv"


def run(dataset: str, model: str, seed: int, out: Path | None) -> None:
    """Add one run to `RUNS`. Its time is the processor's, for reading, both phases of the fit, and scoring."""
    if folder := out and out / f"{dataset}-{model}-{seed}":
        folder.mkdir(parents=True)  # a run that was reused would seem to take no time
    start = time.process_time()
    found = bench.run(dataset, model, [seed], folder, accelerator="cpu")
    line = found[["dataset", "model", "seed", "rmse"]].assign(seconds=round(time.process_time() - start, 1))
    print(line.to_string(header=False, index=False), flush=True)
    runs = pd.concat([pd.read_csv(RUNS), line]) if RUNS.exists() else line
    runs.drop_duplicates(["dataset", "model", "seed"], keep="last").to_csv(RUNS, index=False)


def table() -> pd.DataFrame:
    runs, lines = pd.read_csv(RUNS), []
    for dataset in PLAN:
        quoted = {name: x.as_quoted for x in bench.published(dataset).itertuples() for name in x.recipe.split()}
        groups = runs[runs["dataset"] == dataset].groupby("model")
        for model, own in sorted(groups, key=lambda group: group[1]["rmse"].mean()):
            figures = common.cell(own), quoted.get(model, ""), len(own), f"{own['seconds'].median():.1f}"
            lines.append([dataset, f"`{model}`", *figures])
    return pd.DataFrame(lines, columns=["dataset", "recipe", "RMSE", "quoted", "seeds", "CPU seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(PLAN), choices=PLAN)
    parser.add_argument("--saved", action="store_true", help="publish the saved runs, and run nothing")
    parser.add_argument("--models", nargs="+", help="by default those planned for each dataset")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keep each run's full record in a new folder within this one")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for dataset in [] if args.saved else args.datasets:
        bench.run(dataset, "mean")  # so that no time includes imports or a download
        for model in args.models or PLAN[dataset]:
            for seed in args.seeds:
                run(dataset, model, seed, args.out)
    common.publish("leaderboard", table())
