"""Labels in files: the same label must match however each file was saved."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdl.io.sheet import Sheet
from mcdl.io.text import from_spreadsheet

INTEGER = r"0|-?[1-9][0-9]{0,17}"
FLOAT = r"-?(?:0|[1-9][0-9]{0,14})\.0+|-?[0-9](?:\.[0-9]+)?[eE]\+[0-9]{2}"  # as pandas and numpy.savetxt write 7


def read_labels(sheet: Sheet, column: int, known: pd.Index | None = None) -> pd.Categorical:
    """A column of labels: integers if all are written as such, else text. They are spelled as `known` spells them."""
    coded = pc.dictionary_encode(sheet.cells[column]).combine_chunks()
    codes, texts = coded.indices.to_numpy(), tidy(coded.dictionary)
    rounded = "is an id that a spreadsheet has rounded, so different ids may look alike; export the column as text"
    for bad, problem in (texts == "", "is empty, but a label is needed"), (_is_rounded(texts), rounded):
        if bad.any():
            sheet.fail(bad[codes].argmax(), column, problem)
    if texts.str.fullmatch(FLOAT).all() and (known is None or not texts.isin(known).any()):
        numbers = texts.astype(float)
        if (numbers % 1 == 0).all() and (abs(numbers) < 2**53).all() and numbers.is_unique:
            texts = numbers.astype("int64").astype("str")
    if known is not None:
        texts = respell(texts, known)
    merged, distinct = pd.factorize(texts.astype("int64") if texts.str.fullmatch(INTEGER).all() else texts)
    return pd.Categorical.from_codes(merged[codes], distinct, validate=False)


def _is_rounded(texts: pd.Index) -> np.ndarray:
    """Whether an exponent stands for lost digits, as in Excel's 9.78E+12 and C's 1.23457e+06. R's 1e+05 is exact."""
    rounded = np.array(texts.str.fullmatch(r"[1-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}"), bool)
    for k in np.flatnonzero(rounded):
        decimals, exponent = len(texts[k][2:-4]), int(texts[k][-2:])
        rounded[k] = decimals < exponent and (exponent > 10 or decimals > 4)
    return rounded


def tidy(texts: pa.Array) -> pd.Index:
    """Without outer spaces or our own apostrophe, and with accents composed, as macOS does not store them."""
    index = pd.Index(from_spreadsheet(pc.utf8_trim(pc.utf8_trim_whitespace(texts), "\ufeff\u200b")).to_pandas())
    return index if pc.all(pc.string_is_ascii(texts)).as_py() else index.str.normalize("NFC")


def respell(texts: pd.Index, known: pd.Index) -> pd.Index:
    """Undo what saving does to a whole column: 007 becomes 7 or 7.0, 1960 becomes 1,960, and ' becomes ’.

    Nothing changes if the difference is one that either side uses to tell labels apart.
    """
    texts, known = texts.astype("str"), known.astype("str")
    exact = known.get_indexer(texts) >= 0
    if exact.all():
        return texts
    ours, theirs = _bare(texts), _bare(known)
    if not theirs.is_unique or ours.nunique() < texts.nunique() or texts[exact].str.match("0[0-9]").any():
        return texts
    places = theirs.get_indexer(ours)
    return texts.where(places < 0, known[places])


def _bare(texts: pd.Index) -> pd.Index:
    texts = texts.str.strip().str.normalize("NFKC").str.replace("[‘’]", "'", regex=True)
    grouped = texts.str.fullmatch(r"[1-9][0-9]{0,2}(?:[,. ][0-9]{3})+")
    texts = texts.where(~grouped, texts.str.replace("[,. ]", "", regex=True))
    return texts.str.replace(r"^0*([0-9]+)(?:[.,]0+)?$", r"\1", regex=True)
