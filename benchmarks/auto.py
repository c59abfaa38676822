"""`auto` beside `bayes` and the best quoted figures, and what each source of the second stage adds.

Each result is saved as it comes, and is not measured again. `--tables sources` reads no test entry.
"""

import argparse
import json
from pathlib import Path

import common
import numpy as np
import pandas as pd
import torch

import mcdl
from mcdl import bench
from mcdl.data import InMemory, MovieLens
from mcdl.nn.metrics import Metrics

DATASETS = ["davis", "kiba", "coat", "hangzhou", "birmingham", "ml-100k", "ml-1m"]
DATASETS += ["ml-100k-monti", "flixster", "douban", "yahoo-music"]
SOURCES = [["columns"], ["rows"], ["columns", "rows"], ["columns", "rows", "order"], ["columns", "rows", "times"]]
ABLATED = {"davis": SOURCES[:3], "kiba": SOURCES[:3], "birmingham": SOURCES[:4], "ml-100k": [*SOURCES[:3], SOURCES[4]]}


def opened(name: str) -> mcdl.DataModule:
    """MovieLens has its times and no graphs. ML-1M's test lines are those of myFM's figure with times."""
    if name == "ml-1m":
        lines = MovieLens(name).ratings()
        test = np.isin(np.arange(len(lines)), np.random.RandomState(0).permutation(len(lines))[:100_021])
        return InMemory(*(mcdl.PartialMatrix.from_frame(lines[part], times="time") for part in (~test, test)))
    return MovieLens(name, times=True, graphs=False) if name == "ml-100k" else bench.dataset(name)


def accuracy(name: str) -> list[dict[str, str]]:
    data = opened(name)
    auto = mcdl.fit("auto", data.given)
    bayes = auto.members[0] if auto.weights[0] else mcdl.fit("bayes", data.given)  # the same fit either way
    metrics, cases = Metrics.of(data), {name: (data.test, None)}
    if name == "coat":
        cases["coat-disjoint"] = bench.dataset("coat-disjoint").test, None
    if data.test.times is not None:
        cases[f"{name}, with times"] = data.test, data.test.times

    def score(predictions: torch.Tensor, test: mcdl.PartialMatrix) -> str:
        metrics.reset()
        metrics.update(predictions, test.values, test.rows)
        return f"{float(metrics.compute()[metrics.monitor]):#.4g}"

    lines = []
    for label, (test, times) in cases.items():
        pairs = test.indices_in(auto.matrix)
        mean, std = auto.estimate(*pairs, times), auto.estimate_std(*pairs, times)
        found = {"`bayes`": bayes.estimate(*pairs), "first stage": auto.first_mean(*pairs), "`auto`": mean}
        line = {"": label, "metric": metrics.monitor.upper()} | {key: score(p, test) for key, p in found.items()}
        line["coverage"] = f"{((mean - test.values).abs() <= 1.645 * std).double().mean():.1%}"
        lines.append(line | {"best quoted": best_quoted(label, metrics.monitor)})
    print(name, auto.summary, *lines, sep="\n", flush=True)
    return lines


def best_quoted(label: str, metric: str) -> str:
    """Of the figures that use timestamps if the line does, and otherwise of the rest."""
    quoted = bench.published(label.partition(",")[0])
    timed = quoted["side_information"].str.contains("timestamps")
    quoted = quoted[(quoted["metric"] == metric) & (timed == ("times" in label)) & (quoted["method"] != "GHRS")]
    return "".join(
        f"*{best.as_quoted}* ({best.method}{', unconfirmed' * (best.kind == 'unconfirmed')})"
        for best in quoted.head(1).itertuples()
    )


def sources(name: str) -> list[dict[str, str]]:
    """The change in held-out RMSE, over a short chain of `bayes`, or over `gp` where the columns are times."""
    first = mcdl.models.GaussianProcess() if name == "birmingham" else mcdl.models.BayesianFactors(budget=60)
    line, matrix = {"": name}, opened(name).given
    for chosen in ABLATED[name]:
        rmse = mcdl.fit(mcdl.Refined(first, folds=3, sources=chosen), matrix).stage_rmse
        line[" + ".join(chosen)] = f"{rmse[1 + ('times' in chosen)] / rmse[0] - 1:+.1%}"
    return [line]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="*", default=DATASETS, choices=DATASETS)
    parser.add_argument("--tables", nargs="+", default=["accuracy", "sources"], choices=["accuracy", "sources"])
    parser.add_argument("--out", type=Path, default=common.ROOT / "results" / "auto", help="where results are saved")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for table in args.tables:
        measure, names = (accuracy, DATASETS) if table == "accuracy" else (sources, list(ABLATED))
        files = {name: args.out / f"{table}-{name}.json" for name in names}
        for name in args.datasets:
            if name in files and not files[name].exists():
                files[name].write_text(json.dumps(measure(name)))
        lines = [line for file in files.values() if file.exists() for line in json.loads(file.read_text())]
        common.publish(f"auto-{table}", pd.DataFrame(lines))
