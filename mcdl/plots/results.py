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

Series = tuple[Axes, pd.DataFrame, dict[str, Any]]


def rmse_against_time(results: pd.DataFrame) -> Figure:
    """Each model's mean RMSE, with its standard deviation over seeds, against the seconds that a fit takes."""
    figure = Figure(layout="constrained")
    for axes, runs, style in _series(figure, results, "seconds per fit", "RMSE"):
        if runs["seconds"].notna().any():
            axes.errorbar(runs["seconds"].mean(), runs["rmse"].mean(), runs["rmse"].std(), linestyle="", **style)
    return _with_legends(figure)


def learning_curves(results: pd.DataFrame, metric: str = "val/rmse") -> Figure:
    """A logged metric against the step, for each model's first seed, with a mark at its lowest value."""
    figure = Figure(layout="constrained")
    for axes, runs, style in _series(figure, results, "step", metric):
        if curve := runs["curves"].iloc[0].get(metric):
            steps, values = np.transpose(curve)
            axes.plot(steps, values, markevery=[values.argmin()], **style)
    return _with_legends(figure)


def rmse_by(results: pd.DataFrame, by: Literal["degree", "density"] = "degree") -> Figure:
    """RMSE by the number of training entries in the row, or by the density of the training matrix."""
    require_choice("study", by, ("degree", "density"))
    figure = Figure(layout="constrained")
    if by == "density":
        for axes, runs, style in _series(figure, results, "training entries, % of all cells", "RMSE", "family"):
            means = runs.groupby("fraction")[["density", "rmse"]].mean()
            axes.plot(100 * means["density"], means["rmse"], **style)
        return _with_legends(figure)
    for axes, runs, style in _series(figure, results, "training entries in the row", "RMSE"):
        bins = pd.DataFrame([line for table in runs["by_degree"] for line in table], columns=["low", "rmse", "size"])
        sums = bins.assign(squares=bins["rmse"] ** 2 * bins["size"]).groupby("low").sum()
        places = [int(low).bit_length() for low in sums.index]
        axes.set_xscale("linear")
        axes.plot(places, (sums["squares"] / sums["size"]) ** 0.5, **style)
        axes.set_xticks(places, [f"{low}–\n{2 * low - 1}" if low > 1 else str(low) for low in sums.index], size=8)
    return _with_legends(figure)


def predicted_against_true(predictions: pd.DataFrame) -> Figure:
    """The density of `prediction` against `value`, as in a predictions file. Exact ones lie on the line."""
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    cells = axes.hexbin(predictions["value"], predictions["prediction"], gridsize=40, mincnt=1, bins="log", lw=0)
    axes.axline((predictions["value"].mean(),) * 2, slope=1, color="0.3", linewidth=1)
    axes.set(xlabel="true value", ylabel="prediction")
    figure.colorbar(cells, label="entries")
    return figure


def _series(figure: Figure, results: pd.DataFrame, x: str, y: str, panel: str = "dataset") -> Iterator[Series]:
    """A panel per dataset and, in it, each model's runs with a style that is the same in every figure."""
    require(len(results), "there are no results to plot")
    panels = results.groupby([panel, "part"], sort=False)
    across = min(2, len(panels))
    down = math.ceil(len(panels) / across)
    figure.set_size_inches(6 * across, 3.4 * down)
    models = list(dict.fromkeys(zip(results["model"], results["graphs"], strict=True)))
    for number, ((name, part), shown) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number, xlabel=x, ylabel=y, xscale="log")
        axes.set_title(_literal(f"{name}, {part} entries" if y == "RMSE" else name), size=10)
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        for (model, graphs, _), runs in shown.groupby(["model", "graphs", "recipe"], sort=False):
            k = models.index((model, graphs))
            label = f" {_literal(model)}{'' if graphs else ' (no graphs)'}"  # a legend skips a leading underscore
            yield axes, runs, {"label": label, "color": f"C{k % 10}", "marker": "osD^vP*X<"[k % 9], "markersize": 5}


def _with_legends(figure: Figure) -> Figure:
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, handletextpad=0.3)
        low, high = axes.get_xlim()
        if axes.get_xscale() == "log" and high < 100 * low:  # too narrow for powers of ten alone
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            if high < 2.5 * low:  # around a single point it can be a rounding error wide
                axes.set_xlim(low / 1.6, high * 1.6)
    return figure


def _literal(text: object) -> str:
    """Matplotlib reads dollars as mathematics, and SVG cannot hold control characters."""
    return "".join(c if c.isprintable() else "?" for c in str(text)).replace("$", r"\$")
