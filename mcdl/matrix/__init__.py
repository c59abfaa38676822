"""The observed entries of a matrix, with its labels and side information."""

from typing import TYPE_CHECKING

from mcdl.lazy import exports

if TYPE_CHECKING:
    from mcdl.matrix.partial import PartialMatrix as PartialMatrix

__getattr__, __dir__, __all__ = exports(__name__, {"PartialMatrix": "partial"})
