"""The report: one HTML page that needs nothing else, and its tables as Markdown and LaTeX."""

import base64
import io
import os
import warnings
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from mcdl import plots
from mcdl.bench import formats, ledger, tables
from mcdl.bench.overview import Best, Overview, overview
from mcdl.bench.quoted import KINDS
from mcdl.plots.monitor import Monitor, title

# How each file begins, for a folder that has no ledger.
SIGNATURES = {
    "report.html": r".*<title>mcdl benchmark</title>",
    "table.md": r"### ([^\n]* entries: measured\s|Mean ± standard deviation over seeds)",
    "table.tex": r"% Needs \\usepackage\{booktabs\}\s.*( entries: measured\}|deviation over seeds)",
}


def check_report(out: str | os.PathLike[str]) -> None:
    """Refuse a folder in which the report would replace someone else's work."""
    for name, signature in SIGNATURES.items():
        ledger.check(Path(out), Path(out, name), signature)


def write_report(
    results: pd.DataFrame, out: str | os.PathLike[str], against: str | None = None, leaderboard: bool = False
) -> Path:
    """Write `report.html`, `table.md` and `table.tex` in the folder `out`, and return the page's path.

    The intervals compare each model with the best one, or with `against`. With `leaderboard`, the models × datasets
    table has the quoted figures and the times. The runs of a grid also give `sensitivity.pdf`.
    """
    check_report(out)
    first, sections = overview(results, against, leaderboard), list(tables.sections(results, against))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        sections=[(section, _images(figures(section.runs))) for section in sections],
        studies=_images(studies(results)),
        overview=first,
        is_best=lambda cell: isinstance(cell, Best),
        kinds=KINDS,
        text_columns=formats.TEXT_COLUMNS,
    )
    every: list[Overview | tables.Section] = [first, *sections]
    texts = {"report.html": page, "table.md": formats.markdown(every), "table.tex": formats.latex(every)}
    for name, text in texts.items():
        with ledger.writing(Path(out), Path(out, name)) as scratch:
            scratch.write_text(text, encoding="utf-8")
    if results["grid"].any():
        with ledger.writing(Path(out), Path(out, "sensitivity.pdf")) as scratch:
            plots.sensitivity(results).savefig(scratch, format="pdf")
    return Path(out, "report.html")


def show(results: pd.DataFrame, against: str | None = None, leaderboard: bool = False) -> None:
    """Print each dataset's tables, and last, if there are several or on request, the models × datasets table."""
    sections = list(tables.sections(results, against))
    formats.show(sections)
    if leaderboard or len(sections) > 1:
        formats.show([overview(results, against, leaderboard)])


def figures(runs: pd.DataFrame) -> dict[str, Figure]:
    """The figures that these runs have something to show in, by title."""
    found = {}
    if runs["seconds"].notna().any():
        found[f"{_metrics(runs)} against time"] = plots.rmse_against_time(runs)
    if any(name.startswith("val/") for curves in runs["curves"] for name in curves):
        found["Validation curves"] = plots.learning_curves(runs)
    if runs["grid"].any():
        found["Sensitivity to the settings"] = plots.sensitivity(runs)
    if runs["by_degree"].any():
        found["RMSE by row degree"] = plots.rmse_by(runs, "degree")
    return found


def studies(results: pd.DataFrame) -> dict[str, Figure]:
    """The figures that span several sections."""
    runs = tables.labelled(results)
    runs = runs[runs.groupby(["family", "part"])["fraction"].transform("nunique") > 1]
    return {f"{_metrics(runs)} against training density": plots.rmse_by(runs, "density")} if len(runs) else {}


def _metrics(runs: pd.DataFrame) -> str:
    return ", ".join(dict.fromkeys(title(Monitor.of(own).name) for _, own in runs.groupby(["dataset", "part"])))


def _images(found: dict[str, Figure]) -> dict[str, str]:
    images = {}
    for name, figure in found.items():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script; the tables have it
            figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
        images[name] = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return images
