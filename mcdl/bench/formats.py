"""Tables for the terminal, Markdown and LaTeX. In each, a name stays text."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mcdl.bench.overview import Best, Overview
from mcdl.bench.tables import Section
from mcdl.errors import for_terminal

TEXT_COLUMNS = "model", "method", "side information", "kind"
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these three would be read as its arguments
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


def show(sections: Iterable[Section | Overview]) -> None:
    """Print the tables. No cell is cut short, however narrow the terminal."""
    console = Console(highlight=False, width=1000)
    for title, cells in _titled(sections):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column in cells:
            table.add_column(Text(one_line(column)), justify="left" if column in TEXT_COLUMNS else "right")
        for line in cells.itertuples(index=False):
            table.add_row(*(Text(one_line(cell), "bold" * isinstance(cell, Best)) for cell in line))
        console.print(Text(f"\n{one_line(title)}", style="bold"), table)


def markdown(sections: Iterable[Section | Overview]) -> str:
    def escape(text: str) -> str:
        plain = re.sub(r"[\\`*_\[\]<>|&~$!]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text))
        return f"**{plain}**" if isinstance(text, Best) else plain

    parts = []
    for title, cells in _titled(sections):
        rule = [":--" if column in TEXT_COLUMNS else "--:" for column in cells]
        lines = [map(escape, cells), rule, *(map(escape, line) for line in cells.itertuples(index=False))]
        parts.append(f"### {escape(title)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines))
    return "\n".join(parts)


def latex(sections: Iterable[Section | Overview]) -> str:
    def escape(text: str) -> str:
        plain = one_line(text).translate(str.maketrans(LATEX))  # type: ignore[arg-type]
        return rf"\textbf{{{plain}}}" if isinstance(text, Best) else plain

    parts = ["% Needs \\usepackage{booktabs}"]
    for title, cells in _titled(sections):
        head, *body = (" & ".join(map(escape, line)) + r" \\" for line in [list(cells), *cells.itertuples(index=False)])
        layout = "".join("l" if column in TEXT_COLUMNS else "r" for column in cells)
        parts += [r"\begin{table}", r"\centering", rf"\caption{{{escape(title)}}}", rf"\begin{{tabular}}{{{layout}}}"]
        parts += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(parts)


def one_line(text: object) -> str:
    return for_terminal(text).replace("\n", r"\n")


def _titled(sections: Iterable[Section | Overview]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Quoted figures always get a table of their own."""
    for section in sections:
        if isinstance(section, Overview):
            yield section
            continue
        yield f"{section.title}: measured", section.measured
        if len(section.cited):
            yield f"{section.title}: quoted from others, not rerun", section.cited
