"""The metric that a table or a figure of benchmark results follows."""

from typing import NamedTuple, Self

import pandas as pd


class Monitor(NamedTuple):
    name: str
    higher_is_better: bool

    @classmethod
    def of(cls, runs: pd.DataFrame) -> Self:
        """For the runs on one dataset: its own `monitor`, or else the one that the models ask for, or else RMSE."""
        named = runs.sort_values("finished")["dataset_monitor"].dropna().tolist()
        asked = set(runs["monitor"].dropna()) - {"rmse"}
        name = named[-1] if named else asked.pop() if len(asked) == 1 else "rmse"
        return cls(name, any(metrics.get(name, {}).get("higher_is_better") for metrics in runs["metrics"]))


def title(metric: str) -> str:
    """A metric's name in a heading: an abbreviation is in capitals."""
    name, at, _ = metric.partition("@")
    return metric.upper() if len(name) <= 4 else metric.capitalize() if at else metric
