"""How far to trust a fit: its scores on the held-out entries, beside those of a baseline."""

from typing import Any

import pandas as pd
import torch
from pytorch_lightning import Callback
from torch import Tensor

from mcdl import training
from mcdl.auto import Auto
from mcdl.data.base import DataModule, InMemory
from mcdl.models.base import Completer
from mcdl.models.baselines import Bias
from mcdl.nn.metrics import Metrics
from mcdl.nn.scaling import choose_scaling
from mcdl.refine import Refined
from mcdl.training.callbacks import Selection

MAX_LINES = 20


class HeldOut(Callback):
    """Keeps the `data` and the `predictions` of the first phase of `mcdl.fit`."""

    monitor = "val"  # so that it runs in the first phase only
    predictions = torch.empty(0)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self.data: DataModule = trainer.datamodule
        self.selection = next(callback for callback in trainer.callbacks if isinstance(callback, Selection))
        self.predictions = self.selection.predictions

    def report(self, model: Completer, name: str, seed: int) -> str:
        """The scores of that phase, or else those of a `Refined` model's own first fold, after what it chose."""
        if not model.selection and isinstance(model, Refined) and (fold := model.held_out):
            self.data, self.predictions = InMemory(fold.train, validation=fold.val), fold.predictions
        if len(self.predictions) < training.MIN_VALIDATION_ENTRIES:
            return "too few entries to measure a held-out error, so treat the predictions as rough"
        lines = [model.summary] if isinstance(model, Refined) else []
        side = model.scaling if model.scaling in ("rows", "columns") else choose_scaling(self.data.train)
        if side == "global" or Metrics.of(model).monitor != "rmse":  # a pooled RMSE says nothing where units differ
            lines.append(self._pooled(model, name, seed))
        return "\n".join(lines if side == "global" else [*lines, *by_group(self.data, self.predictions, side, name)])

    def _pooled(self, model: Completer, name: str, seed: int) -> str:
        """The monitored metric beside that of `bias`."""
        val, metrics = self.data.val, Metrics.of(model)

        def score(predictions: Tensor) -> float:
            metrics.reset()
            metrics.update(predictions, val.values, val.rows)
            return float(metrics.compute()[metrics.monitor])

        ours = self.selection.score if model.selection else score(self.predictions)
        bias = score(training.select(Bias(), self.data, seed).predictions)
        worse = metrics.is_better(bias, ours) and abs(bias - ours) > 0.001 * abs(bias)
        listing = ", ".join(f"{key} {score:.4g}" for key, score in {name: ours, "bias": bias}.items())
        verdict = "; the simple baseline does better, so try --model bias" * (worse and not isinstance(model, Auto))
        return f"held-out {metrics.monitor.upper()} on {len(val):,} entries: {listing}{verdict}"


def by_group(data: DataModule, predictions: Tensor, side: str, name: str) -> list[str]:
    """The RMSE of each of the "columns" or "rows", beside that of its training mean. The least improved come first."""
    key, train, val = side[:3], data.train.to_frame(), data.val.to_frame()
    means = val[key].map(train.groupby(key)["value"].mean()).fillna(train["value"].mean())
    errors = pd.DataFrame({"ours": predictions.numpy(), "mean": means}).sub(val["value"], axis=0)
    groups = errors.pow(2).groupby(val[key])
    rmse = groups.mean().pow(0.5).assign(entries=groups.size())
    ratio = (rmse["ours"] / rmse["mean"]).fillna(1).sort_values(ascending=False, kind="stable")
    lines = [
        f"held-out RMSE on {len(val):,} entries, for each {side[:-1]} since their units differ; "
        f"{name} beats the {side[:-1]}'s own mean in {(ratio < 1).sum():,} of {len(ratio):,}:"
    ]
    for label, ours, mean, count in rmse.loc[ratio.index[:MAX_LINES]].itertuples():
        lines.append(f"  {str(label)[:60]!r}: {name} {ours:.4g}, its mean {mean:.4g}, on {count:,} entries")
    if len(rest := ratio.iloc[MAX_LINES:]):
        lines.append(f"  the other {len(rest):,} have {rest.min():.2f} to {rest.max():.2f} times their mean's RMSE")
    return lines
