"""Predictions that another method wrote to a file."""

from pathlib import Path

import numpy as np
import pandas as pd

from mcdl.errors import InputError, naming, require
from mcdl.io.reader import read_entries
from mcdl.matrix import PartialMatrix, labels
from mcdl.models.base.lists import users_of


def _read(path: Path) -> tuple[pd.DataFrame, bool]:
    """The file's entries, and whether their values come from a column called `prediction`."""
    try:
        return read_entries(path, (None, None, "prediction")).frame, True
    except InputError as error:
        if "no column 'prediction'" not in str(error):
            raise
        return read_entries(path).frame, False


def read_lists(path: Path, wanted: PartialMatrix, train: PartialMatrix, k: int) -> pd.DataFrame:
    """Each user's `k` highest predictions outside `train`, as `recommend` gives them. Ties go by a random order."""
    frame = _read(path)[0]
    with naming(path):
        require("value" in frame, "it needs a column called prediction, by which each row's columns are ordered")
        listed = PartialMatrix.from_entries(frame["row"], frame["col"], frame["value"])
        listed, users = listed.select(~train.contains(listed)), users_of(wanted)
        missing = users[labels.positions(users_of(listed), users) < 0]
        require(missing.empty, f"it lists no unseen column for {len(missing):,} rows, such as {missing[:1].tolist()}")
        require(
            not wanted.contains(listed).all(), "it holds only the scored entries; list each row's best of all columns"
        )
    lists = listed.to_frame().rename(columns={"value": "prediction"}).sample(frac=1, random_state=0)
    lists = lists.sort_values(["row", "prediction"], ascending=[True, False], kind="stable")
    lists.insert(1, "rank", lists.groupby("row").cumcount() + 1)
    return lists[lists["rank"] <= k]


def read_predictions(path: Path, scored: PartialMatrix) -> np.ndarray:
    """The file's prediction for each scored entry. It may be in any order and hold other cells, but may skip none."""
    frame, named = _read(path)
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
