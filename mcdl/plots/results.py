"""Figures of benchmark results. `results` is a table from `mcdl.bench.run` or `mcdl.bench.read`."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from mcdl.errors import require, require_choice
from mcdl.plots.monitor import Monitor, title

Series = tuple[Axes, pd.DataFrame, Monitor, dict[str, Any]]


def rmse_against_time(results: pd.DataFrame) -> Figure:
    """Each model's mean RMSE, or other monitored metric, with its standard deviation, against the seconds of a fit."""
    figure = Figure(layout="constrained")
    for axes, runs, monitor, style in _series(figure, results, "seconds per fit"):
        if runs["seconds"].notna().any():
            scores = runs[monitor.name]
            axes.errorbar(runs["seconds"].mean(), scores.mean(), scores.std(), linestyle="", **style)
    return _with_legends(figure)


def learning_curves(results: pd.DataFrame, metric: str | None = None) -> Figure:
    """A logged metric, by default the monitored one, against the step, for each model's first seed.

    A mark stands at the best value.
    """
    figure = Figure(layout="constrained")
    for axes, runs, monitor, style in _series(figure, results, "step"):
        name, first = metric or f"val/{monitor.name}", runs.iloc[0]
        axes.set_ylabel(_literal(name))
        if curve := first["curves"].get(name):
            steps, values = np.transpose(curve)
            higher = first["metrics"].get(name.partition("/")[2], {}).get("higher_is_better")
            axes.plot(steps, values, markevery=[values.argmax() if higher else values.argmin()], **style)
    return _with_legends(figure)


def rmse_by(results: pd.DataFrame, by: Literal["degree", "density"] = "degree") -> Figure:
    """RMSE by the number of training entries in the row, or the monitored metric by the training matrix's density."""
    require_choice("study", by, ("degree", "density"))
    figure = Figure(layout="constrained")
    if by == "density":
        for axes, runs, monitor, style in _series(figure, results, "training entries, % of all cells", "family"):
            means = runs.groupby("fraction")[["density", monitor.name]].mean()
            axes.plot(100 * means["density"], means[monitor.name], **style)
        return _with_legends(figure)
    for axes, runs, _, style in _series(figure, results, "training entries in the row"):
        bins = pd.DataFrame([line for table in runs["by_degree"] for line in table], columns=["low", "rmse", "size"])
        sums = bins.assign(squares=bins["rmse"] ** 2 * bins["size"]).groupby("low").sum()
        places = [int(low).bit_length() for low in sums.index]
        axes.set(xscale="linear", ylabel="RMSE")
        axes.plot(places, (sums["squares"] / sums["size"]) ** 0.5, **style)
        axes.set_xticks(places, [f"{low}–\n{2 * low - 1}" if low > 1 else str(low) for low in sums.index], size=8)
    return _with_legends(figure)


def sensitivity(results: pd.DataFrame) -> Figure:
    """The monitored metric, with its standard deviation over seeds, against each setting of a grid.

    There is a row of panels for each dataset, and a line for each model and combination of the other settings.
    """
    runs = results[results["grid"].notna()]
    require(len(runs), "there are no runs of a grid to plot")
    names = list(dict.fromkeys(name for grid in runs["grid"] for name in grid["changes"]))
    panels = runs.groupby(["dataset", "part", "times"], sort=False)
    figure = Figure((5.5 * len(names), 3.4 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), len(names), sharey="row", squeeze=False)
    for row, (key, shown) in zip(rows, panels, strict=True):
        monitor = Monitor.of(shown).name
        for axes, name in zip(row, names, strict=True):
            _dress(axes, key, _literal(name), monitor)
            own = shown[[name in grid["changes"] for grid in shown["grid"]]]
            places = _places(axes, [grid["changes"][name] for grid in own["grid"]])
            labels = [_line_label(run, name) for run in own.itertuples()]
            for k, (label, line) in enumerate(own.assign(place=places).groupby(np.array(labels), sort=False)):
                scores = line.groupby("place")[monitor].agg(["mean", "std"])
                axes.errorbar(scores.index, scores["mean"], scores["std"], capsize=2, **_style(k, label))
            _legend(axes)
    return figure


def _line_label(run: Any, varied: str) -> str:
    others = [f"{name}={value}" for name, value in run.grid["changes"].items() if name != varied]
    return ", ".join([run.grid["name"], *others]) + " (no graphs)" * (not run.graphs)


def _places(axes: Axes, values: list[Any]) -> list[float]:
    """Where the values of a setting lie, each with a tick: numbers on their own scale, and anything else in turn."""
    texts = list(map(str, values))
    if not all(type(value) in (int, float) for value in values):
        values = list(pd.factorize(np.array(texts))[0])
    elif min(values) > 0 and max(values) >= 8 * min(values):
        axes.set_xscale("log")
    ticks = dict(zip(values, map(_literal, texts), strict=True))
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.minorticks_off()
    return values


def predicted_against_true(predictions: pd.DataFrame) -> Figure:
    """The density of `prediction` against `value`, as in a predictions file. Exact ones lie on the line."""
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    cells = axes.hexbin(predictions["value"], predictions["prediction"], gridsize=40, mincnt=1, bins="log", lw=0)
    axes.axline((predictions["value"].mean(),) * 2, slope=1, color="0.3", linewidth=1)
    axes.set(xlabel="true value", ylabel="prediction")
    figure.colorbar(cells, label="entries")
    return figure


def _series(figure: Figure, results: pd.DataFrame, x: str, panel: str = "dataset") -> Iterator[Series]:
    """A panel per dataset and, in it, each model's runs with a style that is the same in every figure."""
    require(len(results), "there are no results to plot")
    panels = results.groupby([panel, "part", "times"], sort=False)
    across = min(2, len(panels))
    down = math.ceil(len(panels) / across)
    figure.set_size_inches(6 * across, 3.4 * down)
    models = list(dict.fromkeys(zip(results["model"], results["graphs"], strict=True)))
    for number, (key, shown) in enumerate(panels, 1):
        monitor, axes = Monitor.of(shown), figure.add_subplot(down, across, number, xscale="log")
        _dress(axes, key, x, monitor.name)
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
        for (model, graphs, _), runs in shown.groupby(["model", "graphs", "recipe"], sort=False):
            yield axes, runs, monitor, _style(models.index((model, graphs)), model + " (no graphs)" * (not graphs))


def _dress(axes: Axes, panel: Any, x: str, metric: str) -> None:
    dataset, part, times = panel
    axes.set(xlabel=x, ylabel=_literal(title(metric)))
    axes.set_title(_literal(f"{dataset}{' with times' if times else ''}, {part} entries"), size=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _style(k: int, label: str) -> dict[str, Any]:
    label = f" {_literal(label)}"  # a legend skips a leading underscore
    return {"label": label, "color": f"C{k % 10}", "marker": "osD^vP*X<"[k % 9], "markersize": 5}


def _legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, handletextpad=0.3)


def _with_legends(figure: Figure) -> Figure:
    for axes in figure.axes:
        _legend(axes)
        low, high = axes.get_xlim()
        if axes.get_xscale() == "log" and high < 100 * low:  # too narrow for powers of ten alone
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            if high < 2.5 * low:  # around a single point it can be a rounding error wide
                axes.set_xlim(low / 1.6, high * 1.6)
    return figure


def _literal(text: object) -> str:
    """Matplotlib reads dollars as mathematics, and SVG cannot hold control characters."""
    return "".join(c if c.isprintable() else "?" for c in str(text)).replace("$", r"\$")
