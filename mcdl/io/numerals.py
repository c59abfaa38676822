"""Numbers as people type them: 4.5, 4,5, 1 234,5, −3 and (3)."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "null", "NULL", "None", "\\N", "?", "-", "–", "—", "."]
ABSENT = [*MISSING, "NaN", "nan", "NAN"]  # NaN is an empty cell in a table, but a fault in an entry


class Numbers(NamedTuple):
    """`values` is NaN where a cell is `missing`, `ambiguous` (1,234) or not a number. `decimal` is the mark found."""

    values: np.ndarray
    missing: np.ndarray
    ambiguous: np.ndarray
    decimal: str


def parse(cells: pa.ChunkedArray, decimal: str | None = None, doubt_point: bool = False) -> Numbers:
    """The numbers in a column of text.

    Args:
        cells: Text, or numbers already.
        decimal: "." or ",". By default, cells that can be read one way only decide for those that can be read both.
        doubt_point: With nothing to decide it, 1.234 is ambiguous too, as it is in a file with semicolons.
    """
    if pa.types.is_dictionary(cells.type):
        coded = cells.combine_chunks()
        return _spread(parse(pa.chunked_array([coded.dictionary]), decimal, doubt_point), coded)
    if not pa.types.is_string(cells.type) or (decimal != "," and not doubt_point):
        try:
            values = cells.cast(pa.float64(), safe=False).to_numpy()
            return Numbers(values, cells.is_null().to_numpy(), np.zeros(len(values), bool), ".")
        except pa.ArrowException:
            cells = cells.cast(pa.string())
    coded = pc.dictionary_encode(cells.fill_null("")).combine_chunks()
    texts = pc.utf8_trim_whitespace(pc.utf8_normalize(coded.dictionary, "NFKC"))
    missing = pc.is_in(texts, pa.array(MISSING)).to_numpy(zero_copy_only=False)
    texts = pc.replace_substring_regex(texts, r"^(?:[−–](.+)|\(([\d., ]+)\)|([\d., ]+)-)$", r"-\1\2\3")
    point, comma = _read(texts, ".", ","), _read(texts, ",", ".")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    evidence = {mark for mark, only in ((".", by_point & ~by_comma), (",", by_comma & ~by_point)) if only.any()}
    ambiguous = by_point & by_comma & (point != comma)
    if decimal:
        values, ambiguous = (point if decimal == "." else comma), ambiguous & False
    elif len(evidence) == 1:
        decimal = evidence.pop()
        values, ambiguous = np.where(by_point & (~by_comma | (decimal == ".")), point, comma), ambiguous & False
    else:
        if not evidence and not doubt_point:
            ambiguous &= pc.match_substring(texts, ",").to_numpy(zero_copy_only=False)
        values = np.where(ambiguous, np.nan, np.where(by_point, point, comma))
    infinite = pc.match_substring_regex(texts, r"(?i)^[+-]?(inf|infinity|∞)$").to_numpy(zero_copy_only=False)
    values = np.where(infinite, np.inf, values)
    return _spread(Numbers(values, missing, ambiguous, decimal or "."), coded)


def _spread(distinct: Numbers, coded: pa.DictionaryArray) -> Numbers:
    """From the numbers in a dictionary to those in its cells."""
    codes = coded.indices.to_numpy()
    missing, ambiguous = (flags[codes] if flags.any() else np.zeros(len(codes), bool) for flags in distinct[1:3])
    return Numbers(distinct.values[codes], missing, ambiguous, distinct.decimal)


def _read(texts: pa.Array, decimal: str, thousands: str) -> np.ndarray:
    groups = rf"[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+"
    form = rf"^[+-]?(?:(?:\d+|{groups})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?$"
    texts = pc.if_else(pc.match_substring_regex(texts, form), texts, None)
    texts = pc.replace_substring(pc.replace_substring_regex(texts, f"[{thousands} '’]", ""), decimal, ".")
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
