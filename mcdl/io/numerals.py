"""Numbers as people type them: 4.5, 4,5, 1 234,5, −3 and (3)."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "null", "NULL", "None", "\\N", "?", "-", "–", "—", "."]
ABSENT = [*MISSING, "NaN", "nan", "NAN"]  # NaN is an empty cell in a table, but a fault in an entry
NUMBER = re.compile(r"[-+−(]?[.,]?\d+([.,]\d+|[\s'’]\d{3})*\.?([eE][-+]?\d+)?[-)]?|[-+]?inf")


class Numbers(NamedTuple):
    """`values` is NaN where a cell is `missing`, `ambiguous` (1,234) or not a number. `decimal` is the mark found."""

    values: np.ndarray
    missing: np.ndarray
    ambiguous: np.ndarray
    decimal: str


def has_number(cells: Iterable[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in cells)


def parse(
    cells: pa.ChunkedArray, absent: Sequence[str], codes: Sequence[str], decimal: str | None, doubt_point: bool
) -> Numbers:
    """The numbers in a column of text.

    Args:
        cells: The text.
        absent: The usual ways to write a missing value.
        codes: The user's own ways. One that is a number matches in any spelling.
        decimal: "." or ",". By default, cells that can be read one way only decide for those that can be read both.
        doubt_point: With nothing to decide it, 1.234 is ambiguous too, as it is in a file with semicolons.
    """
    coded = pc.dictionary_encode(cells).combine_chunks()
    texts = pc.utf8_trim_whitespace(pc.utf8_normalize(coded.dictionary, "NFKC"))
    missing = np.array(pc.is_in(texts, pa.array([*absent, *codes])))
    texts = pc.replace_substring_regex(texts, r"^(?:[−–](.+)|\(([\d., ]+)\)|([\d., ]+)-)$", r"-\1\2\3")
    point, comma = _read(texts, ".", ","), _read(texts, ",", ".")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    evidence = [mark for mark, only in ((".", by_point & ~by_comma), (",", by_comma & ~by_point)) if only.any()]
    ambiguous = by_point & by_comma & (point != comma) & (not decimal and len(evidence) != 1)
    if not evidence and not doubt_point:
        ambiguous &= np.array(pc.match_substring(texts, ","))
    mark = decimal or (evidence[0] if len(evidence) == 1 else ".")
    values, otherwise = (point, comma) if mark == "." else (comma, point)
    values = values if decimal else np.where(np.isnan(values), otherwise, values)
    values = np.where(pc.match_substring_regex(texts, r"(?i)^[+-]?(inf|infinity|∞)$"), np.inf, values)
    missing |= np.isin(values, _read(pa.array([code.replace(",", ".") for code in codes], pa.string()), ".", ","))
    places = coded.indices.to_numpy()
    values = np.where(ambiguous | missing, np.nan, values)
    return Numbers(values[places], missing[places], (ambiguous & ~missing)[places], mark)


def _read(texts: pa.Array, decimal: str, thousands: str) -> np.ndarray:
    groups = rf"[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+"
    form = rf"^[+-]?(?:(?:\d+|{groups})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?$"
    texts = pc.if_else(pc.match_substring_regex(texts, form), texts, None)
    texts = pc.replace_substring(pc.replace_substring_regex(texts, f"[{thousands} '’]", ""), decimal, ".")
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def find_code(columns: np.ndarray) -> tuple[int, int] | None:
    """The column and place of a number that may stand for a missing value.

    It is repeated, it is the only negative number in its column, and it lies far below the others or is all nines.
    """
    for k in np.flatnonzero((columns < 0).any(1)):
        column = columns[k]
        code, others = np.nanmin(column), column[column >= 0]
        if len(others) and (column[column < 0] == code).all():
            spread = np.quantile(others, 0.9) - others.min()
            far = 0 < spread < others.min() / 2 - code / 2 or re.fullmatch(r"-99+(\.9+)?", f"{code:.15g}")
            if far and np.count_nonzero(columns == code) > 1:
                return int(k), int((column == code).argmax())
    return None
