"""The CayleyNet experiment: tell which of 15 communities a noisy signal marks, with one filter layer of each order."""

import argparse
from pathlib import Path

import common
import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn

from mcdl.matrix.sides import Graph
from mcdl.nn import CayleyFilter, ChebyshevFilter

COMMUNITY = torch.repeat_interleave(torch.arange(10, 40, 2))  # each node's; the 15 sizes run from 10 to 38
FILTERS = {"Chebyshev": ChebyshevFilter, "Cayley": CayleyFilter}
ORDERS = 1, 2, 3, 4, 6, 9, 12
FEATURES, NOISE = 32, 0.3


def community_graph() -> Graph:
    chance = torch.where(COMMUNITY[:, None] == COMMUNITY, 0.5, 0.002)
    return Graph.undirected(*torch.bernoulli(chance).triu(1).nonzero().T)


def signals(count: int) -> tuple[Tensor, Tensor]:
    """(count, nodes, 1) signals that are 1 on one community and 0 elsewhere, plus noise; and that community."""
    marked = torch.randint(15, (count,))
    return ((marked[:, None] == COMMUNITY) + NOISE * torch.randn(count, len(COMMUNITY)))[..., None], marked


def accuracy(kind: str, order: int, seed: int, steps: int) -> float:
    """Train filter, ReLU, mean over all nodes and softmax on fresh signals, and score 2,000 more."""
    torch.manual_seed(seed)
    graph, test = community_graph(), [signals(200) for _ in range(10)]
    layer = FILTERS[kind](1, FEATURES, order, normalized=False)
    head = nn.Sequential(nn.BatchNorm1d(FEATURES), nn.Linear(FEATURES, 15))

    def logits(x: Tensor) -> Tensor:
        return head(layer(x, *graph).relu().mean(1))

    optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)
    for _ in range(steps):
        x, marked = signals(64)
        optimizer.zero_grad()
        F.cross_entropy(logits(x), marked).backward()
        optimizer.step()
        schedule.step()
    head.eval()
    with torch.no_grad():
        return 100 * float(torch.cat([logits(x).argmax(1) == marked for x, marked in test]).float().mean())


def publish(runs: pd.DataFrame, hardware: str | None) -> None:
    stats = runs.groupby(["filter", "order"])["accuracy"].agg(["mean", "std"]).fillna(0)
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "order", "ylabel": "accuracy, %", "xticks": ORDERS})
    for kind in FILTERS:
        axes.errorbar(ORDERS, *stats.loc[kind].to_numpy().T, marker="o", capsize=3, label=kind)
    axes.legend(frameon=False)
    (folder := common.ROOT / "docs" / "images").mkdir(exist_ok=True)
    figure.savefig(folder / "communities.png", dpi=110)
    table = stats.apply(lambda line: f"{line['mean']:.1f} ± {line['std']:.1f}", axis=1).unstack()
    common.publish("communities", table.rename_axis(index="order").reset_index(), hardware)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--save", type=Path, help="write the runs to this CSV file, and publish nothing")
    parser.add_argument("--saved", type=Path, nargs="+", help="publish from such files, and run nothing")
    args = parser.parse_args()
    if args.saved:
        runs = pd.concat(map(pd.read_csv, args.saved))
    else:
        cases = [(kind, order, seed) for seed in args.seeds for kind in FILTERS for order in ORDERS]
        runs = pd.DataFrame(cases, columns=["filter", "order", "seed"])
        runs = runs.assign(accuracy=[accuracy(*case, args.steps) for case in cases], machine=common.machine())
    if args.save:
        runs.to_csv(args.save, index=False)
    else:
        publish(runs, runs["machine"].iloc[0])
