"""Which of a matrix's graphs, features and times a model really reads."""

import copy
import sys
from typing import Any, ClassVar

from mcdl.data.base import DataModule
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer
from mcdl.models.base.prediction import time_argument

KINDS = {"row_graph": "graphs", "col_graph": "graphs", "row_features": "features", "col_features": "features"}
KINDS |= {"times": "times"}
# These copy, split and save whole matrices, whatever the model is.
PLUMBING = "dataclasses", "mcdl.matrix.", "mcdl.data.", "mcdl.models.base.", "mcdl.training.", "mcdl.bench."


class Watched(PartialMatrix):
    """Notes in `read` what side information is taken from it, or from any matrix that is derived from it."""

    read: ClassVar[set[str]] = set()

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name in KINDS and value is not None and not sys._getframe(1).f_globals["__name__"].startswith(PLUMBING):
            Watched.read.add(KINDS[name])
        return value


def watch(data: DataModule) -> DataModule:
    """A copy for one run, whose training matrices are watched from now on."""
    parts = {name: Watched(**vars(getattr(data, name))) for name in ("train", "final")}
    vars(data := copy.copy(data)).update(parts)
    Watched.read.clear()
    return data


def read_by(model: Completer) -> str:
    """What the model has read since `watch`. Times also reach it through `forward`, and through its batches."""
    takes_times = "times" in model.side_information or bool(time_argument(model.forward, None))
    read = Watched.read | ({"times"} if takes_times and model.matrix.times is not None else set())
    return "+".join(kind for kind in ("graphs", "features", "times") if kind in read) or "none"
