"""The metrics of a model on a dataset, and the one among them that selects and tunes."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanMetric, MeanSquaredError, Metric

from mcdl.errors import require, require_choice
from mcdl.nn.ranking import MEASURES, cutoff

LABEL_METRICS = "torchmetrics.classification", "torchmetrics.retrieval"  # their targets must be integers
# Whether higher is better, where torchmetrics does not say.
DIRECTIONS = {"PearsonCorrCoef": True, "KendallRankCorrCoef": True, "TweedieDevianceScore": False}


class Metrics:
    """RMSE, MAE and any others, on predictions in the user's units. They are computed in float64, on one process.

    Args:
        metrics: Torchmetrics' metrics by name, each with one number as its result.
        monitor: The name of the one that early stopping, tuning and tables follow.

    Attributes:
        higher_is_better: The direction of the monitored metric.
    """

    def __init__(self, metrics: Mapping[str, Metric] | None = None, monitor: str = "rmse") -> None:
        usual = {"rmse": MeanSquaredError(squared=False), "mae": MeanAbsoluteError()}
        self.metrics = {name: m.clone().set_dtype(torch.float64) for name, m in (usual | dict(metrics or {})).items()}
        self.monitor = monitor.removeprefix("val/")
        require_choice("metric to monitor", self.monitor, self.metrics)
        for metric in self.metrics.values():
            metric.distributed_available_fn = _never
            vars(metric)["higher_is_better"] = DIRECTIONS.get(type(metric).__name__, metric.higher_is_better)
        self.higher_is_better = self.metrics[self.monitor].higher_is_better
        require(self.higher_is_better is not None, f"the class of the metric {monitor!r} must set higher_is_better")

    @classmethod
    def of(cls, *owners: Any) -> "Metrics":
        """From the `configure_metrics` and `monitor` of models and DataModules. An earlier owner's choice wins."""
        owners = tuple(owner for owner in owners if hasattr(owner, "configure_metrics"))
        if owners and getattr(owners[0], "one_class", False) and hasattr(owners[0], "cutoffs"):  # a ranking model
            inherited = (owner.monitor for owner in owners if cutoff(owner.monitor))
            return RankingMetrics(owners[0].cutoffs, owners[0].monitor or next(inherited, "ndcg@20"))
        metrics = {name: metric for owner in reversed(owners) for name, metric in owner.configure_metrics().items()}
        return cls(metrics, next((owner.monitor for owner in owners if owner.monitor), "rmse"))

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


class RankingMetrics(Metrics):
    """The names of a ranking model's metrics: the means over users of `list_metrics`, at each of the `cutoffs`."""

    def __init__(self, cutoffs: Iterable[int] = (20,), monitor: str = "ndcg@20") -> None:
        own = cutoff(monitor)
        require(own, f"a ranking model monitors {', '.join(f'{name}@K' for name in MEASURES)}, not {monitor!r}")
        self.cutoffs = sorted({*cutoffs, own or 1})
        self.metrics = {f"{name}@{k}": MeanMetric() for k in self.cutoffs for name in MEASURES}
        self.monitor, self.higher_is_better = monitor.removeprefix("val/"), True


def _never() -> bool:
    return False
