"""Where the table starts among titles and notes, and whether its first record is a header."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import InputError, require
from mcdl.io.numerals import ABSENT, MISSING, has_number
from mcdl.io.sheet import Sheet
from mcdl.io.spelling import respell, tidy
from mcdl.matrix import columns

HEAD = 60  # the lines that are searched for the table's start
MAX_COLUMNS = 200_000
COMMENT = re.compile(r"[#%]+( |$)|```|sep=")
Record = tuple[int, list[str]]  # a line's number and its cells


def collect(source: Iterator[Record], form: str, separator: str = "") -> Sheet:
    """A sheet from records. Stray empty cells at a line's end do no harm; a ragged line of text is an error."""
    head = list(islice((record for record in source if record[1]), HEAD))
    require(all(len(cells) <= MAX_COLUMNS for _, cells in head), f"it is wider than {MAX_COLUMNS:,} columns")
    start = _start(head)
    top, first = head[start]
    below = [cells for _, cells in head[start + 1 :] if _filled(cells)]
    one_short = below and all(len(cells) == len(first) + 1 and cells[-1] for cells in below)
    if one_short and separator in ("\t", " ", ";") and not has_number(first):
        first.insert(0, "")  # R gives the column of row names no header
    least = max(k + 1 for k, cell in enumerate(first) if cell.strip()) if separator else 0
    width = least if separator == " " else len(first) if separator else max(map(len, [first, *below]))
    skipped = sum(bool(_filled(cells)) for _, cells in head[:start])

    lines, flat, chunks = array("q"), [], []
    for line, cells in chain(head[start if skipped else 0 :], source):
        if len(cells) != width or cells[0][:1] == "#":
            comment = separator and cells and line != top and COMMENT.match(cells[0])
            if (comment and (len(cells) != width or _filled(cells) < 2)) or (separator and not _filled(cells)):
                continue
            if len(cells) < least or _filled(cells[width:]):
                count, text = f"{len(cells)} cell{'s' * (len(cells) > 1)}", separator.join(cells)[:80]
                raise InputError(f"line {line} has {count}, but line {top} has {len(first)}: {text!r}")
            cells = cells[:width] + [""] * (width - len(cells))
        lines.append(line)
        flat += cells
        if len(flat) >= 2**14 and len(flat) >= 100 * width:
            chunks.append([pa.array(flat[k::width], pa.string()) for k in range(width)])
            flat.clear()
    chunks.append([pa.array(flat[k::width], pa.string()) for k in range(width)])
    form += f", {skipped} line{'s' * (skipped > 1)} above the table skipped" * bool(skipped)
    return Sheet(list(map(pa.chunked_array, zip(*chunks, strict=True))), np.asarray(lines), form, None, separator)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _start(head: list[Record]) -> int:
    """The place of the header, or else of the first record, below any titles, export details and comments."""
    rows, counts = [cells for _, cells in head], [_filled(cells) for _, cells in head]
    require(any(counts), "it is empty")
    content = [k for k, cells in enumerate(rows) if counts[k] and not COMMENT.match(cells[0])]
    require(content, "it holds nothing but comments")
    widest = max(counts[k] for k in content)
    end = next((k for k in content if counts[k] > 2 and has_number(rows[k])), len(rows))  # plainly data
    worded = [k for k in range(end) if not has_number(rows[k]) and not {*rows[k]} & {*MISSING[1:]}]
    gaps = [k for k in range(1, min(end + 1, len(rows))) if not counts[k - 1] or head[k][0] > head[k - 1][0] + 1]
    # From the surest sign to the weakest: usual names, a full line of words, a gap below narrower lines, any width.
    usual = (k for k in worded if columns.is_header(rows[k]) and sum(count >= counts[k] for count in counts[:k]) < 6)
    full = (k for k in worded if counts[k] == widest > 2 and k in content and end < len(rows))
    after_gap = (k for k in gaps if 0 < max(counts[:k]) <= 2 < counts[k])
    first = (k for k in content if counts[k] >= min(2, widest) or has_number(rows[k]))
    return next(chain(usual, full, after_gap, first))


def records(sheet: Sheet, names: Sequence[Any] = (), known: pd.Index | None = None, strangers: bool = False) -> Sheet:
    """The records of a long file, without blank ones.

    Args:
        sheet: The file.
        names: Column names that the user gave, or that another file has.
        known: The matrix's labels.
        strangers: Whether a record of words that appear nowhere else can be data, as a pair of unseen labels is.
    """
    sheet = sheet[~blank] if (blank := sheet.blank()).any() else sheet
    require(len(sheet), "it is empty")
    sheet = sheet[np.arange(len(sheet)) != 1] if sheet.is_rule(1) else sheet
    first, second = sheet.record(0), sheet.record(1)
    # Data is told from a header by its labels: the matrix knows them, or they come again further down.
    if known is None:
        seen = [pc.index(sheet.cells[k][1 : 10**5], cell).as_py() >= 0 for k, cell in enumerate(first[:2]) if cell]
    else:
        seen = list(respell(tidy(pa.array(first[:2])), known).isin(known.astype("str")))
    given = {columns.plain(name) for name in names if name and not str(name).isdigit()} & {*map(columns.plain, first)}
    if [cell for cell in first if cell] == list(map(str, range(len(first) - (not first[0])))):  # pandas's numbering
        above_words = len(first) > 1 and not all(has_number([cell]) for cell in second[:2])
        header = not first[0] or (above_words and (known is None or not all(seen)))
    elif columns.is_header(first) or given:
        header = not (all(seen) and (known is not None or has_number(first)))
    elif known is not None and (columns.is_usual(first[0]) or first[0].lower() == "id"):
        header = not (any(seen) if strangers else seen[0])  # the other names may be numbers
    else:
        unlike = has_number(second) if strangers else len(first) != 3 or first[2] not in ABSENT
        header = not any(seen) and not has_number(first) and (unlike or any(map(columns.is_usual, first)))
        header &= len(sheet) < 2 or not any(map(_alike, first, second))
    return _below_header(sheet) if header else sheet


def _alike(first: str, second: str) -> bool:
    """Whether two cells differ only in their digits, as u17 and u5 do, or two dates."""
    forms = [re.sub(r"\d+", "0", cell) for cell in (first, second)]
    return "0" in forms[0] and forms[0] == forms[1]


def rows(sheet: Sheet) -> Sheet:
    """The rows of a wide table, blank ones too. A header has a word above numbers, or it counts up, as years do."""
    table = sheet[int(sheet.blank().argmin()) :]
    first, below = table.record(0), [table.record(k) for k in range(1, min(len(table), 30))]
    numeric = [k for k in range(len(first)) if has_number(record[k] for record in below)]
    words = [k for k, cell in enumerate(first) if cell not in (*ABSENT, *sheet.missing) and not has_number([cell])]
    header = bool({*words} & {*numeric}) or columns.is_usual(first[0], ["row"]) or not (numeric or has_number(first))
    heads = [int(first[k]) if first[k].isdecimal() else -1 for k in numeric if k or first[0]]
    if len(heads) > 1 and heads[0] >= 0 and heads == sorted(set(heads)):
        unnamed_index = not first[0] and all(record[0] for record in below)
        in_steps = len(heads) > 2 and heads[0] <= 1 and heads[-1] - heads[0] == len(heads) - 1
        fractions = any(not record[k].isdecimal() for record in below for k in numeric if record[k] not in ABSENT)
        header |= unnamed_index or 1800 < heads[0] < heads[-1] < 2200 or (in_steps and (fractions or heads[0] == 0))
    return _below_header(table) if header and sheet.names is None else sheet


def _below_header(sheet: Sheet) -> Sheet:
    if sheet.names is None:
        sheet = replace(sheet[1:], names=[name.removeprefix("# ") for name in sheet.record(0)])
    require(len(sheet), "it has a header and nothing below it")
    return sheet
