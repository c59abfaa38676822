"""Completer, and all that a model inherits."""

from mcdl.models.base.completer import Completer, Schedule, load

__all__ = ["Completer", "Schedule", "load"]
