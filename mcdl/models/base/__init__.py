"""Completer, and all that a model inherits."""

from mcdl.models.base.checkpoints import load
from mcdl.models.base.completer import AcrossBlocks, Completer, Schedule
from mcdl.models.base.stats import Stats

__all__ = ["AcrossBlocks", "Completer", "Schedule", "Stats", "load"]
