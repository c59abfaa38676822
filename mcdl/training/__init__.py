"""Fitting a model: early stopping on validation entries, then a fit on all of them."""

from mcdl.training.callbacks import Selection
from mcdl.training.phases import (
    MIN_VALIDATION_ENTRIES,
    default_accelerator,
    fit,
    free_finished_fits,
    quietly,
    refit,
    select,
)

__all__ = [
    "MIN_VALIDATION_ENTRIES",
    "Selection",
    "default_accelerator",
    "fit",
    "free_finished_fits",
    "quietly",
    "refit",
    "select",
]
