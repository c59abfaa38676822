"""Users' long files: entries, pairs, graphs and features. Nothing here imports torch, so errors come at once.

Each function's options go to `formats.load`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mcdl.errors import InputError, naming, require
from mcdl.io import formats, layout, wide
from mcdl.io.files import PathLike
from mcdl.io.numerals import has_number
from mcdl.io.sheet import Sheet
from mcdl.io.spelling import read_labels
from mcdl.matrix import columns, labels

MAX_CATEGORIES = 200
AMOUNT = r"^(-?)\p{Sc}? ?([-\d.,]+)\pZ?[\p{Sc}%]?$"  # a feature may be $1,250 or 45%


@dataclass(frozen=True)
class Reading:
    """What was read from a file.

    Attributes:
        frame: One line per record, indexed by its line number in the file. Labels are categorical.
        summary: One line that says what was read, and how.
        names: The header's names for the frame's columns, if there is a header.
        times: If the records have a time, a sheet of that column alone, for `read_times`.
        one_class: The records are interactions, and each `value` is 1.
    """

    frame: pd.DataFrame
    summary: str
    names: list[str] = field(default_factory=list)
    times: Sheet | None = None
    one_class: bool = False


def read_entries(
    path: PathLike, names: Sequence[Any] = (), implicit: bool = False, needs_values: bool = True, **options: Any
) -> Reading:
    """`row`, `col` and `value`, from the columns with these `names` or numbers, which by default are found.

    A line whose value is empty or NA is not an entry, but its labels are kept. `implicit` entries are one-class, and a
    value of 0 is no entry either. Unless the caller `needs_values`, a file may have none, and is then one-class.
    """
    with naming(path):
        sheet = layout.records(formats.load(path, **options), names)
        roles = columns.ENTRY[: len(names)] if names else columns.entry_roles(sheet.sample(), implicit=implicit)
        if needs_values and not implicit:
            roles = columns.ENTRY
        elif not names and len(sheet.cells) < 3:
            roles = roles[:2]
        advice = "name them with --columns ROW COL VALUE, or ROW COL if the entries have no value"
        places = _find(sheet, roles, names, advice)
        found = dict(zip(roles, places, strict=True))
        try:
            values = _values(sheet, found["value"]) if "value" in found else np.ones(len(sheet))
            if total := sheet.ends_in_total and _is_total(sheet, values if "value" in found else None):
                sheet, values = sheet[:-1], values[:-1]
            frame = pd.DataFrame({side: read_labels(sheet, found[side]) for side in ("row", "col")}, sheet.lines)
        except InputError as error:
            guessed = len(sheet.cells) > 3 and not names and not columns.is_header(sheet.names or [])
            raise InputError(f"{error}{f'; check --columns, or, {columns.WIDE_HINT}' * guessed}") from None
        one_class, blank, zero = implicit or "value" not in found, np.isnan(values), implicit & (values == 0)
        given = ~blank & ~zero
        require(given.any(), f"it has no entries: every cell in {sheet.title(places[-1])} is empty{' or 0' * implicit}")
        shape = " × ".join(f"{len(frame[side].cat.categories):,}" for side in ("row", "col"))
        kind = "one-class entries" if one_class else "entries"
        summary = _summary(path, sheet, f"{given.sum():,} {kind} of a {shape} matrix", **found)
        summary += f"; {blank.sum():,} cells without a value left out" * bool(blank.any())
        summary += f"; {zero.sum():,} with the value 0 left out" * bool(zero.any())
        summary += "; the last line is a total, and is left out" * total
        header, times = [sheet.names[k] for k in places] if sheet.names else [], _times(sheet, places)
        frame = frame.assign(value=1.0 if one_class else values)[given]
        return Reading(frame, summary, header, times and times[given], one_class)


def _values(sheet: Sheet, column: int) -> np.ndarray:
    if sheet.stored is not None and sheet.stored.dtypes.iloc[column].kind == "b":
        sheet.cells[column] = pc.replace_substring(pc.replace_substring(sheet.cells[column], "true", "1"), "false", "0")
    try:
        return sheet.numbers(column)
    except InputError as error:
        if has_number(cell.as_py() for cell in sheet.cells[column][:200]):
            raise
        raise InputError(f"{error}; if each line is an interaction with no value, give --columns ROW COL") from None


def _is_total(sheet: Sheet, values: np.ndarray | None) -> bool:
    """Whether the last record sums the values, or else counts the lines. A label may happen to be Total."""
    if values is None:
        return str(len(sheet) - 1) in (cell.replace(",", "") for cell in sheet.record(len(sheet) - 1))
    return bool(np.isclose(np.nansum(values[:-1]), values[-1], rtol=0.01))


def read_pairs(path: PathLike, rows: pd.Index, cols: pd.Index, names: Sequence[str] = (), **options: Any) -> Reading:
    """`row` and `col`, in the file's order, for a matrix with these labels whose own file had these column `names`."""
    with naming(path):
        sheet = layout.records(formats.load(path, **options), names[:2], labels.union(rows, cols), strangers=True)
        given = [name if columns.plain(name) in map(columns.plain, sheet.names or []) else None for name in names[:2]]
        row, col = places = _find(sheet, ("row", "col"), given, "call them row and col")
        frame = pd.DataFrame({"row": read_labels(sheet, row, rows), "col": read_labels(sheet, col, cols)}, sheet.lines)
        new = np.array([labels.locate(rows, frame["row"]), labels.locate(cols, frame["col"])]) < 0
        if_swapped = np.array([labels.locate(cols, frame["row"]), labels.locate(rows, frame["col"])]) < 0
        count, place = new.any(0).sum(), new.any(0).argmax()
        hint = "; are its two columns swapped?" * bool(count > len(frame) / 20 and 2 * if_swapped.sum() < new.sum())
        example = f"its first row label is {frame['row'][:1].tolist()[0]!r}, and the matrix's is {rows.tolist()[0]!r}"
        require(not new.all(), f"none of its labels is known{hint or f': {example}'}")
        label = f"{str(frame.iloc[place, new[:, place].argmax()])!r} on line {sheet.lines[place]}"
        note = f"; {count:,} had an unseen label, such as {label}, and get a general prediction{hint}" * bool(count)
        summary = _summary(path, sheet, f"{len(frame):,} pairs", row=row, col=col)
        return Reading(frame, summary + note, times=_times(sheet, places))


def read_rows(path: PathLike, rows: pd.Index, **options: Any) -> Reading:
    """`row`: a list of row labels."""
    with naming(path):
        spaced = rows.astype("str").str.contains(" ").any()  # then a space is no separator
        sheet = layout.records(formats.load(path, spaces=not spaced, **options), known=rows, strangers=True)
        place = _label_column(sheet, "row")
        frame = pd.DataFrame({"row": read_labels(sheet, place, rows)}, sheet.lines).drop_duplicates()
        count = (labels.locate(rows, frame["row"]) < 0).sum()
        require(count < len(frame), "none of its labels is a row of the matrix")
        note = f"; {count:,} unseen, which get the columns that are best in general" * bool(count)
        return Reading(frame, _summary(path, sheet, f"{len(frame):,} rows", row=place) + note)


def read_graph(path: PathLike, known: pd.Index, **options: Any) -> Reading:
    """`source`, `target` and `weight`, for the side of a matrix that has the `known` labels."""
    with naming(path):
        sheet = layout.records(formats.load(path, **options), known=known)
        ends = _find(sheet, ("source", "target"), (), "call them source and target")
        found = {"source": ends[0], "target": ends[1]}
        frame = pd.DataFrame({end: read_labels(sheet, place, known) for end, place in found.items()}, sheet.lines)
        nodes = labels.union(*(frame[end].cat.categories for end in found))
        # The weight has a usual name, or else it is the next column, if that holds numbers that are not ids or times.
        spare, sample = [k for k in range(len(sheet.cells)) if k not in ends], sheet.sample()
        later = [k for k in spare if k > min(ends)][:1]
        numeric = (k for k in later if has_number([sheet.record(0)[k]]) and not columns.is_id_or_time(sample, k))
        named = columns.by_name(list(sample), "weight", spare)
        frame["weight"] = 1.0
        if (weight := next(numeric, None) if named is None else named) is not None:
            found["weight"], frame["weight"] = weight, np.nan_to_num(sheet.numbers(weight), nan=1)
            if (frame["weight"] < 0).any():
                sheet.fail(frame["weight"].argmin(), weight, "is negative; a weight cannot be")
        return Reading(frame, _summary(path, sheet, f"{len(frame):,} edges", **found) + _overlap(nodes, known))


def read_features(path: PathLike, known: pd.Index, side: str, **options: Any) -> Reading:
    """Numbers indexed by label, with a column of 0 and 1 for each category. A label's lines are merged."""
    with naming(path):
        sheet = layout.records(formats.load(path, **options), known=known)
        place = _label_column(sheet, side)
        index = pd.Index(np.asarray(read_labels(sheet, place, known)))
        others = [k for k in range(len(sheet.cells)) if k > place or (k < place and sheet.name(k))]  # no saved index
        amounts = replace(sheet, cells=[pc.replace_substring_regex(c, AMOUNT, r"\1\2") for c in sheet.cells])
        measured = [k for k in others if ":token" not in sheet.name(k) and not wide.is_key(sheet, k)]
        numbers = wide.numeric_columns(amounts, measured)[0].set_axis(index)
        merged = numbers.groupby(level=0, sort=False).first()
        for line, k in np.argwhere(numbers.notna() & (numbers != merged.loc[index]))[:1]:
            sheet.fail(line, numbers.columns[k], f"differs from an earlier number for {str(index[line])!r}")
        coded = {k: _categories(sheet, k, index).add_prefix(f"{k}=") for k in others if k not in numbers}
        frame = pd.concat([merged, *(part.reindex(merged.index, fill_value=0) for part in coded.values())], axis=1)
        require(frame.size, "it has no column of numbers or categories")
        unused = [sheet.title(k) for k, part in coded.items() if not part.size]
        summary = _summary(path, sheet, f"{frame.shape[1]:,} features of {len(frame):,} labels", label=place)
        note = f"; left out as empty, names or free text: {', '.join(unused)}" * bool(unused)
        return Reading(frame, summary + note + _overlap(frame.index, known))


def _categories(sheet: Sheet, column: int, index: pd.Index) -> pd.DataFrame:
    """Each label's categories, or nothing for names and free text. "a|b" is two, as is "a b" in RecBole's token_seq."""
    name, text = sheet.name(column), sheet.cells[column].to_pandas().set_axis(index).str.normalize("NFC")
    parts = text.str.split(" " if name.endswith(":token_seq") else "|").explode().str.strip()
    pairs = parts[~parts.isin(["", *sheet.missing])].rename_axis("label").reset_index(name="part").drop_duplicates()
    if pairs["part"].nunique() > MAX_CATEGORIES or (pairs["part"].is_unique and ":token" not in name):
        return pd.DataFrame()
    return pd.get_dummies(pairs.set_index("label")["part"], dtype=float).groupby(level=0).max()


def _find(sheet: Sheet, roles: Sequence[str], names: Sequence[Any], advice: str) -> list[int]:
    count, sample = len(sheet.cells), sheet.sample()
    hint = "; if they are parted by something unusual, give the --separator" * (count == 1)
    require(count >= len(roles), f"it needs columns for {', '.join(roles)}, but has {count}{hint}")
    numbers = {str(k): name for k, name in enumerate(sample.columns, 1)}
    if names and all(str(name) in numbers and name not in (sheet.names or []) for name in names):
        require(len({*names}) == len(names), "one column is named twice")
        return [int(name) - 1 for name in names]
    return columns.find(sample, roles, [name if name in sample else numbers.get(name, name) for name in names], advice)


def _times(sheet: Sheet, used: list[int]) -> Sheet | None:
    """The column with a time's name. Without a header, the fourth and last one, or a third that holds times."""
    spare = [k for k in range(len(sheet.cells)) if k not in used]
    time = columns.by_name(sheet.names or [], "time", spare if sheet.names else [])
    if not sheet.names and (spare in ([3], [2, 3]) or (spare == [2] and columns.is_id_or_time(sheet.sample(), 2))):
        time = spare[-1]
    if time is None:
        return None
    return replace(sheet, cells=[sheet.cells[time]], names=[sheet.name(time) or "time"], stored=None)


def _label_column(sheet: Sheet, side: str) -> int:
    names = sheet.names or []
    plain = list(map(columns.plain, names))
    return plain.index("id") if "id" in plain else columns.by_name(names, side, range(len(names))) or 0


def _overlap(named: pd.Index, known: pd.Index) -> str:
    new = (labels.positions(known, named) < 0).sum()
    example = f"it has {named.tolist()[0]!r}, and the entries have {known.tolist()[0]!r}"
    require(new < len(named), f"none of its labels is on that side of the matrix: {example}")
    return f"; labels with no entries: {new:,}" * bool(new)


def _summary(path: PathLike, sheet: Sheet, what: str, **places: int) -> str:
    roles = ", ".join(f"{role} from {sheet.title(place)}" for role, place in places.items())
    return f"{path}: {what} ({sheet.description}; {roles})"
