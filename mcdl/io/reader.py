"""Users' long files: entries, pairs, graphs and features. Nothing here imports torch, so errors come at once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mcdl.errors import InputError, naming, require
from mcdl.io import formats, headers, wide
from mcdl.io.files import PathLike
from mcdl.io.sheet import Sheet, has_number
from mcdl.io.spelling import read_labels
from mcdl.matrix import columns, labels

MAX_CATEGORIES = 200


@dataclass(frozen=True)
class Reading:
    """What was read from a file.

    Attributes:
        frame: One line per record, indexed by its line number in the file. Labels are categorical.
        summary: One line that says what was read, and how.
        names: The header's names for the frame's columns, if there is a header.
        times: For entries that have a time, a sheet of that column alone.
    """

    frame: pd.DataFrame
    summary: str
    names: list[str] = field(default_factory=list)
    times: Sheet | None = None


def read_entries(path: PathLike, names: Sequence[Any] = (), decimal: str | None = None, **options: Any) -> Reading:
    """`row`, `col` and `value`. A line whose value is empty or NA is not an entry, but its labels are kept.

    Args:
        path: The file.
        names: The row, column and value columns, by name or by number from 1. By default they are found.
        decimal: The decimal mark, where the file leaves it open.
        **options: `encoding`, `separator` and `tab`, for `formats.load`.
    """
    with naming(path):
        sheet = headers.of_entries(formats.load(path, coded=True, **options), names)
        places = _find(sheet, columns.ENTRY, names, "name them with --columns ROW COL VALUE")
        if total := _ends_in_sum(sheet, places[2], decimal):
            sheet = sheet.select(np.arange(len(sheet)) < len(sheet) - 1)
        with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow releases the interpreter's lock
            tasks = {
                "row": pool.submit(read_labels, sheet, places[0]),
                "col": pool.submit(read_labels, sheet, places[1]),
            }
            values = pool.submit(sheet.numbers, places[2], decimal)
        try:
            found = {side: task.result() for side, task in tasks.items()}
            frame = pd.DataFrame({**found, "value": values.result()}, sheet.lines, copy=False)
        except InputError as error:
            guessed = len(sheet.cells) > 3 and not names and not columns.is_header(sheet.names or [])
            raise InputError(f"{error}{f'; check --columns, or, {columns.WIDE_HINT}' * guessed}") from None
        spare = [k for k in range(len(sheet.cells)) if k not in places]
        time = columns.by_name(sheet.names, "time", spare) if sheet.names else 3 if spare == [3] else None
        given = ~np.isnan(values.result())
        count = np.count_nonzero(given)
        require(count, f"it has no entries: every cell in {sheet.title(places[2])} is empty")
        times = None if time is None else Sheet([sheet.cells[time]], sheet.lines, "", ["time"]).select(given)
        shape = " × ".join(f"{len(frame[side].cat.categories):,}" for side in ("row", "col"))
        what = f"{count:,} entries of a {shape} matrix"
        note = f"; {len(given) - count:,} lines without a value left out" * (not given.all())
        note += "; the last line is a total, and is left out" * total
        summary = _summary(path, sheet, what, dict(zip(columns.ENTRY, places, strict=True))) + note
        return Reading(frame if given.all() else frame[given], summary, _names(sheet, places), times)


def read_pairs(path: PathLike, rows: pd.Index, cols: pd.Index, names: Sequence[str] = (), **options: Any) -> Reading:
    """`row` and `col`, in the file's order, for a matrix with these labels whose own file had these column `names`."""
    with naming(path):
        sheet = headers.of_labels(formats.load(path, **options), rows.append(cols), names)
        given = [name if columns.plain(name) in map(columns.plain, sheet.names or []) else None for name in names[:2]]
        places = _find(sheet, ("row", "col"), given, "call them row and col")
        frame = pd.DataFrame({"row": read_labels(sheet, places[0], rows), "col": read_labels(sheet, places[1], cols)})

        def unseen(first: pd.Index, second: pd.Index) -> list[np.ndarray]:
            return [labels.locate(known, frame[side]) < 0 for known, side in ((first, "row"), (second, "col"))]

        new_rows, new_cols = unseen(rows, cols)
        count = (new_rows | new_cols).sum()
        swapped = count > len(frame) / 20 and 2 * np.sum(unseen(cols, rows)) < np.sum([new_rows, new_cols])
        hint = "; are its two columns swapped?" * bool(swapped)
        example = f"its first row label is {frame['row'][:1].tolist()[0]!r}, and the matrix's is {rows.tolist()[0]!r}"
        require(not (new_rows & new_cols).all(), f"none of its labels is known{hint or f': {example}'}")
        summary = _summary(path, sheet, f"{len(frame):,} pairs", {"row": places[0], "col": places[1]})
        place = (new_rows | new_cols).argmax()
        label = f"{str(frame.iloc[place, int(not new_rows[place])])!r} on line {sheet.lines[place]}"
        note = f"; {count:,} had an unseen label, such as {label}, and get a general prediction{hint}" * bool(count)
        return Reading(frame.set_axis(sheet.lines), summary + note)


def read_rows(path: PathLike, rows: pd.Index, **options: Any) -> Reading:
    """`row`: a list of row labels."""
    with naming(path):
        sheet = headers.of_labels(formats.load(path, **options), rows)
        place = _label_column(sheet, "row")
        frame = pd.DataFrame({"row": read_labels(sheet, place, rows)}, sheet.lines).drop_duplicates()
        count = (labels.locate(rows, frame["row"]) < 0).sum()
        require(count < len(frame), "none of its labels is a row of the matrix")
        note = f"; {count:,} unseen, which get the columns that are best in general" * bool(count)
        return Reading(frame, _summary(path, sheet, f"{len(frame):,} rows", {"row": place}) + note)


def read_graph(path: PathLike, known: pd.Index, decimal: str | None = None, **options: Any) -> Reading:
    """`source`, `target` and `weight`, for the side of a matrix that has the `known` labels."""
    with naming(path):
        sheet = headers.of_labels(formats.load(path, **options), known, optional=True)
        ends = _find(sheet, ("source", "target"), (), "call them source and target")
        found = {"source": ends[0], "target": ends[1]}
        frame = pd.DataFrame({end: read_labels(sheet, place, known) for end, place in found.items()}, sheet.lines)
        weight = _weight_column(sheet, ends)
        frame["weight"] = 1.0
        if weight is not None:
            found["weight"], frame["weight"] = weight, np.nan_to_num(sheet.numbers(weight, decimal), nan=1)
            if (frame["weight"] < 0).any():
                sheet.fail(int(frame["weight"].argmin()), weight, "is negative; a weight cannot be")
        nodes = labels.union(*(frame[end].cat.categories for end in ("source", "target")))
        return Reading(frame, _summary(path, sheet, f"{len(frame):,} edges", found) + _overlap(nodes, known))


def read_features(path: PathLike, known: pd.Index, side: str, decimal: str | None = None, **options: Any) -> Reading:
    """Numbers indexed by label. Text is coded as one column per category, where "a|b" is in two categories."""
    with naming(path):
        sheet = headers.of_labels(formats.load(path, **options), known, optional=True)
        place = _label_column(sheet, side)
        index = pd.Index(np.asarray(read_labels(sheet, place, known)))
        if index.has_duplicates:
            sheet.fail(int(index.duplicated().argmax()), place, "is listed twice")
        saved_index = [k for k, name in enumerate((sheet.names or [])[:place]) if not name]
        others = [k for k in range(len(sheet.cells)) if k != place and k not in saved_index]
        numbers = wide.numeric_columns(sheet, others, decimal)[0]
        coded = {k: _categories(sheet.cells[k]).add_prefix(f"{k}=") for k in others if k not in numbers}
        parts = [part for part in (numbers, *coded.values()) if part.size]
        unused = [sheet.title(k) for k, part in coded.items() if not part.size]
        require(parts, "it has no column of numbers or categories")
        frame = pd.concat(parts, axis=1).set_axis(index)
        summary = _summary(path, sheet, f"{frame.shape[1]:,} features of {len(frame):,} labels", {"label": place})
        note = f"; left out as empty, names or free text: {', '.join(unused)}" * bool(unused)
        return Reading(frame, summary + note + _overlap(index, known))


def _find(sheet: Sheet, roles: Sequence[str], names: Sequence[Any], advice: str) -> list[int]:
    sample = sheet.sample()
    hint = "; if they are parted by something unusual, give the --separator" * (len(sheet.cells) == 1)
    count = len(sheet.cells)
    require(count >= len(roles), f"it needs columns for {', '.join(roles)}, but has {count}{hint}")
    numbers = {str(k): name for k, name in enumerate(sample.columns, 1)}
    if names and all(str(name) in numbers and name not in (sheet.names or []) for name in names):
        return [int(name) - 1 for name in names]
    return columns.find(sample, roles, [name if name in sample else numbers.get(name, name) for name in names], advice)


def _ends_in_sum(sheet: Sheet, column: int, decimal: str | None) -> bool:
    """Whether the last line is a spreadsheet's total, and not an entry whose label happens to be Total."""
    if not sheet.ends_in_total:
        return False
    values = sheet.numbers(column, decimal)
    return bool(np.isclose(np.nansum(values[:-1]), values[-1], rtol=0.01))


def _label_column(sheet: Sheet, side: str) -> int:
    names = sheet.names or []
    plain = list(map(columns.plain, names))
    return plain.index("id") if "id" in plain else columns.by_name(names, side, range(len(names))) or 0


def _weight_column(sheet: Sheet, ends: list[int]) -> int | None:
    """The column with a usual name, or else the next one, if it holds numbers that are not times."""
    names, first = sheet.names or [""] * len(sheet.cells), sheet.record(0)
    spare = [k for k in range(len(names)) if k not in ends]
    later = [k for k in spare if k > min(ends)][:1]
    numeric = (k for k in later if has_number([first[k]]) and columns.rank(names[k], "time") is None)
    named = columns.by_name(names, "weight", spare)
    return next(numeric, None) if named is None else named


def _categories(cells: pa.ChunkedArray) -> pd.DataFrame:
    """A column of 0 and 1 for each category, or none if the cells are names or free text."""
    text = cells.cast(pa.string()).to_pandas().fillna("").str.strip().str.normalize("NFC")
    parts = text[text != ""].str.split("|").explode()
    return text.str.get_dummies("|") if not parts.is_unique and parts.nunique() <= MAX_CATEGORIES else pd.DataFrame()


def _overlap(named: pd.Index, known: pd.Index) -> str:
    new = (labels.positions(known, named) < 0).sum()
    example = f"it has {named.tolist()[0]!r}, and the entries have {known.tolist()[0]!r}"
    require(new < len(named), f"none of its labels is on that side of the matrix: {example}")
    return f"; labels with no entries: {new:,}" * bool(new)


def _names(sheet: Sheet, places: list[int]) -> list[str]:
    return [sheet.names[place] for place in places] if sheet.names else []


def _summary(path: PathLike, sheet: Sheet, what: str, places: dict[str, int]) -> str:
    roles = ", ".join(f"{role} from {sheet.title(place)}" for role, place in places.items())
    return f"{path}: {what} ({sheet.description}; {roles})"
