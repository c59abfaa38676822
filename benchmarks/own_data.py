"""Speed on a user's own data, and the accuracy of folding in new rows.

python benchmarks/own_data.py                                        # timings, about a minute
python benchmarks/own_data.py --fold-in dae bayes dmgcnn blend       # two fits of each on ML-1M
python benchmarks/own_data.py --fold-in bayes --out DIR              # the same in parts, then:
python benchmarks/own_data.py --publish DIR
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np
import pandas as pd
import torch

import mcdl
from mcdl.io.text import write_csv

# Reading runs in a process of its own, so that its peak memory is its own. Imports are not timed.
READ = """
import sys, time, mcdl.matrix.partial
from mcdl.data.file_set import FileSet
start = time.perf_counter()
FileSet(sys.argv[1]).matrix()
seconds = time.perf_counter() - start
print(seconds, next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) / 2**20)
"""


def seconds(work, repeats=3):
    """The median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def reading(size, folder):
    """A file like MovieLens 10M's, with timestamps."""
    rng, width = np.random.default_rng(0), 10_700
    users = np.arange(size) // 143
    films = (rng.integers(width, size=users[-1] + 1)[users] + np.arange(size) % 143 * 73) % width
    ratings = {"rating": rng.integers(1, 11, size) / 2, "timestamp": rng.integers(8 * 10**8, 12 * 10**8, size)}
    frame = pd.DataFrame({"userId": users, "movieId": films} | ratings)
    write_csv(frame, path := folder / "ratings.csv")
    runs = [subprocess.check_output([sys.executable, "-c", READ, path]).split() for _ in range(3)]
    taken, peak = np.median(np.array(runs, dtype=float), 0)
    yield f"Read {size:,} entries into a `PartialMatrix`", f"{taken:.2f}", f"{peak:.2f}"


def serving(name, size):
    """The time to predict does not depend on the length of the chain, so it is a short one."""
    matrix = mcdl.data.MovieLens(name, graphs=False).given
    model = mcdl.fit(mcdl.models.BayesianFactors(budget=40), matrix, validation=0, accelerator="cpu")
    rng = np.random.default_rng(0)
    rows, cols = (rng.choice(names, size) for names in (matrix.row_labels, matrix.col_labels))
    tasks = {
        f"Predict {size:,} pairs: `bayes` on {name}": lambda: model.predict(rows, cols),
        "The same, with `std`": lambda: model.predict(rows, cols, return_std=True),
        f"The top 10 for all {matrix.shape[0]:,} users": model.recommend,
    }
    return [(task, f"{seconds(work):.2f}", "") for task, work in tasks.items()]


def starting(folder):
    for task, args in {
        "`mcdl --help`": ["--help"],
        "`mcdl complete` with a mistyped path": ["complete", folder / "absent.csv", "--out", folder / "out.csv"],
    }.items():
        command = [sys.executable, "-m", "mcdl", *args]
        yield task, f"{seconds(lambda command=command: subprocess.run(command, capture_output=True)):.2f}", ""


def fold_in(name, dataset, validation):
    """Leave a tenth of the users out, fold them in, and score their held-out entries beside a fit that had them."""
    data = mcdl.data.MovieLens(dataset, graphs=False)
    given, held = (data.train, data.val) if validation else (data.given, data.test)
    order = torch.from_numpy(np.random.default_rng(0).permutation(given.shape[0]))
    late, early = (part.sort().values for part in order.tensor_split([len(order) // 10]))
    newcomers, others = (given.take_rows(rows, given.row_labels[rows.numpy()]) for rows in (late, early))
    held = held.to_frame()
    held = held[held["row"].isin(newcomers.row_labels) & held["col"].isin(given.col_labels)]

    def rmse(predictions):
        return float(np.sqrt(np.mean((predictions - held["value"]) ** 2)))

    model = mcdl.fit(name, others).cpu()
    cells = model.fold_in(newcomers)
    folded = rmse(cells.to_numpy()[cells.index.get_indexer(held["row"]), cells.columns.get_indexer(held["col"])])
    singles = [newcomers.take_rows(torch.tensor([k])) for k in range(30)]
    latency = np.median([seconds(lambda one=one: model.fold_in(one), 1) for one in singles])
    print(f"{name}: folded in {folded:.4f}, {1000 * latency:.1f} ms", flush=True)
    full = rmse(mcdl.fit(name, given).predict(held["row"], held["col"]))
    return {
        "model": f"`{name}`",
        "RMSE, retrained": f"{full:.4f}",
        "RMSE, folded in": f"{folded:.4f}",
        "difference": f"{folded - full:+.4f}",
        "ms for one user": f"{1000 * latency:.1f}",
        "machine": common.machine(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fold-in", nargs="+", metavar="MODEL")
    parser.add_argument("--out", type=Path, help="keep the fold-in results here, and publish nothing")
    parser.add_argument("--publish", type=Path, metavar="DIR", help="publish the fold-in results in this folder")
    parser.add_argument("--validation", action="store_true", help="score validation entries, and publish nothing")
    parser.add_argument("--small", action="store_true", help="a quick check on ML-100K that publishes nothing")
    args = parser.parse_args()
    dataset, size = ("ml-100k", 10**5) if args.small else ("ml-1m", 10**7)
    if not (args.fold_in or args.publish):
        with tempfile.TemporaryDirectory() as folder:
            lines = [*reading(size, Path(folder)), *serving(dataset, size // 10), *starting(Path(folder))]
        table = pd.DataFrame(lines, columns=["task", "seconds", "peak GiB"])
        print(table.to_string()) if args.small else common.publish("own-data-speed", table)
        return
    results = (
        [json.loads(path.read_text()) for path in sorted(args.publish.rglob("fold-in-*.json"))] if args.publish else []
    )
    for name in args.fold_in or []:
        results.append(fold_in(name, dataset, args.validation or args.small))
        print(results[-1], flush=True)
        if args.out:
            args.out.mkdir(parents=True, exist_ok=True)
            (args.out / f"fold-in-{name}.json").write_text(json.dumps(results[-1]))
    if not (args.out or args.validation or args.small):
        table = pd.DataFrame(results)
        sys.argv[1:] = ["--fold-in", *table["model"].str.strip("`")]  # the command that gives the same table at once
        common.publish("fold-in", table.drop(columns="machine"), "; ".join(table["machine"].unique()))


if __name__ == "__main__":
    main()
