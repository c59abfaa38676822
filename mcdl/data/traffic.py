"""Sensors × times, with the masks of the transdim project (Chen et al.)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat
from torchmetrics import MeanAbsolutePercentageError, Metric

from mcdl.data.pinned import Pinned
from mcdl.errors import require_choice
from mcdl.matrix import PartialMatrix

# name: the first slot's time, the minutes between slots, the hidden fraction, the order of the mask's axes
SETS = {
    "hangzhou": ("2019-01-01 06:00", 10, 0.3, (0, 2, 1)),
    "birmingham": ("2016-10-04 08:00", 30, 0.4, (0, 1, 2)),
}


class Traffic(Pinned):
    """Metro passengers in Hangzhou, or parked cars in Birmingham. A count of 0 is a missing one.

    There is a column for each slot of each day. Its label is its time, so models can use the order.

    Args:
        name: hangzhou or birmingham.
    """

    url = "https://raw.githubusercontent.com/xinychen/transdim/99a31275f12504f59b0c3d3debd50fea92b2e973/datasets"
    files = {
        "Hangzhou-data-set/tensor.mat": "55891c7e102a8352f3c8022f79bc588ae77a68625a565d79ed8aaadbf8e9202d",
        "Birmingham-data-set/tensor.mat": "ebb2e47871294cb143be3549d1f618062b5327b2da7251b1bdafc145880b5e4a",
    }

    def __init__(self, name: str = "hangzhou", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_choice("set", name, SETS)
        self.name = name

    def configure_metrics(self) -> dict[str, Metric]:
        return {"mape": MeanAbsolutePercentageError()}

    def splits(self) -> Iterator[PartialMatrix]:
        start, minutes, fraction, axes = SETS[self.name]
        counts = self.read(f"{self.name.title()}-data-set/tensor.mat", lambda path: loadmat(path)["tensor"])
        sensors, days, slots = counts.shape
        hidden = np.random.RandomState(1000).rand(*counts.transpose(axes).shape).transpose(axes) < fraction
        offsets = np.add.outer(24 * 60 * np.arange(days), minutes * np.arange(slots)).ravel()
        times = pd.Timestamp(start) + pd.to_timedelta(offsets, unit="min")
        for left_out in hidden, ~hidden:
            cells = np.ma.masked_where(left_out | (counts == 0), counts)
            yield PartialMatrix.from_dense(cells.reshape(sensors, -1), col_labels=times)
