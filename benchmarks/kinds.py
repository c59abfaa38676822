"""Every plain recipe on every kind of matrix: its test RMSE over that of the better of `bias` and the column means.

A star marks a loss by more than noise. The script exits with 1 if there is one.
"""

import argparse
import sys
from multiprocessing import get_context

import common
import pandas as pd
import torch

import mcdl
from mcdl.data.kinds import KINDS
from mcdl.testing import against_averages, entries_for

RECIPES = [name for name in mcdl.recipes.names() if name not in ("mean", "bias") and not name.endswith("-paper")]
RECIPES = [name for name in RECIPES if not entries_for(name)[0].one_class]


def line(name: str, seed: int) -> list[str]:
    torch.set_num_threads(1)
    found = [against_averages(name, kind, seed) for kind in KINDS]
    cells = [f"`{name}`", *(f"{ratio:.3f}{'*' * loses}" for ratio, loses in found)]
    print(*cells, file=sys.stderr, flush=True)
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=RECIPES, choices=RECIPES, help="the other lines are kept")
    parser.add_argument("--seed", type=int, default=1, help="the safeguards were developed on seeds 0 and 100")
    parser.add_argument("--jobs", type=int, default=1, help="recipes at once")
    args = parser.parse_args()
    with get_context("spawn").Pool(args.jobs) as pool:
        lines = pool.starmap(line, [(name, args.seed) for name in args.models], chunksize=1)
    table, saved = pd.DataFrame(lines, columns=["recipe", *KINDS]), common.ROOT / "benchmarks/results/kinds.csv"
    if saved.exists():
        table = pd.concat([table, pd.read_csv(saved, dtype=str)]).drop_duplicates("recipe").sort_values("recipe")
    common.publish("kinds", table)
    sys.exit(any("*" in cell for cells in lines for cell in cells))
