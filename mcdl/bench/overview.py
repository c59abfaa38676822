"""The table for a paper: a line for each model, and a column for each dataset."""

from typing import NamedTuple

import pandas as pd

from mcdl.bench import tables
from mcdl.plots.monitor import Monitor, title

MARK = "†"


class Best(str):
    """A cell that is set in bold."""


class Overview(NamedTuple):
    caption: str
    cells: pd.DataFrame


def leaderboard(
    results: pd.DataFrame, against: str | None = None, quoted: bool = True, seconds: bool = True
) -> pd.DataFrame:
    """Models × datasets, as text: the mean ± standard deviation of each dataset's monitored metric.

    A † marks a significant difference from the best model, or from `against`. Beside each column stand, if asked for,
    the figure that was `quoted` for the recipe's method, and the `seconds` of a fit.
    """
    columns = {}
    for section in tables.sections(results, against):
        monitor, lines = Monitor.of(section.runs), section.lines.set_index("model")
        name = lines["dataset"].iloc[0] + " (validation)" * (lines["part"].iloc[0] == "validation")
        shown = section.measured.set_axis(lines.index)
        cells = shown[title(monitor.name)] + lines["significant"].map({True: MARK, False: ""})
        best = lines[monitor.name] == lines[monitor.name].iloc[0]
        heading = f"{name} {title(monitor.name)} {'↑' if monitor.higher_is_better else '↓'}"
        columns[heading] = {model: Best(cell) if best[model] else cell for model, cell in cells.items()}
        figures = section.quoted[section.quoted["metric"] == monitor.name]
        figures = {recipe: line.as_quoted for line in figures.itertuples() for recipe in line.recipe.split()}
        if quoted and figures.keys() & set(lines.index):
            columns[f"{name} quoted"] = figures
        if seconds:
            columns[f"{name} seconds"] = shown["seconds"].to_dict()
    models = tables.labelled(results)["model"].unique()
    lines = [[model, *(column.get(model, "") for column in columns.values())] for model in models]
    return pd.DataFrame(lines, columns=["model", *columns], dtype=object)


def overview(results: pd.DataFrame, against: str | None = None, wide: bool = False) -> Overview:
    """The leaderboard with its caption. A `wide` one has the quoted figures and the times."""
    reference = "it" if against is None else f"{against} (or, where that did not run, the best)"
    caption = (
        f"Mean ± standard deviation over seeds. The best is in bold. {MARK}: differs from {reference} at the 5% level, "
        "with Holm's correction within each dataset. One seed gives no verdict."
    )
    return Overview(caption + " Quoted figures were not rerun." * wide, leaderboard(results, against, wide, wide))
