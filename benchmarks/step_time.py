"""Time a training step of sRMGCNN at the paper's size, beside the same network on PyG and on dense matrices.

Every contender trains through `mcdl.fit`, alone in a fresh process, so that its peak memory is its own.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import common
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from pytorch_lightning import Callback
from torch import Tensor, nn

import mcdl
from mcdl.data import Monti, Synthetic
from mcdl.graphs import laplacian
from mcdl.matrix import PartialMatrix
from mcdl.matrix.sides import Graph
from mcdl.models import RMGCNN, Completer, SeparableRMGCNN
from mcdl.nn.sparse import Entries, SparseMatrix

RANK, STEPS, ORDER, FEATURES = 10, 10, 5, 32
DATASETS = "ml-100k-monti", "flixster"


class DenseChebyshev(nn.Module):
    """The filter with every polynomial of the Laplacian stored as a dense matrix."""

    def __init__(self, graph: Graph, size: int) -> None:
        super().__init__()
        rescaled = SparseMatrix.from_edges(*laplacian(graph, size), size).to_dense() - torch.eye(size)
        self.polynomials, self.linear = [torch.eye(size), rescaled], nn.Linear(ORDER * RANK, FEATURES)
        while len(self.polynomials) < ORDER:
            self.polynomials.append(2 * rescaled @ self.polynomials[-1] - self.polynomials[-2])

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        return self.linear(torch.cat([polynomial @ x for polynomial in self.polynomials], 1))


class Factor(nn.Module):
    """One side's diffusion, from stock layers."""

    def __init__(self, convolution: nn.Module, graph: Graph, size: int) -> None:
        super().__init__()
        self.convolution, self.graph, self.start = convolution, graph, 0.1 * torch.randn(size, RANK)
        self.cell, self.output = nn.LSTMCell(FEATURES, FEATURES), nn.Linear(FEATURES, RANK)

    def forward(self) -> Tensor:
        x, state = self.start, None
        for _ in range(STEPS):
            state = self.cell(self.convolution(x, *self.graph).relu(), state)
            x = x + self.output(state[0]).tanh()
        return x


class OnChebConv(Completer):
    """sRMGCNN on PyG's `ChebConv`. It shares our loss on observed entries."""

    def convolution(self, graph: Graph, size: int) -> nn.Module:
        from torch_geometric.nn import ChebConv

        return ChebConv(RANK, FEATURES, ORDER)

    def build(self, matrix: Any) -> None:
        sides = zip((matrix.row_graph, matrix.col_graph), matrix.shape, strict=True)
        self.w, self.h = (Factor(self.convolution(*side), *side) for side in sides)

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.w(), self.h()


class Dense(OnChebConv):
    """The authors' formulation: dense Laplacians, a masked m × n loss, and Dirichlet energies of the whole matrix."""

    def convolution(self, graph: Graph, size: int) -> nn.Module:
        return DenseChebyshev(graph, size)

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        self.mask, self.cells = self.entries.mask.to_dense(), self.entries.to_dense()
        self.laplacians = [sum(side.convolution.polynomials[:2]) for side in (self.w, self.h)]

    def loss(self, batch: Entries) -> Tensor:
        x = F.linear(*self.factors())
        energy = (x.T @ self.laplacians[0] @ x).trace() + (x @ self.laplacians[1] @ x.T).trace()
        return (self.mask * (x - self.cells)).square().sum() / len(batch) + 1e-10 * energy


class Stopwatch(Callback):
    """The time from the end of each step to the end of the next, so Lightning's share counts too."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *args: Any) -> None:
        self.ends.append(time.perf_counter())


def measure(cls: type[Completer], settings: dict[str, Any], matrix: PartialMatrix, steps: int) -> tuple[float, float]:
    """The median milliseconds of a step, the first aside, and the peak memory of the process."""
    watch = Stopwatch()
    mcdl.fit(cls(lr=1e-3, **settings), matrix, validation=0, max_steps=steps + 1, accelerator="cpu", callbacks=[watch])
    return 1000 * float(np.median(np.diff(watch.ends))), common.peak_gib()


def alone(*args: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *args).result()


def step_times(steps: int) -> pd.DataFrame:
    size = {"rank": RANK, "steps": STEPS, "order": ORDER, "features": FEATURES}
    contenders = {
        "mcdl": (SeparableRMGCNN, size, steps),
        "mcdl, Cayley filters": (SeparableRMGCNN, size | {"filter": "cayley"}, steps // 2),
        "PyG's `ChebConv`": (OnChebConv, {}, steps // 2),
        "dense": (Dense, {}, steps // 15),
    }
    lines = []
    for dataset in DATASETS:
        matrix = Monti(dataset).given
        # A shared machine's speed drifts, so the contenders take turns, and each one's median round counts.
        rounds = [
            [alone(cls, settings, matrix, max(1, n)) for cls, settings, n in contenders.values()] for _ in range(3)
        ]
        print(dataset, "ms in each round:", np.array(rounds)[..., 0].T.round().tolist(), flush=True)
        found = dict(zip(contenders, np.median(rounds, 0), strict=True))
        for name, (ms, gib) in found.items():
            lines.append([dataset, name, f"{ms:,.0f}", f"{ms / found['mcdl'][0]:.1f}×", f"{gib:.2f}"])
    return pd.DataFrame(lines, columns=["dataset", "sRMGCNN on", "ms a step", "against mcdl", "peak GiB"])


def cayley_times(steps: int) -> pd.DataFrame:
    lines = []
    for nodes in 1_000, 4_000, 16_000:
        matrix: Any = Synthetic(nodes, nodes, density=10 / nodes).given
        edges = (len(matrix.row_graph.edge_weight) + len(matrix.col_graph.edge_weight)) // 2
        ms = measure(SeparableRMGCNN, {"filter": "cayley", "folds": 2}, matrix, max(1, steps // 15))[0]
        lines.append([f"{2 * nodes:,}", f"{edges:,}", f"{ms:,.0f}", f"{1000 * ms / edges:.1f}"])
    return pd.DataFrame(lines, columns=["nodes", "edges", "ms a step", "µs an edge"])


def full_times() -> pd.DataFrame:
    matrix, lines = Monti("ml-100k-monti").given, []
    for name in "mgcnn", "rmgcnn", "rmgcnn-paper":
        model = mcdl.recipes.read(name)["model"]
        cls = getattr(mcdl.models, model["class_path"].rpartition(".")[2])
        settings = {key: value for key, value in model["init_args"].items() if key != "lr"}
        ms, gib = alone(cls, settings, matrix, 1)
        estimate = RMGCNN.memory(cls(**settings), matrix.shape) / 2**30
        lines.append([f"`{name}`", f"{ms / 1000:.1f}", f"{estimate:.1f}", f"{gib:.1f}"])
    return pd.DataFrame(lines, columns=["recipe", "seconds a step", "estimated GiB", "peak GiB of the process"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=29, help="how many steps of the fastest contender to time")
    parser.add_argument("--full", action="store_true", help="time the full-matrix networks instead; needs 8 GiB")
    args = parser.parse_args()
    if args.full:
        common.publish("full-step-time", full_times())
    else:
        common.publish("step-time", step_times(args.steps))
        common.publish("cayley-step-time", cayley_times(args.steps))
