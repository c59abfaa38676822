"""Run records of earlier formats, as today's."""

from typing import Any

import numpy as np

FORMAT = 2
BLOCKS = 128  # of the jackknife; a record of this format has one shift for each


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew only RMSE and MAE. Its sums of squares over 2,048 blocks give the RMSE's jackknife exactly."""
    record = record | {"grid": record.get("grid")}
    if record["format"] > 1:
        return record
    squares, counts = (np.reshape(record["blocks"][key], (-1, BLOCKS)).sum(0) for key in ("squares", "counts"))
    shifts = []
    if np.count_nonzero(counts) >= 3:
        without = np.sqrt((squares.sum() - squares) / (counts.sum() - counts))
        shifts = (without - np.sqrt(squares.sum() / counts.sum())).tolist()
    metrics = {"rmse": shifts, "mae": []}
    return record | {
        "format": FORMAT,
        "times": False,
        "files": record.get("files", []),
        "monitor": "rmse",
        "dataset_monitor": None,
        "metrics": {name: {"higher_is_better": False, "jackknife": found} for name, found in metrics.items()},
    }
