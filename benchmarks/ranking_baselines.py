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

import numpy as np
import pandas as pd
import torch
from common import publish
from ranking_peers import to_scipy

import mcdl
from mcdl import bench
from mcdl.models.base.lists import score_lists

PEERS = {
    "implicit ALS": "ranking_peers.ImplicitALS",
    "implicit BM25 kNN": "ranking_peers.ImplicitKNN",
    "irspack iALS": "ranking_peers.IrspackALS",
    "irspack asymmetric kNN": "ranking_peers.IrspackKNN",
    "irspack EASE": "ranking_peers.IrspackEASE",
}
OURS = "popular", "itemknn", "ease", "ials", "lightgcn", "chebycf", "auto"
SEARCHES = [f"ml-1m/{model}" for model in ("itemknn", "ease", "ials", *PEERS.values(), "lightgcn")]
SEARCHES += [f"{dataset}/{model}" for dataset in ("gowalla", "yelp2018") for model in ("itemknn", "ials")]


def tune(args: argparse.Namespace) -> None:
    for dataset, model in (search.split("/") for search in args.searches or SEARCHES):
        trials = 30 if "knn" in model.lower() else 15
        study = bench.tune(dataset, model, args.out / f"{model}-{dataset}.yaml", trials, graphs=False, implicit=True)
        scores = f"{study.trials[0].value:.4f} → {study.best_value:.4f}"
        print(dataset, model, scores, study.best_trial.user_attrs["settings"], flush=True)
