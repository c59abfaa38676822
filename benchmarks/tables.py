"""mcdl.Imputer on real tables, on wide ones, and under Rubin's rules.

python benchmarks/tables.py mixed        # four tables with categories, beside miceforest
python benchmarks/tables.py hyperimpute  # the same, beside HyperImpute 0.1.17, which needs scikit-learn < 1.7
python benchmarks/tables.py numeric      # six numeric tables, beside M3-Impute's quoted MAE
python benchmarks/tables.py coverage     # pooled 95% intervals in 200 simulations
python benchmarks/tables.py wide         # more columns than rows, beside pca
"""

import argparse
import time
import warnings
from collections.abc import Callable

import common
import numpy as np
import pandas as pd

import mcdl
from mcdl.data.uci import MIXED, NUMERIC, UCI


def ours(holes: pd.DataFrame) -> pd.DataFrame:
    return mcdl.Imputer(device="cpu").fit_transform(holes)


def miceforest(holes: pd.DataFrame) -> pd.DataFrame:
    """Three rounds without mean matching, which would add noise to a point estimate."""
    from miceforest import ImputationKernel

    holes = holes.apply(lambda column: column.cat.remove_unused_categories() if column.dtype == "category" else column)
    kernel = ImputationKernel(holes, mean_match_candidates=0, random_state=0)
    kernel.mice(3, num_threads=1)
    return kernel.complete_data()


def hyperimpute(holes: pd.DataFrame) -> pd.DataFrame:
    """At its defaults, on integer codes."""
    from hyperimpute.plugins.imputers import Imputers

    levels = {name: column.cat.categories for name, column in holes.select_dtypes("category").items()}
    coded = holes.assign(**{name: holes[name].cat.codes.replace(-1, np.nan) for name in levels})
    filled = Imputers().get("hyperimpute").fit_transform(coded).set_axis(holes.columns, axis=1)
    return filled.assign(**{n: own[filled[n].round().clip(0, len(own) - 1).astype(int)] for n, own in levels.items()})


def mixed_scores(data: UCI, fill: Callable[[pd.DataFrame], pd.DataFrame]) -> list[float]:
    """The RMSE of the standardised numbers, the share of wrong categories, and the seconds."""
    truth, hidden, start = data.frame, data.hidden, time.perf_counter()
    filled = fill(truth.mask(hidden))
    seconds, numeric = time.perf_counter() - start, (truth.dtypes != "category").to_numpy()
    numbers, levels = truth.columns[numeric], truth.columns[~numeric]
    errors = ((filled[numbers] - truth[numbers]) / truth[numbers].std()).to_numpy(float)[hidden[:, numeric]]
    wrong = (filled[levels].astype(str) != truth[levels].astype(str)).to_numpy()[hidden[:, ~numeric]]
    return [np.sqrt(np.mean(errors**2)), wrong.mean(), seconds]


def beside(peer: Callable[[pd.DataFrame], pd.DataFrame], name: str, args: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    for fill in ours, peer:  # first-use imports are not timed
        fill(UCI("abalone").frame[:60].mask(np.eye(60, 9, dtype=bool)))
    lines, ratios = [], []
    for table in args.tables or MIXED:
        sets = [UCI(table, seed=seed) for seed in range(args.masks or 2)]
        own, other = (np.mean([mixed_scores(data, fill) for data in sets], 0) for fill in (ours, peer))
        lines.append([table, *(f"{a:.{n}f} / {b:.{n}f}" for a, b, n in zip(own, other, (3, 3, 1), strict=True))])
        ratios.append(own / other)
        print(*lines[-1], flush=True)
    lines.append(["mean change", *(f"{ratio - 1:+.1%}" for ratio in np.mean(ratios, 0))])
    titles = [f"{title}, mcdl / {name}" for title in ("RMSE", "wrong categories", "seconds")]
    common.publish(f"tables-{args.part}", pd.DataFrame(lines, columns=["table", *titles]))


def numeric(args: argparse.Namespace) -> None:
    lines, ratios = [], []
    for name in args.tables or NUMERIC:
        sets = [UCI(name, seed=seed) for seed in range(args.masks or 5)]
        maes = [(ours(data.frame.mask(data.hidden)) - data.frame).abs().to_numpy()[data.hidden].mean() for data in sets]
        quoted = mcdl.bench.published(name).set_index("method")["value"][["HyperImpute", "GRAPE", "M3-Impute"]]
        ratios.append(np.mean(maes) / quoted["M3-Impute"])
        own = f"{np.mean(maes):.4f} ± {np.std(maes, ddof=1):.4f}"
        lines.append([name, *quoted.map("{:.3f}".format), own, f"{ratios[-1] - 1:+.1%}"])
    lines.append(["mean", "", "", "", "", f"{np.mean(ratios) - 1:+.1%}"])
    titles = ["table", *(quoted.index + " (quoted)"), "mcdl", "against M3-Impute"]
    common.publish("tables-numeric", pd.DataFrame(lines, columns=titles))


def analysis(table: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Both means and the slope of y on x, and their variances."""
    (slope, _), covariance = np.polyfit(table["x"], table["y"], 1, cov=True)
    return pd.Series({**table.mean(), "slope": slope}), pd.Series({**table.sem() ** 2, "slope": covariance[0, 0]})


def coverage(args: argparse.Namespace) -> None:
    """200 rows of y = x + noise. One column loses 40% of its cells, mostly where the other is high."""
    lines, truth = [], pd.Series({"x": 0, "y": 0, "slope": 1})
    for lost in args.lost:
        covered, kept = [], "y" if lost == "x" else "x"
        for seed in range(args.masks or 200):
            rng = np.random.default_rng([seed, lost == "y"])
            table = pd.DataFrame({"x": (x := rng.normal(size=200)), "y": x + rng.normal(size=200)})
            score = 1.5 * table[kept] / table[kept].std() + rng.logistic(size=200)
            table[lost] = table[lost].mask(score > score.quantile(0.6))
            drawn = mcdl.Imputer(random_state=seed, device="cpu").fit(table).imputations(table, count=10)
            pooled = mcdl.pool(*zip(*map(analysis, drawn), strict=True), df=198)
            covered.append(truth.between(pooled["low"], pooled["high"]))
        shares = pd.DataFrame(covered).mean()
        lines.append([lost, f"{shares[lost]:.1%}", f"{shares['slope']:.1%}"])
        print(*lines[-1], flush=True)
    common.publish("tables-coverage", pd.DataFrame(lines, columns=["column with gaps", "its mean", "slope of y on x"]))


def wide(args: argparse.Namespace) -> None:
    """Five or ten factors of total variance 1, plus noise of 0.3."""
    lines = []
    ours(pd.DataFrame(np.eye(10, 2)))
    for m, n, rank, missing in (50, 2000, 5, 0.45), (100, 20_000, 10, 0.2):
        rng = np.random.default_rng(1)
        truth = rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)) / rank**0.5 + rng.normal(0, 0.3, (m, n))
        hidden, line = rng.random((m, n)) < missing, [f"{m} × {n:,}, {missing:.0%} missing"]
        for model in "table", "pca":
            start = time.perf_counter()
            errors = mcdl.Imputer(model, device="cpu").fit_transform(np.where(hidden, np.nan, truth)) - truth
            line.append(f"{np.sqrt(np.mean(errors[hidden] ** 2)):.3f} in {time.perf_counter() - start:.1f} s")
        lines.append(line)
    common.publish("tables-wide", pd.DataFrame(lines, columns=["table", "RMSE of the default", "of `pca`"]))


PARTS = {
    "mixed": lambda args: beside(miceforest, "miceforest", args),
    "hyperimpute": lambda args: beside(hyperimpute, "HyperImpute", args),
    "numeric": numeric,
    "coverage": coverage,
    "wide": wide,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--tables", nargs="+", help="only these tables")
    parser.add_argument("--masks", type=int, help="the number of masks or simulations")
    parser.add_argument(
        "--lost", nargs="+", default=["x", "y"], choices=["x", "y"], help="coverage: the column with gaps"
    )
    options = parser.parse_args()
    PARTS[options.part](options)
