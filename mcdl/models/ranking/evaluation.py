"""The scoring of a ranking model under a Trainer."""

from typing import Any

import torch

from mcdl.models.base.lists import evaluate, sample_users
from mcdl.models.base.loop import Scoring

__all__ = ["ListScoring", "evaluate", "sample_users"]


class ListScoring(Scoring):
    """Logs the metrics of lists alone."""

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        """A user's entries are scored together, at the end, so there is no prediction for each."""
        self.predictions = [torch.empty(0)]

    on_test_batch_end: Any = on_validation_batch_end
