"""The graph filters on one-class data. Each run has a process of its own, whose peak memory is reported.

python benchmarks/ranking.py records   Gowalla and Yelp2018: fit, and list the top 20 for every user
python benchmarks/ranking.py growth    a synthetic matrix, and one with ten times the users, items and entries
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import common
import numpy as np
import pandas as pd

import mcdl
from mcdl import bench
from mcdl.models.base.lists import score_lists
from mcdl.models.base.settings import instantiate

DATASETS, MODELS = ["gowalla", "yelp2018"], ["popular", "chebycf", "auto"]
LISTED = 2000


def record(dataset: str, name: str) -> list[str]:
    data = bench.dataset(dataset)
    train, start = data.given, time.perf_counter()
    model = mcdl.fit(instantiate(mcdl.recipes.read(name, dataset)["model"]), train)
    fitted, lists = time.perf_counter(), model.recommend(k=20)
    costs = f"{fitted - start:.1f}", f"{time.perf_counter() - fitted:.1f}", f"{common.peak_gib():.2f}"
    scores = score_lists(lists, data.test, [20]).mean()
    return [dataset, f"`{name}`", f"{scores['recall@20']:.4f}", f"{scores['ndcg@20']:.4f}", *costs]


def synthetic(users: int) -> mcdl.PartialMatrix:
    """As many items as users, in communities of 500 with skewed popularity. A fifth of the entries fall anywhere."""
    rng, rows = np.random.default_rng(0), np.arange(users).repeat(25)
    groups = np.where(rng.random(len(rows)) < 0.8, rows // 500, rng.integers(users // 500, size=len(rows)))
    return mcdl.PartialMatrix.from_entries(rows, 500 * groups + (500 * rng.random(len(rows)) ** 2).astype(int))


def growth(users: int) -> list[str]:
    matrix, start = synthetic(users), time.perf_counter()
    model, fitted = mcdl.fit("auto", matrix), time.perf_counter()
    model.recommend(range(LISTED), k=20)
    costs = f"{fitted - start:.1f}", f"{time.perf_counter() - fitted:.1f}", f"{common.peak_gib():.2f}"
    return [f"{users:,} × {matrix.shape[1]:,}", f"{len(matrix):,}", *costs]


def alone(function: Callable[..., list[str]], *args: Any) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        line = pool.submit(function, *args).result()
    print(*line, file=sys.stderr, flush=True)
    return line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["records", "growth"])
    parser.add_argument("--datasets", nargs="+", default=DATASETS, help="the other lines are kept")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--untimed", action="store_true", help="leave the seconds out, as on a busy machine")
    parser.add_argument("--users", type=int, default=10_000, help="of the smaller matrix; a multiple of 500")
    args = parser.parse_args()
    if args.table == "records":
        columns = ["dataset", "model", "Recall@20", "NDCG@20", "fit, s", "all lists, s", "peak GiB"]
        table = pd.DataFrame(
            [alone(record, data, name) for data in args.datasets for name in args.models], columns=columns
        )
        if args.untimed:
            table[columns[4:6]] = ""
        if (saved := common.ROOT / "benchmarks/results/ranking-records.csv").exists():
            table = pd.concat([table, pd.read_csv(saved, dtype=str)]).drop_duplicates(["dataset", "model"])
        common.publish("ranking-records", table.sort_values(["dataset", "Recall@20"]))
    else:
        columns = ["users × items", "entries", "fit, s", f"{LISTED:,} lists, s", "peak GiB"]
        lines = [alone(growth, users) for users in (args.users, 10 * args.users)]
        common.publish("ranking-growth", pd.DataFrame(lines, columns=columns))
