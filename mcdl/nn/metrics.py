"""The metrics of a model on a dataset, and the one among them that selects and tunes."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric

from mcdl.errors import require, require_choice
from mcdl.nn.ranking import MEASURES, cutoff

RANKING_MONITOR = "ndcg@20"
LABEL_METRICS = "torchmetrics.classification", "torchmetrics.retrieval"  # their targets must be integers
# Whether higher is better, where torchmetrics does not say.
DIRECTIONS = {"PearsonCorrCoef": True, "KendallRankCorrCoef": True, "TweedieDevianceScore": False}


class Metrics:
    """RMSE, MAE and any others, on predictions in the user's units. They are computed in float64, on one process.

    Args:
        metrics: Torchmetrics' metrics by name, each with one number as its result.
        monitor: The name of the one that early stopping, tuning and tables follow. It may also be a metric of lists:
            "recall@K", "ndcg@K" or "precision@K".
        cutoffs: If it is one of those, more values of K at which to log them.
        one_class: There are only lists to score.

    Attributes:
        names: Those of all the metrics.
        higher_is_better: The direction of the monitored metric.
    """

    def __init__(
        self,
        metrics: Mapping[str, Metric] | None = None,
        monitor: str = "rmse",
        cutoffs: Iterable[int] = (),
        one_class: bool = False,
    ) -> None:
        usual = {"rmse": MeanSquaredError(squared=False), "mae": MeanAbsoluteError()}
        given = {} if one_class else usual | dict(metrics or {})
        self.metrics = {name: metric.clone().set_dtype(torch.float64) for name, metric in given.items()}
        self.monitor = monitor.removeprefix("val/")
        own = None if self.monitor in given else cutoff(monitor)
        choices = ", ".join(f"{name}@K" for name in MEASURES)
        require(own or not one_class, f"a ranking model monitors {choices}, not {monitor!r}")
        self.cutoffs = sorted({*cutoffs, own}) if own else []
        self.names = [*given, *(f"{name}@{k}" for k in self.cutoffs for name in MEASURES)]
        require_choice("metric to monitor", self.monitor, self.names)
        for metric in self.metrics.values():
            metric.distributed_available_fn = _never
            vars(metric)["higher_is_better"] = DIRECTIONS.get(type(metric).__name__, metric.higher_is_better)
        self.higher_is_better = True if own else self.metrics[self.monitor].higher_is_better
        require(self.higher_is_better is not None, f"the class of the metric {monitor!r} must set higher_is_better")

    @classmethod
    def of(cls, *owners: Any) -> Self:
        """From the `configure_metrics`, `monitor` and `cutoffs` of models and DataModules. An earlier owner's wins."""
        owners = tuple(owner for owner in owners if hasattr(owner, "configure_metrics"))
        cutoffs = [k for owner in owners for k in getattr(owner, "cutoffs", ())]
        if owners and owners[0].one_class:
            inherited = (owner.monitor for owner in owners if cutoff(owner.monitor))
            return cls(None, owners[0].monitor or next(inherited, RANKING_MONITOR), cutoffs, one_class=True)
        metrics = {name: metric for owner in reversed(owners) for name, metric in owner.configure_metrics().items()}
        return cls(metrics, next((owner.monitor for owner in owners if owner.monitor), "rmse"), cutoffs)

    def update(self, predictions: Tensor, values: Tensor, rows: Tensor) -> None:
        """Add some entries. A retrieval metric groups them by their `rows`."""
        for metric in self.metrics.values():
            family = [cls.__module__ for cls in type(metric).__mro__ if cls.__module__.startswith(LABEL_METRICS)]
            groups = {"indexes": rows} if family and "retrieval" in family[0] else {}
            if family:
                require((values == values.round()).all(), f"{type(metric).__name__} needs whole numbers as values")
            metric.update(predictions, values.long() if family else values, **groups)

    def compute(self) -> dict[str, Tensor]:
        return {name: metric.compute() for name, metric in self.metrics.items()}

    def reset(self) -> None:
        for metric in self.metrics.values():
            metric.reset()

    def to(self, device: torch.device) -> Self:
        for metric in self.metrics.values():
            metric.to(device)
        return self

    def is_better(self, score: float, than: float) -> bool:
        """By the monitored metric."""
        return score > than if self.higher_is_better else score < than


def _never() -> bool:
    return False
