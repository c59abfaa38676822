"""mcdl.Imputer beside scikit-learn's imputers, on real tables. It needs statsmodels and mlxtend.

python benchmarks/imputation.py            # accuracy and time, about 5 minutes on two cores
python benchmarks/imputation.py --scale    # 100,000 × 100
"""

import argparse
import time
import warnings
from functools import partial

import common
import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from sklearn import datasets
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import scale

import mcdl
from mcdl.data.hiding import hide

IMPUTERS = {
    "k-NN": KNNImputer,
    "linear": partial(IterativeImputer, random_state=0),
    "forest": partial(IterativeImputer, ExtraTreesRegressor(50, random_state=0), max_iter=5, random_state=0),
    "mcdl": mcdl.Imputer,
}
PATTERNS = {"random": 0.2, "modalities": 0.25}


def tables() -> dict[str, np.ndarray]:
    """Without constant columns, and standardised so that all columns count alike."""
    import statsmodels.api as sm
    from mlxtend.data import autompg_data

    found = {name: getattr(datasets, f"load_{name}")().data for name in ("digits", "breast_cancer", "diabetes", "wine")}
    found |= {name: getattr(sm.datasets, name).load_pandas().data for name in ("star98", "anes96", "modechoice")}
    cars, mileage = autompg_data()
    found["auto_mpg"] = np.c_[cars[:, :-1], mileage]  # the last column is the car's name
    arrays = {name.replace("_", " "): np.asarray(table, float) for name, table in found.items()}
    return {name: scale(table[:, table.std(0) > 0]) for name, table in arrays.items()}


def trial(name: str, truth: np.ndarray, pattern: str, seed: int, methods: list[str]) -> list[dict]:
    thirds = 3 * np.arange(truth.shape[1]) // truth.shape[1]
    cells = hide(mcdl.PartialMatrix.from_dense(truth), pattern, PATTERNS[pattern], seed, thirds)[0].to_dense()
    warnings.simplefilter("ignore", ConvergenceWarning)
    case, results = {"table": f"{name}, {len(truth):,} × {truth.shape[1]}", "hidden": pattern}, []
    for method in methods:
        make = IMPUTERS[method]
        make().fit(np.eye(10, 2))  # first-use imports are not timed
        start = time.perf_counter()
        errors = (make().fit_transform(cells) - truth)[np.isnan(cells)]
        seconds = time.perf_counter() - start
        results.append(case | {"method": method, "rmse": np.sqrt(np.mean(errors**2)), "seconds": seconds})
    return results


def compare(chosen: dict[str, np.ndarray], keep_peers: bool) -> None:
    jobs = [
        delayed(trial)(name, truth, pattern, seed, ["mcdl"] if keep_peers else list(IMPUTERS))
        for name, truth in chosen.items()
        for pattern in PATTERNS
        for seed in range(3 if truth.size < 5000 else 1)
    ]
    with parallel_config("loky", inner_max_num_threads=1):
        results = pd.DataFrame([row for rows in Parallel(1 if keep_peers else 2, batch_size=1)(jobs) for row in rows])
    rmse = results.pivot_table("rmse", ["table", "hidden"], "method", sort=False)
    if keep_peers:
        saved = pd.read_csv(common.ROOT / "benchmarks/results/imputation.csv", index_col=[0, 1])
        rmse = saved.loc[rmse.index, list(IMPUTERS)].assign(mcdl=rmse["mcdl"])
    ratio = rmse["mcdl"] / rmse.drop(columns="mcdl").min(axis=1)
    table = rmse.map("{:.3f}".format).assign(**{"against the best": (ratio - 1).map("{:+.1%}".format)}).reset_index()
    for pattern in *PATTERNS, "both":
        mean = np.exp(np.log(ratio if pattern == "both" else ratio[:, pattern]).mean())
        table.loc[len(table)] = {"table": "geometric mean", "hidden": pattern, "against the best": f"{mean - 1:+.1%}"}
    hardware = f"{common.machine()}; one thread for each imputer"
    common.publish("imputation", table, hardware)
    if keep_peers:
        return

    seconds = results.pivot_table("seconds", "table", "method", sort=False)[list(IMPUTERS)]
    speed = (seconds["forest"] / seconds["mcdl"]).map("{:.1f}×".format)
    table = seconds.map("{:.2f} s".format).assign(**{"forest ÷ mcdl": speed}).reset_index()
    common.publish("imputation-time", table, hardware)


def at_scale(rows: int) -> None:
    """A generated table: eight factors through a tanh, plus noise of 0.2, with a fifth of the cells hidden."""
    rng = np.random.default_rng(0)
    truth = np.tanh(rng.normal(size=(rows, 8)) @ rng.normal(size=(8, 100)) / 3) + rng.normal(0, 0.2, (rows, 100))
    hidden = rng.random(truth.shape) < 0.2
    imputer, cells, start = mcdl.Imputer(), np.where(hidden, np.nan, truth), time.perf_counter()
    filled = imputer.fit_transform(cells)
    figures = {
        "table": f"{rows:,} × 100",
        "fit_transform": f"{time.perf_counter() - start:.0f} s",
        "peak memory of the process": f"{common.peak_gib():.2f} GiB",
        "RMSE (the noise is 0.2)": f"{np.sqrt(np.mean((filled[hidden] - truth[hidden]) ** 2)):.3f}",
    }
    common.publish("imputation-scale", pd.DataFrame([figures]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", nargs="?", type=int, const=100_000, metavar="ROWS", help="time one large table")
    parser.add_argument("--tables", nargs="+", help="only these tables")
    parser.add_argument("--keep-peers", action="store_true", help="run mcdl only, beside the peers' saved errors")
    args = parser.parse_args()
    if args.scale:
        at_scale(args.scale)
    else:
        compare(
            {name: table for name, table in tables().items() if not args.tables or name in args.tables}, args.keep_peers
        )
