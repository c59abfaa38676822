"""The one-class baselines beside those of `implicit`, `irspack` and PyG. It needs `pip install implicit irspack`.

python benchmarks/ranking_baselines.py tune [DATASET/MODEL ...]   the searches behind the recipes; validation only
python benchmarks/ranking_baselines.py accuracy                   ML-1M made implicit
python benchmarks/ranking_baselines.py large                      Gowalla and Yelp2018
python benchmarks/ranking_baselines.py speed                      implicit's ALS and PyG's LightGCN, on Gowalla
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import publish
from ranking_peers import to_scipy

import mcdl
from mcdl import bench
from mcdl.bench import tables
from mcdl.bench.progress import ProgressBar
from mcdl.models.base.lists import score_lists
from mcdl.models.base.settings import instantiate

PEERS = {
    "implicit ALS": "ranking_peers.ImplicitALS",
    "implicit BM25 kNN": "ranking_peers.ImplicitKNN",
    "irspack iALS": "ranking_peers.IrspackALS",
    "irspack asymmetric kNN": "ranking_peers.IrspackKNN",
    "irspack EASE": "ranking_peers.IrspackEASE",
}
IMPLICIT_ON_GOWALLA = {"factors": 128, "regularization": 30.0, "alpha": 50.0}
OURS = "popular", "itemknn", "ease", "ials", "chebycf", "auto"
SEARCHES = [f"ml-1m/{model}" for model in ("itemknn", "ease", "ials", "chebycf", *list(PEERS.values())[:-1])]
SEARCHES += [f"{dataset}/{model}" for dataset in ("gowalla", "yelp2018") for model in ("itemknn", "ials")]


def tune(args: argparse.Namespace) -> None:
    for dataset, model in (search.split("/") for search in args.searches or SEARCHES):
        trials = 15 if "knn" not in model.lower() else 50 if (dataset, model) == ("ml-1m", "itemknn") else 30
        study = bench.tune(dataset, model, args.out / f"{model}-{dataset}.yaml", trials, graphs=False, implicit=True)
        scores = f"{study.trials[0].value:.4f} → {study.best_value:.4f}"
        print(dataset, model, scores, study.best_trial.user_attrs["settings"], flush=True)


def table(results: pd.DataFrame, against: str | None = None) -> pd.DataFrame:
    """Each dataset's lines of the benchmark's own table."""
    columns = ["model", "Recall@20", "NDCG@20"]
    parts = []
    for section in tables.sections(results, against):
        gap = section.measured.columns[2]
        cells = section.measured[[*columns, *[gap, "seeds"] * bool(against)]]
        quoted = section.quoted[section.quoted["recipe"] != ""].groupby("recipe")
        figures = {
            recipe: " / ".join(own.set_index("metric")["as_quoted"][["recall@20", "ndcg@20"]]) for recipe, own in quoted
        }
        parts.append(
            cells.assign(quoted=cells["model"].map(figures)) if cells["model"].isin(list(figures)).any() else cells
        )
    return pd.concat(parts)


def accuracy(args: argparse.Namespace) -> None:
    options: dict[str, Any] = {"out": args.out, "graphs": False, "implicit": True, "watchers": [ProgressBar()]}
    results = bench.run("ml-1m", PEERS | {name: name for name in OURS}, args.seeds, **options)
    slow = bench.run("ml-1m", "lightgcn", 1, **options)
    results = pd.concat([results, slow], ignore_index=True).assign(graphs=True)  # or each name would say "no graphs"
    publish("ranking-ml-1m", table(results, "auto"))


def large(args: argparse.Namespace) -> None:
    results = bench.run(["gowalla", "yelp2018"], args.models, out=args.out, watchers=[ProgressBar()])
    parts = {name: table(runs) for name, runs in results.groupby("dataset")}
    publish("ranking-baselines", pd.concat(parts, names=["dataset"]).reset_index(0))


def fastest(jobs: dict[str, Callable[[], Any]], repeats: int) -> dict[str, tuple[float, Any]]:
    """The jobs take turns. For each, its least time and its result."""
    found = dict.fromkeys(jobs, (np.inf, None))
    for _ in range(repeats):
        for name, job in jobs.items():
            start, result = time.perf_counter(), job()
            found[name] = min(found[name][0], time.perf_counter() - start), result
    return found


def lists_speed(data: mcdl.DataModule) -> pd.DataFrame:
    """From the training entries in memory to every user's top 20."""
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    clicks, users = to_scipy(data.given), np.arange(data.given.shape[0])

    def theirs() -> pd.DataFrame:
        with threadpool_limits(1, "blas"):  # as its documentation asks
            model = AlternatingLeastSquares(**IMPLICIT_ON_GOWALLA, num_threads=torch.get_num_threads(), random_state=0)
            model.fit(clicks, show_progress=False)
            cols = model.recommend(users, clicks, N=20)[0]
        return pd.DataFrame(
            {"row": users.repeat(20), "rank": np.tile(np.arange(1, 21), len(users)), "col": cols.ravel()}
        )

    def ours() -> pd.DataFrame:
        model = instantiate(mcdl.recipes.read("itemknn", "gowalla")["model"])
        return mcdl.fit(model, data.given, accelerator="cpu").recommend(k=20)

    found, lines = fastest({"implicit ALS": theirs, "itemknn": ours}, repeats=2), []
    for name, (seconds, lists) in found.items():
        recall, ndcg, _ = score_lists(lists, data.test, [20]).mean()
        lines.append(
            [name, f"{recall:.4f}", f"{ndcg:.4f}", f"{seconds:.1f}", f"{found['implicit ALS'][0] / seconds:.1f}×"]
        )
    return pd.DataFrame(lines, columns=["model", "Recall@20", "NDCG@20", "seconds", "speed"])


def step_speed(data: mcdl.DataModule) -> pd.DataFrame:
    """The loss, its gradient and Adam's update, with the paper's sizes and the same batch and optimiser."""
    from torch_geometric.nn import LightGCN

    ours = mcdl.models.LightGCN(rank=64, layers=3, batch_size=1024)
    ours.attach(data.given, 0)
    batch, graph, (users, items) = next(iter(ours.configure_sampler())), ours.graph, data.given.shape
    nodes = torch.stack([batch.rows, users + batch.cols, users + batch.negatives[:, 0]])

    def stepper(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        return lambda: (optimizer.zero_grad(), loss().backward(), optimizer.step())

    def theirs(edges: torch.Tensor, **options: Any) -> Callable[[], None]:
        model, pairs = LightGCN(users + items, 64, 3, **options), torch.cat([nodes[[0, 1]], nodes[[0, 2]]], 1)
        return stepper(model, lambda: model.recommendation_loss(*model(edges, pairs).chunk(2), nodes.flatten()))

    normalised = torch.sparse_csr_tensor(*graph.pattern.csr, graph.values, graph.shape)
    jobs = {
        "PyG, with an edge_index": theirs(torch.stack([graph.rows, graph.cols])),
        "PyG, with a CSR matrix normalised beforehand": theirs(normalised, normalize=False),
        "lightgcn": stepper(ours, lambda: ours.loss(batch)),
    }
    times = {name: seconds for name, (seconds, _) in fastest(jobs, repeats=5).items()}
    lines = [[name, f"{1000 * own:.0f}", f"{own / times['lightgcn']:.1f}×"] for name, own in times.items()]
    return pd.DataFrame(lines, columns=["model", "ms per step", "time against ours"])


def speed(args: argparse.Namespace) -> None:
    data = bench.dataset("gowalla")
    publish("ranking-speed", lists_speed(data))
    publish("lightgcn-step", step_speed(data))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = {job.__name__: job for job in (tune, accuracy, large, speed)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("searches", nargs="*", metavar="DATASET/MODEL")
    parser.add_argument("--models", nargs="+", default=["popular", "itemknn", "ials"], help="for large")
    parser.add_argument("--seeds", type=int, default=3, help="for accuracy")
    parser.add_argument("--out", type=Path, default=Path("results/ranking-baselines"))
    jobs[(args := parser.parse_args()).job](args)
