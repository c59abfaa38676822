"""From runs to tables: the summary over seeds, and its cells as text."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from mcdl.bench.intervals import holm, paired, scores_of
from mcdl.bench.quoted import published
from mcdl.errors import require_choice
from mcdl.plots.monitor import Monitor, title

WITH_TIMES = " with times"


class Section(NamedTuple):
    """One dataset's tables, with every cell as plain text.

    `lines` (of the summary), `runs` and `quoted` are behind them, and `sources` has each cited line's paper and note.
    """

    title: str
    measured: pd.DataFrame
    cited: pd.DataFrame
    runs: pd.DataFrame
    quoted: pd.DataFrame
    sources: pd.DataFrame
    lines: pd.DataFrame


def labelled(results: pd.DataFrame) -> pd.DataFrame:
    """Runs with names that keep apart what must not be averaged: other data, settings or code, graphs, times."""
    model = results["model"].where(results["graphs"], results["model"] + " (no graphs)")
    timed = {key: results[key].mask(results["times"], results[key] + WITH_TIMES) for key in ("dataset", "family")}
    results = results.assign(model=model, graphs=True, times=False, **timed)
    for name, digest, within in ("dataset", "source", []), ("model", "recipe", ["dataset", "part"]):
        mixed = results.groupby([*within, name])[digest].transform("nunique") > 1
        results[name] = results[name].mask(mixed, results[name] + " #" + results[digest].str[:4])
    return results


def summary(results: pd.DataFrame, against: str | None = None) -> pd.DataFrame:
    """One line per dataset and model, best first, with each metric's mean over seeds.

    The rest is about the dataset's `monitor`: its `sd`, and its `difference` from that of the best model (or of
    `against`), with the paired interval from `low` to `high`, which rests on `paired` seeds. The intervals are widened
    by Holm's correction, so that the chance of any false `significant` on a dataset is at most 5%.
    """
    results, lines = labelled(results), []
    if against is not None:
        require_choice("model", against, list(results["model"].unique()))
    measures = ["rmse", "mae", "seconds", *(name for name in metric_names(results) if name not in ("rmse", "mae"))]
    for (dataset, part), runs in results.groupby(["dataset", "part"], sort=False):
        monitor, by_model = Monitor.of(runs), dict(list(runs.groupby("model", sort=False)))
        means = runs.groupby("model", sort=False)[monitor.name].mean()
        order = means.sort_values(ascending=not monitor.higher_is_better, kind="stable").index
        reference = against if against in order else order[0]
        scores = {model: scores_of(by_model[model], monitor.name) for model in order}
        gaps = {model: paired(scores[model], scores[reference]) for model in order if model != reference}
        # The best model is known only afterwards, so any pair could have been the one in the table.
        family = gaps.values() if reference == against else [paired(*two) for two in combinations(scores.values(), 2)]
        alpha = holm([gap for gap in family if gap])
        for model in order:
            own, gap = by_model[model], gaps.get(model)
            line = {"dataset": dataset, "part": part, "model": model, "seeds": len(own), **own[measures].mean()}
            line |= {"sd": own[monitor.name].std(), "side_information": own["side_information"].iloc[0]}
            line |= {"against": reference} | dict.fromkeys(("difference", "low", "high"), math.nan)
            line |= gap.interval(alpha)._asdict() if gap else {}
            line |= {"monitor": monitor.name, "paired": gap.seeds if gap else 0}
            lines.append(line | {"significant": bool(gap and gap.is_significant(alpha))})
    return pd.DataFrame(lines)


def metric_names(runs: pd.DataFrame) -> list[str]:
    """RMSE and MAE unless the data is one-class, the datasets' and models' own metrics, and those of a ranking."""
    names = ["rmse", "mae", *(name for metrics in runs["metrics"] for name in metrics), *runs.filter(like="@")]
    return [name for name in dict.fromkeys(names) if runs[name].notna().any()]


def sections(results: pd.DataFrame, against: str | None = None) -> Iterator[Section]:
    """Quoted figures are test figures, so they stand only beside runs on the test part of a standard split."""
    table = summary(results, against)
    for (dataset, part), runs in labelled(results).groupby(["dataset", "part"], sort=False):
        lines, monitor = table[(table["dataset"] == dataset) & (table["part"] == part)], Monitor.of(runs)
        measured = _cells(lines, list(dict.fromkeys([monitor.name, *metric_names(runs)])))
        measured = _with_settings(measured, runs)
        quoted = published(str(dataset).removesuffix(WITH_TIMES) if part == "test" else "")
        cited, sources = _cited(quoted, monitor)
        yield Section(f"{dataset}, {part} entries", measured, cited, runs, quoted, sources, lines)


def _with_settings(cells: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """As an ablation table: each setting of a grid moves from the models' names to a column of its own."""
    grids = runs.drop_duplicates("model").set_index("model")["grid"][cells["model"]]
    changes = [
        {f"model.{name}": str(value) for name, value in grid["changes"].items()} if grid else {} for grid in grids
    ]
    names = [grid["name"] + model.removeprefix(grid["label"]) if grid else model for model, grid in grids.items()]
    return pd.concat([pd.Series(names, name="model"), pd.DataFrame(changes).fillna(""), cells.iloc[:, 1:]], axis=1)


def _cited(quoted: pd.DataFrame, monitor: Monitor) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A line for each method and source, best first, with a column for each metric; and the sources."""
    ranked = quoted["value"].where(quoted["metric"] == monitor.name) * (-1 if monitor.higher_is_better else 1)
    quoted = quoted.loc[ranked.sort_values(kind="stable").index]
    keys = ["method", "side_information", "kind", "source"]
    repeat = quoted.groupby([*keys, "metric"]).cumcount()
    quoted = quoted.assign(line=quoted.groupby([*keys, repeat], sort=False).ngroup())
    first = quoted.drop_duplicates("line").set_index("line")
    figures = {
        title(str(name)): rows.set_index("line")["as_quoted"] for name, rows in quoted.groupby("metric", sort=False)
    }
    facts = {
        "side information": first["side_information"],
        "kind": first["kind"],
        "year": first["year"].astype("string"),
    }
    return pd.DataFrame({"method": first["method"], **figures, **facts}).fillna(""), first


def _cells(lines: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    def number(value: float, metric: str, sign: str = "") -> str:
        """With four figures of the smallest value in its column."""
        smallest = lines[metric].abs().replace(0, math.nan).min()
        places = min(8, max(0, 3 - math.floor(math.log10(smallest)))) if 0 < smallest < math.inf else 4
        return "" if math.isnan(value) else f"{value:{sign}.{places}f}"

    def gap(line: dict) -> str:
        difference, low, high = (number(line[key], metrics[0], "+") for key in ("difference", "low", "high"))
        return difference and f"{difference} [{low}, {high}]" + " one seed: no verdict" * (line["paired"] == 1)

    return pd.DataFrame(
        {
            "model": line["model"],
            title(metrics[0]): " ± ".join(filter(None, (number(line[key], metrics[0]) for key in (metrics[0], "sd")))),
            f"vs {line['against']} [95%]": gap(line),
            **{title(metric): number(line[metric], metric) for metric in metrics[1:]},
            "seconds": "" if math.isnan(line["seconds"]) else f"{line['seconds']:.{2 * (line['seconds'] < 10)}f}",
            "seeds": str(line["seeds"]),
            "side information": line["side_information"],
        }
        for line in lines.to_dict("records")
    )
