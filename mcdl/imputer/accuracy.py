"""How well each column of a table is filled, on cells that were hidden for the purpose."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mcdl.errors import require
from mcdl.imputer.encoding import as_numbers
from mcdl.io.column_types import DISCRETE, NUMERIC, spellings


def held_out_accuracy(
    frame: pd.DataFrame, types: list[str], fill: Callable[[pd.DataFrame], pd.DataFrame], share: float, seed: int
) -> pd.DataFrame:
    """See `Imputer.accuracy`. `fill` fits a new imputer to a table, and gives the filled table."""
    require(0 < share < 1, f"the share of cells to hide must be between 0 and 1, got {share}")
    seen, places = frame.notna().to_numpy(), [k for k, kind in enumerate(types) if kind in NUMERIC + DISCRETE]
    ranks = np.where(seen, np.random.default_rng(seed).random(seen.shape), 1).argsort(0).argsort(0)
    hidden = (ranks < np.floor(share * seen.sum(0))) & np.isin(np.arange(len(types)), places)
    table, places = frame.set_axis(range(len(types)), axis=1), [k for k in places if hidden[:, k].any()]
    filled, rest, errors = fill(table.mask(hidden)) if places else table, seen & ~hidden, dict[int, list[Any]]()
    numbers = [k for k in places if types[k] in NUMERIC]
    truth, found = (as_numbers(part, numbers, {}) for part in (table, filled))
    for guess in found, np.nanmean(np.where(rest[:, numbers], truth, np.nan), 0):
        squares = np.where(hidden[:, numbers], guess - truth, 0) ** 2
        for k, error in zip(numbers, np.sqrt(squares.sum(0) / hidden[:, numbers].sum(0)), strict=True):
            errors.setdefault(k, ["rmse"]).append(error)
    for k in {*places} - {*numbers}:
        levels, chosen = (spellings(part[k], types[k]) for part in (table, filled))
        errors[k] = [
            "wrong",
            *((levels != guess)[hidden[:, k]].mean() for guess in (chosen, levels[rest[:, k]].mode()[0])),
        ]
    lines = [[types[k], int(hidden[:, k].sum()), *errors[k]] for k in places]
    return pd.DataFrame(lines, frame.columns[places], ["type", "hidden", "metric", "error", "baseline"])
