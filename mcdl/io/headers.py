"""Whether a sheet's first record is a header. What tells depends on the kind of file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.errors import require
from mcdl.io.numerals import ABSENT
from mcdl.io.sheet import Sheet, has_number
from mcdl.io.spelling import tidy
from mcdl.matrix import columns, labels


def of_entries(sheet: Sheet, names: Sequence[Any]) -> Sheet:
    """The records of a file of entries, where the user may have given the columns' `names`."""
    sheet = _without_blanks(sheet)
    return _split(sheet, sheet.names is None and _heads_entries(sheet, names))


def of_labels(sheet: Sheet, known: pd.Index, names: Sequence[str] = (), optional: bool = False) -> Sheet:
    """The records of a file that may hold nothing but labels, most of them `known`.

    `names` head the entries' file. With `optional`, a record about labels that appear nowhere else is of no use, so
    words there are taken for a header.
    """
    sheet = _without_blanks(sheet)
    if sheet.names is not None:
        return _split(sheet, False)
    first, second = sheet.record(0), sheet.record(min(1, len(sheet) - 1))
    is_known = labels.locate(known.astype("str").unique(), tidy(pa.array(first[:2]))) >= 0
    usual = any(len(name) > 1 and columns.rank(name, role) is not None for name in first for role in columns.NAMES)
    same = bool(names) and {*map(columns.plain, names[:2])} <= {*map(columns.plain, first)}
    worded = not has_number(first) and (has_number(second) or (optional and not _comes_again(sheet)))
    numbered = first[0] == "" and first[1:3] == ["0", "1"]
    looks_so = (usual or same or worded) and not is_known.any()
    return _split(sheet, looks_so or numbered or (columns.is_header(first) and not is_known.all()))


def of_table(sheet: Sheet) -> Sheet:
    """The records of a wide table, blank ones too."""
    return _split(sheet, sheet.names is None and _heads_table(sheet))


def _split(sheet: Sheet, has_header: bool) -> Sheet:
    sheet = sheet.with_header() if has_header else sheet
    require(len(sheet), "it has a header and nothing below it")
    return sheet


def _without_blanks(sheet: Sheet) -> Sheet:
    blank = sheet.blank()
    blank[1:2] |= len(sheet) > 1 and sheet.is_rule(1)
    require(not blank.all(), "it is empty")
    return sheet.select(~blank)


def _comes_again(sheet: Sheet) -> bool:
    """Whether one of the first record's two labels is in a later record too."""
    first = pa.array([cell for cell in sheet.record(0)[:2] if cell], pa.string())
    return any(pc.any(pc.is_in(column[1 : 10**5], first)).as_py() for column in sheet.cells[:2])


def _heads_entries(sheet: Sheet, names: Sequence[Any]) -> bool:
    """An entry has a number for its value. If that is missing or mistyped, its labels still come again."""
    first, second = sheet.record(0), sheet.record(min(1, len(sheet) - 1))
    if any(name in first for name in names if not str(name).isdigit()):
        return True
    if columns.is_header(first):
        return not (has_number(first) and _comes_again(sheet))
    if [cell for cell in first if cell] == list(map(str, range(len(first) - (not first[0])))):  # pandas's numbering
        return not first[0] or not (has_number(second[:1]) and has_number(second[1:2]))
    return not (has_number(first) or _comes_again(sheet) or (len(first) == 3 and first[2] in ABSENT))


def _heads_table(sheet: Sheet) -> bool:
    """A header has a word where the column has numbers, or else it counts up, as years and item numbers do."""
    first, below = sheet.record(0), [sheet.record(k) for k in range(1, min(len(sheet), 30))]
    numeric = [k for k in range(len(first)) if has_number(record[k] for record in below)]
    if any(first[k] not in ABSENT and not has_number([first[k]]) for k in numeric):
        return True
    if not numeric or (len(first[0]) > 1 and columns.rank(first[0], "row") is not None):
        return not has_number(first[:1])
    heads = [first[k] for k in numeric if k or first[0]]
    if len(heads) < 2 or not all(head.isdecimal() for head in heads):
        return False
    counted = [int(head) for head in heads]
    if not (np.diff(counted) > 0).all():
        return False
    unnamed_index = not first[0] and all(record[0] for record in below)
    in_steps = len(counted) > 2 and counted[0] <= 1 and counted[-1] - counted[0] == len(counted) - 1
    fractions = any(not record[k].isdecimal() for record in below for k in numeric if record[k] not in ABSENT)
    return unnamed_index or 1800 < counted[0] < counted[-1] < 2200 or (in_steps and (fractions or counted[0] == 0))
