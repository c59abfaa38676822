"""The plain recipes on new random splits with shuffled labels: RMSE, coverage, and `bayes` on a longer chain.

Only the training entries of each dataset are split; its test part stays closed.
"""

import argparse
from pathlib import Path

import common
import numpy as np
import pandas as pd
import torch

import mcdl
from mcdl.models.bayes.defaults import SWEEPS

# dataset: the number of splits
SPLITS = {"ml-100k-monti": 2, "flixster": 3, "douban": 1, "yahoo-music": 5}
MODELS = ["bias", "bayes", "bayes, another seed", "bayes, 5 × longer", "dmgcnn", "blend"]


def relabelled(matrix: mcdl.PartialMatrix, seed: int) -> mcdl.PartialMatrix:
    rng = np.random.default_rng(seed)
    rows, cols = (torch.from_numpy(rng.permutation(size)) for size in matrix.shape)
    sides = (rows, matrix.row_graph), (cols, matrix.col_graph)
    graphs = [graph and (*names[graph.edge_index], graph.edge_weight) for names, graph in sides]
    return mcdl.PartialMatrix.from_entries(rows[matrix.rows], cols[matrix.cols], matrix.values, *graphs)


def measure(dataset: str, name: str) -> dict:
    given, errors, covered = mcdl.bench.dataset(dataset, 0).given, [], []
    for split in range(SPLITS[dataset]):
        train, held = relabelled(given, split).split(0.1, seed=100 + split)
        recipe = mcdl.models.BayesianFactors(budget=5 * SWEEPS) if "longer" in name else name.split(",")[0]
        model, frame = mcdl.fit(recipe, train, seed=split + 50 * ("another" in name)), held.to_frame()
        errors.append(model.predict(frame["row"], frame["col"]) - frame["value"])
        if model.has_std:
            covered.append(abs(errors[-1]) < 1.645 * model.predict(frame["row"], frame["col"], return_std=True)[1])
    rmse = np.sqrt(np.mean(np.concatenate(errors) ** 2))
    text = f"{rmse:.{2 if rmse > 5 else 4}f}" + (f", {np.concatenate(covered).mean():.1%}" if covered else "")
    print(dataset, name, text, flush=True)
    return {"dataset": f"{dataset} ({SPLITS[dataset]})", "model": name, "cell": text}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(SPLITS), choices=SPLITS)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--out", type=Path, help="save the figures in this file, and publish nothing")
    parser.add_argument("--saved", type=Path, nargs="+", help="publish from such files, and run nothing")
    args = parser.parse_args()
    if args.saved:
        found = pd.concat(map(pd.read_csv, args.saved))
    else:
        found = pd.DataFrame([measure(dataset, name) for dataset in args.datasets for name in args.models])
    if args.out:
        found.to_csv(args.out, index=False)
    else:
        table = found.pivot(index="model", columns="dataset", values="cell").reindex(MODELS).dropna(how="all")
        common.publish("robustness", table.rename_axis("RMSE, coverage (splits)").reset_index(), "CPUs")
