"""Every recipe through Python, a plain Trainer and the command line, on generated inputs that nothing was tuned to.

Each fit is cut to a few steps, so this finds what is slow around the training; the other scripts time whole fits and
peers. Imports are timed once and left out, and each recipe runs in a forked process so that its peak memory is its own.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import common
import numpy as np
import pandas as pd
import torch
import yaml

import mcdl
from mcdl import cli
from mcdl.data.entries_file import EntriesFile
from mcdl.models.settings import instantiate
from mcdl.testing import plain_trainer

STEPS = 10
# Rows, columns and density. Methods that hold every cell, or that are made for tables and images, get their own.
INPUTS = {
    "small": {"sparse": (300, 400, 0.08), "dense": (60, 80, 0.2), "table": (300, 64, 0.8)},
    "large": {"sparse": (8000, 5000, 0.0125), "dense": (200, 300, 0.2), "table": (5000, 64, 0.8)},
}
TABLE_MODELS = "conv-ae", "linear-ae", "deep-ae", "pca", "table", "vae"


def kind(name: str) -> str:
    return "dense" if name.startswith(("mgcnn", "rmgcnn")) else "table" if name.startswith(TABLE_MODELS) else "sparse"


def measure(name: str, size: str, accelerator: str) -> list[str]:
    rows, cols, density = INPUTS[size][kind(name)]
    data = mcdl.data.Synthetic(rows, cols, rank=7, density=density, noise=0.6, communities=11, seed=41)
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
    return [f"`{name}`", f"{rows:,} × {cols:,}", *figures.values(), f"{common.peak_gib():.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=list(INPUTS), choices=INPUTS)
    parser.add_argument("--models", nargs="+", help="time only these, and publish nothing")
    parser.add_argument("--accelerator", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    for module in "training", "cli.complete", *(f"models.{name}" for name in ("gcmc", "bayes", "srmgcnn")):
        __import__(f"mcdl.{module}")
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports a second's worth of torch
    columns = ["recipe", "input", "read", "`mcdl.fit`", "Trainer", "predict", "save", "load", "`complete`", "peak GiB"]
    for size in args.sizes:
        lines = []
        for name in args.models or mcdl.recipes.names():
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
