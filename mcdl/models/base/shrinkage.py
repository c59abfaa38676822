"""Shrinkage: a model that validation cannot show to beat the offsets is pulled toward them."""

from typing import Any

import torch
from torch import Tensor

from mcdl.matrix import PartialMatrix
from mcdl.models.base.fallback import Fallback
from mcdl.nn.scaling import choose_scaling


def choose(predictions: Tensor, train: PartialMatrix, val: PartialMatrix) -> dict[str, Any]:
    """The `weight` w in offsets + w (prediction − offsets), and the offsets' `scaling`, from validation entries.

    w is 1 if the model's squared error is below the offsets' by two standard errors. Otherwise it is the
    least-squares weight less two standard errors. Each column or row counts in its own units.
    """
    offsets, (rows, cols) = Fallback(train, choose_scaling(train), torch.device("cpu")), val.indices_in(train)
    base, unit = offsets.mean(rows, cols), offsets.std(rows, cols)
    wanted, offered = (((x - base) / unit).nan_to_num(0, 0, 0) for x in (val.values, predictions))
    excess, weight = (wanted - offered).square() - wanted.square(), 1.0
    if excess.mean() + 2 * excess.std(correction=0) / len(val) ** 0.5 >= 0:
        best = offered @ wanted / (offered @ offered)
        error = (offered * (wanted - best * offered)).norm() / (offered @ offered)
        weight = float((best - 2 * error).nan_to_num(0).clamp(0, 1))
    return {"weight": weight, "scaling": offsets.scaling}


def apply(model: Any, values: Tensor, rows: Tensor, cols: Tensor, new: PartialMatrix | None = None) -> Tensor:
    """The model's `values`, shrunk as its selection says. With `new`, `rows` index those newcomers."""
    if not is_active(model):
        return values
    chosen = model.selection["shrinkage"]
    offsets, weight = model.offset_fallback(chosen["scaling"]), values.new_tensor(chosen["weight"])
    if not model.side_information:  # it knows nothing of an empty row or column, and validation has not tried one
        entries = model.entries.to(cols.device)
        weight = weight * (entries.T.counts()[cols] > 0) * (entries.counts()[rows] > 0 if new is None else 1)
    return (offsets.mean(rows, cols) if new is None else offsets.new_rows(new)).lerp(values, weight)


def is_active(model: Any) -> bool:
    chosen = model.selection.get("shrinkage")
    if chosen is None or chosen["weight"] < 1:
        return chosen is not None
    return not (model.side_information or (model.entries.counts().all() and model.entries.T.counts().all()))
