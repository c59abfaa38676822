"""Ratings of coats, with a test part that is missing at random (Schnabel et al., 2016)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torchmetrics import MeanSquaredError, Metric

from mcdl.data.pinned import Pinned
from mcdl.graphs import with_knn_graphs
from mcdl.matrix import PartialMatrix

COMMIT = "7348f0dcb6dda02d4c9961f3d6f318e22525d5f9"


class Coat(Pinned):
    """Shoppers × coats. The shoppers chose which coats to rate for training; the test coats were drawn at random.

    Args:
        disjoint: Leave out the 366 test cells that are training cells too. The published split keeps them.
    """

    name, monitor = "coat", "mse"
    overlapping_splits = True
    url = f"https://raw.githubusercontent.com/haoxuanli-pku/ICDE24-MNAR/{COMMIT}/real_world/data/coat"
    files = {
        "train.ascii": "f9088c6e95fa9a42e8be6a92fc77252b95b969e34ed1299c611420da68680873",
        "test.ascii": "51fa28550f5bedebc6959d0e7b5e242b173c3c8d16317c7e49b89441304504ce",
        "user_item_features/user_features.ascii": "593b59c63a3f983575d3a770b32158fdfa4e2e4f63aafffdee70d1600ff072f8",
        "user_item_features/item_features.ascii": "72b08cc0766d3e9899231aea90c815b5bb08e07dcfba569d5f182da649099f5a",
    }

    def __init__(self, disjoint: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.disjoint = disjoint

    def configure_metrics(self) -> dict[str, Metric]:
        return {"mse": MeanSquaredError()}

    def splits(self) -> Iterator[PartialMatrix]:
        train = self.read("train.ascii", np.loadtxt)
        users, coats = (self.read(f"user_item_features/{side}_features.ascii", np.loadtxt) for side in ("user", "item"))
        matrix = PartialMatrix.from_dense(np.ma.masked_equal(train, 0), row_features=users, col_features=coats)
        yield with_knn_graphs(matrix)
        test = self.read("test.ascii", np.loadtxt)
        yield PartialMatrix.from_dense(np.ma.masked_where((test == 0) | (self.disjoint & (train > 0)), test))
