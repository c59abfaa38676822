"""From runs to tables: the summary over seeds, and its cells as text."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from mcdl.bench.intervals import compare
from mcdl.bench.quoted import published
from mcdl.errors import InputError, require_choice
from mcdl.plots.monitor import Monitor, title

WITH_TIMES = " with times"


class Section(NamedTuple):
    """One dataset's tables, with every cell as plain text.

    `runs` and `quoted` are the lines behind them, and `sources` has the paper, source and note of each cited line.
    """

    title: str
    measured: pd.DataFrame
    cited: pd.DataFrame
    runs: pd.DataFrame
    quoted: pd.DataFrame
    sources: pd.DataFrame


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
    `against`), with the paired 95% interval from `low` to `high`, which rests on `paired` seeds.
    """
    results, lines = labelled(results), []
    if against is not None:
        require_choice("model", against, list(results["model"].unique()))
    measures = ["rmse", "mae", "seconds", *metric_names(results)[2:]]
    for (dataset, part), runs in results.groupby(["dataset", "part"], sort=False):
        monitor = Monitor.of(runs)
        means = runs.groupby("model", sort=False)[monitor.name].mean()
        order = means.sort_values(ascending=not monitor.higher_is_better, kind="stable").index
        reference = runs[runs["model"] == (best := against if against in order else order[0])]
        for model in order:
            own = runs[runs["model"] == model]
            line = {"dataset": dataset, "part": part, "model": model, "seeds": len(own), **own[measures].mean()}
            line |= {"sd": own[monitor.name].std(), "side_information": own["side_information"].iloc[0]}
            line |= {"against": best} | dict.fromkeys(("difference", "low", "high"), math.nan)
            if model != best:
                with suppress(InputError):  # no seed in common
                    line |= compare(own, reference, monitor.name)._asdict()
            lines.append(line | {"monitor": monitor.name, "paired": int(own["seed"].isin(reference["seed"]).sum())})
    return pd.DataFrame(lines)


def metric_names(runs: pd.DataFrame) -> list[str]:
    """RMSE, MAE, the datasets' and models' own metrics, and those of a ranking."""
    own = [name for metrics in runs["metrics"] for name in metrics]
    ranked = [column for column in runs if "@" in column and runs[column].notna().any()]
    return list(dict.fromkeys(["rmse", "mae", *own, *ranked]))


def sections(results: pd.DataFrame, against: str | None = None) -> Iterator[Section]:
    """Quoted figures are test figures, so they stand only beside runs on the test part of a standard split."""
    table = summary(results, against)
    for (dataset, part), runs in labelled(results).groupby(["dataset", "part"], sort=False):
        lines, monitor = table[(table["dataset"] == dataset) & (table["part"] == part)], Monitor.of(runs)
        measured = _cells(lines, list(dict.fromkeys([monitor.name, *metric_names(runs)])))
        quoted = published(str(dataset).removesuffix(WITH_TIMES) if part == "test" else "")
        cited, sources = _cited(quoted, monitor)
        yield Section(f"{dataset}, {part} entries", measured, cited, runs, quoted, sources)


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
