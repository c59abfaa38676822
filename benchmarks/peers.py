"""How soon `bayes` reaches the final RMSE of myFM, cmfrec and Surprise's SVD++. Needs `pip install ".[benchmarks]"`.

Each peer is fitted once. `bayes` is fitted through `mcdl.fit`, features included, at every rung of a fixed ladder of
sizes, and the first rung at or below the peer's RMSE counts. No time includes imports, reading or predicting.
"""

import argparse
import time
from collections.abc import Callable

import common
import numpy as np
import pandas as pd
import torch
from scipy import sparse

import mcdl

# rank, singular vectors, landmarks, sweeps
LADDER = [(4, 8, 8, 3), (6, 8, 8, 5), (8, 16, 16, 8), (10, 16, 16, 12), (12, 16, 32, 18), (12, 32, 64, 25)]
LADDER += [(16, 32, 64, 35), (20, 32, 64, 50), (24, 64, 128, 75), (32, 64, 128, 150)]
Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]


def arrays(matrix: mcdl.PartialMatrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.rows.numpy(), matrix.cols.numpy(), matrix.values.numpy()


def myfm_peer(name: str, data: mcdl.DataModule) -> tuple[Callable[[], Predict], int]:
    """Rank 10 (24 on ML-1M), 300 iterations, relation blocks of entries and graph neighbours; probit on Douban."""
    import myfm

    matrix = data.given
    rows, cols, values = arrays(matrix)
    mask = sparse.csr_matrix((np.ones(len(rows)), (rows, cols)), matrix.shape)
    tables, groups = [], []
    for seen, graph in (mask, matrix.row_graph), (mask.T, matrix.col_graph):
        size = seen.shape[0]
        parts = [sparse.eye(size), seen]
        if graph is not None and name != "ml-1m":
            parts.append(sparse.csr_matrix((np.ones(len(graph.edge_weight)), graph.edge_index.numpy()), (size, size)))
        tables.append(
            sparse.hstack(
                [sparse.diags(np.maximum(p.getnnz(1), 1) ** -0.5) @ p for p in map(sparse.csr_matrix, parts)]
            ).tocsr()
        )
        groups += [part.shape[1] for part in parts]

    def blocks(*indices: np.ndarray) -> list:
        return [myfm.RelationBlock(index, table) for index, table in zip(indices, tables, strict=True)]

    def fit() -> Predict:
        options = {"X_rel": blocks(rows, cols), "group_shapes": groups, "n_iter": 300, "n_kept_samples": 295}
        options["callback"] = lambda *_: (False, None)
        if name == "douban":
            levels, classes = np.unique(values, return_inverse=True)
            model = myfm.MyFMOrderedProbit(rank=10).fit(None, classes, **options)
            return lambda i, j: model.predict_proba(None, blocks(i, j)) @ levels
        model = myfm.MyFMRegressor(rank=24 if name == "ml-1m" else 10).fit(None, values, **options)
        return lambda i, j: model.predict(None, blocks(i, j))

    return fit, 1


def cmfrec_peer(name: str, data: mcdl.DataModule) -> tuple[Callable[[], Predict], int]:
    """Rank 50 with implicit features, by conjugate gradients; the penalty is chosen on validation entries."""
    from cmfrec import CMF

    threads = torch.get_num_threads()

    def fit(matrix: mcdl.PartialMatrix, penalty: float) -> Predict:
        rows, cols, values = arrays(matrix)
        model = CMF(k=50, lambda_=penalty, scale_lam=True, add_implicit_features=True, niter=15, nthreads=threads)
        return model.fit(sparse.coo_matrix((values, (rows, cols)), matrix.shape)).predict

    best = min((0.05, 0.08, 0.12, 0.18), key=lambda penalty: score(fit(data.train, penalty), data.train, data.val))
    return lambda: fit(data.given, best), threads


def surprise_peer(name: str, data: mcdl.DataModule, method: str = "SVDpp") -> tuple[Callable[[], Predict], int]:
    """A method at its defaults. SVD++ has cached ratings."""
    import surprise

    rows, cols, values = arrays(data.given)
    frame = pd.DataFrame({"row": rows, "col": cols, "value": values})
    reader = surprise.Reader(rating_scale=(values.min(), values.max()))
    trainset = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()

    def fit() -> Predict:
        options = {"SVDpp": {"cache_ratings": True, "random_state": 0}, "SVD": {"random_state": 0}}
        model = getattr(surprise, method)(**options.get(method, {"verbose": False})).fit(trainset)
        return lambda i, j: np.array([model.predict(*pair).est for pair in zip(i.tolist(), j.tolist(), strict=True)])

    return fit, 1


def sklearn_peer(name: str, data: mcdl.DataModule) -> tuple[Callable[[], Predict], int]:
    """IterativeImputer at its defaults."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    def fit() -> Predict:
        filled = IterativeImputer(random_state=0).fit_transform(data.given.to_dense())
        return lambda i, j: filled[i, j]

    return fit, torch.get_num_threads()


PEERS = {"myFM": myfm_peer, "cmfrec": cmfrec_peer, "SVD++": surprise_peer}


def score(predict: Predict, train: mcdl.PartialMatrix, scored: mcdl.PartialMatrix) -> float:
    found = predict(*(index.numpy() for index in scored.indices_in(train)))
    found = np.clip(found, float(train.values.min()), float(train.values.max()))
    return float(np.sqrt(np.mean((found - scored.values.numpy()) ** 2)))


def timed(fit: Callable[[], Predict], data: mcdl.DataModule) -> tuple[float, float]:
    """Seconds and test RMSE. A fit of under two seconds is timed three times, and the fastest counts."""
    seconds: list[float] = []
    while not seconds or (len(seconds) < 3 and seconds[0] < 2):
        start = time.perf_counter()
        predict = fit()
        seconds.append(time.perf_counter() - start)
    return min(seconds), score(predict, data.given, data.test)


def ours(matrix: mcdl.PartialMatrix, rung: tuple[int, ...]) -> Predict:
    rank, width, landmarks, sweeps = rung
    model = mcdl.models.BayesianFactors(rank=rank, width=width, landmarks=landmarks, budget=sweeps)
    mcdl.fit(model, matrix, accelerator="cpu")
    return lambda i, j: model.predict(matrix.row_labels[i], matrix.col_labels[j])


def race(name: str, peers: list[str]) -> list[list]:
    data = mcdl.bench.dataset(name, 0)
    results = {}
    for peer in peers:
        fit, threads = PEERS[peer](name, data)
        results[peer] = threads, *timed(fit, data)
    climbed = []
    for rung in LADDER:
        climbed.append((rung, *timed(lambda rung=rung: ours(data.given, rung), data)))
        if climbed[-1][2] <= min(rmse for _, _, rmse in results.values()):
            break
    lines = []
    for peer, (threads, seconds, rmse) in results.items():
        rung, our_seconds, our_rmse = next((step for step in climbed if step[2] <= rmse), climbed[-1])
        ratio = f"{seconds / our_seconds:.1f}×" if our_rmse <= rmse else "not reached"
        theirs = [name, peer, threads, f"{rmse:.4f}", f"{seconds:.2f}"]
        lines.append([*theirs, f"rank {rung[0]}, {rung[3]} sweeps", f"{our_rmse:.4f}", f"{our_seconds:.2f}", ratio])
        print(*lines[-1], flush=True)
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["ml-100k-monti", "douban", "ml-1m"])
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    args = parser.parse_args()
    columns = ["dataset", "peer", "its threads", "its RMSE", "its seconds", "`bayes`", "RMSE", "seconds", "sooner"]
    common.publish(
        "peers", pd.DataFrame([line for name in args.datasets for line in race(name, args.peers)], columns=columns)
    )
