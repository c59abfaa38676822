"""Every recipe through Python, a plain Trainer and the command line, on generated inputs that nothing was tuned to.

In the first table each fit is cut to a few steps, to find what is slow around the training. Imports are left out, and
each recipe runs in a forked process so that its peak memory is its own. The second table races each family's plain
recipe to the RMSE of its nearest peer, and needs `pip install ".[benchmarks]"`.
"""

import argparse
import contextlib
import gc
import io
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import common
import numpy as np
import pandas as pd
import peers
import torch
import yaml

import mcdl
from mcdl import cli
from mcdl.data.entries_file import EntriesFile
from mcdl.models.base.settings import instantiate
from mcdl.testing import plain_trainer

STEPS = 10
# Rows, columns and density. Methods that hold every cell, or that are made for tables and images, get their own.
INPUTS = {
    "small": {"sparse": (300, 400, 0.08), "dense": (60, 80, 0.2), "table": (300, 64, 0.8)},
    "large": {"sparse": (8000, 5000, 0.0125), "dense": (200, 300, 0.2), "table": (5000, 64, 0.8)},
}
TABLE_MODELS = "conv-ae", "linear-ae", "deep-ae", "pca", "table", "vae"
# peer: how to make it, and the recipes that it is nearest to
PEERS = {
    "Surprise's baseline": (partial(peers.surprise_peer, method="BaselineOnly"), ["bias"]),
    "Surprise's SVD": (partial(peers.surprise_peer, method="SVD"), ["dae", "gcmc", "srmgcnn", "dmgcnn"]),
    "cmfrec": (peers.cmfrec_peer, ["softimpute", "gmc", "grals"]),
    "myFM": (peers.myfm_peer, ["bayes"]),
    "IterativeImputer": (peers.sklearn_peer, ["pca", "table", "vae"]),
}


def kind(name: str) -> str:
    return "dense" if name.startswith(("mgcnn", "rmgcnn")) else "table" if name.startswith(TABLE_MODELS) else "sparse"


def generated(name: str, size: str) -> mcdl.DataModule:
    rows, cols, density = INPUTS[size][kind(name)]
    return mcdl.data.Synthetic(rows, cols, rank=7, density=density, noise=0.6, communities=11, seed=41)


def measure(name: str, size: str, accelerator: str) -> list[str]:
    data = generated(name, size)
    matrix, seconds = replace(data.given, image_shape=(1, 8, 8) if kind(name) == "table" else None), {}
    pairs = [np.random.default_rng(0).integers(n, size=len(matrix)) for n in matrix.shape]
    recipe, options = mcdl.recipes.read(name), {"max_steps": STEPS, "accelerator": accelerator}

    @contextlib.contextmanager
    def clock(what: str):
        gc.collect()
        start = time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()), mcdl.training.quietly():
            yield
        seconds[what] = time.perf_counter() - start

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        matrix.to_frame().to_csv("entries.csv", index=False)
        graphs = []
        for side, graph in ("row", matrix.row_graph), ("col", matrix.col_graph):
            pd.DataFrame(graph.edge_index.T.numpy(), columns=["source", "target"]).to_csv(f"{side}.csv", index=False)
            graphs += [f"--{side}-graph", f"{side}.csv"]
        Path("recipe.yaml").write_text(yaml.safe_dump({"model": recipe["model"], "trainer": options}))
        with clock("read"):
            _ = EntriesFile("entries.csv").given
        with clock("fit"):
            model = mcdl.fit(name, matrix, validation=0, **options)
        with clock("Trainer"):
            plain_trainer(**options).fit(instantiate(recipe["model"]), mcdl.data.InMemory(matrix))
        with clock("predict"):
            model.predict(*pairs)
        with clock("save"):
            model.save("model.ckpt")
        with clock("load"):
            mcdl.load("model.ckpt")
        with clock("command"):
            files = ["entries.csv", "--pairs", "entries.csv", *graphs, "--out", "out.csv"]
            failed = cli.main(["complete", *files, "--model", "recipe.yaml"])
    figures = {what: f"{value:.2f}" for what, value in seconds.items()} | ({"command": "refused"} if failed else {})
    return [f"`{name}`", "{:,} × {:,}".format(*matrix.shape), *figures.values(), f"{common.peak_gib():.1f}"]


def race(peer: str, size: str) -> Iterator[list[str]]:
    """The recipe's budget doubles from one step until it matches the peer's RMSE, or is the recipe's own."""
    make, names = PEERS[peer]
    data = generated(names[0], size)
    seconds, rmse = peers.timed(make("", data)[0], data)
    for name in names:
        config = mcdl.recipes.read(name)["model"]
        (whole := instantiate(config)).attach(data.given, 0)

        def fit(steps: int, whole: mcdl.Completer = whole) -> peers.Predict:
            model = whole.clone(**{"budget": steps} if steps < whole.budget else {})
            return mcdl.fit(model, data.given, validation=0, accelerator="cpu").predict

        for steps in (min(2**k, whole.budget) for k in itertools.count()):
            ours = peers.timed(partial(fit, steps), data)
            if ours[1] <= rmse or steps == whole.budget:
                break
        ratio = f"{seconds / ours[0]:.1f}×" if ours[1] <= rmse else "not reached"
        yield [
            f"`{name}`",
            size,
            peer,
            f"{rmse:.3f}",
            f"{seconds:.2f}",
            steps,
            f"{ours[1]:.3f}",
            f"{ours[0]:.2f}",
            ratio,
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=list(INPUTS), choices=INPUTS)
    parser.add_argument("--models", nargs="+", help="time only these, and publish nothing")
    parser.add_argument("--tables", nargs="+", default=["interfaces", "peers"], choices=["interfaces", "peers"])
    parser.add_argument("--accelerator", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    for module in "training", "cli.complete", *(f"models.{name}" for name in ("gcmc", "bayes", "srmgcnn")):
        __import__(f"mcdl.{module}")
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports a second's worth of torch
    columns = ["recipe", "input", "read", "`mcdl.fit`", "Trainer", "predict", "save", "load", "`complete`", "peak GiB"]
    for size in args.sizes * ("interfaces" in args.tables):
        lines = []
        for name in args.models or (n for n in mcdl.recipes.names() if not mcdl.testing.entries_for(n)[0].one_class):
            if args.accelerator == "cuda":  # starting CUDA in each process would drown the figures
                lines.append(measure(name, size, "cuda"))
            else:
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    lines.append(pool.submit(measure, name, size, "cpu").result())
            print(*lines[-1], flush=True)
        if not args.models:
            table = pd.DataFrame(lines, columns=columns)
            table = table.drop(columns="peak GiB") if args.accelerator == "cuda" else table
            common.publish(f"breadth-{size}-{args.accelerator}", table, common.machine(args.accelerator == "cuda"))
    if "peers" in args.tables and not args.models:
        lines = []
        for line in (line for size in args.sizes for peer in PEERS for line in race(peer, size)):
            lines.append(line)
            print(*line, flush=True)
        columns = ["recipe", "input", "peer", "its RMSE", "its seconds", "our steps", "RMSE", "seconds", "sooner"]
        common.publish("breadth-peers", pd.DataFrame(lines, columns=columns))
