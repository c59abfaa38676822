"""A second stage, which corrects any model's predictions from the entries near each cell."""

from mcdl.refine.model import Refined

__all__ = ["Refined"]
