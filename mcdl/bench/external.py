"""Predictions that another method wrote to a file."""

from pathlib import Path

import numpy as np
import pandas as pd

from mcdl.errors import InputError, require
from mcdl.io.reader import read_entries
from mcdl.matrix import PartialMatrix, labels


def read_predictions(path: Path, scored: PartialMatrix) -> np.ndarray:
    """The file's prediction for each scored entry. It may be in any order and hold other cells, but may skip none."""
    try:
        frame, named = read_entries(path, (None, None, "prediction")).frame, True
    except InputError as error:
        if "no column 'prediction'" not in str(error):
            raise
        frame, named = read_entries(path).frame, False
    rows, cols = labels.locate(scored.row_labels, frame["row"]), labels.locate(scored.col_labels, frame["col"])
    given = pd.DataFrame({"cell": rows * scored.shape[1] + cols, "value": frame["value"].to_numpy()})
    wanted = (scored.rows * scored.shape[1] + scored.cols).numpy()
    given = given[(rows >= 0) & (cols >= 0) & given["cell"].isin(wanted)].drop_duplicates()
    require(given["cell"].is_unique, f"{path} gives one cell two different predictions")
    predictions = given.set_index("cell")["value"].reindex(wanted).to_numpy()
    if (missing := ~np.isfinite(predictions)).any():
        row, col, _ = scored.to_frame().astype(str).iloc[missing.argmax()]
        count = f"{missing.sum():,} of the {len(scored):,} scored entries"
        raise InputError(f"{path} has no finite prediction for {count}, such as row {row!r}, column {col!r}")
    copied = not named and np.array_equal(predictions, scored.values.numpy())
    require(not copied, f"{path} holds the true values; call the column to score 'prediction'")
    return predictions
