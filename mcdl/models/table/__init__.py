"""The table ensemble and its estimators."""

from mcdl.models.table.model import TableEnsemble

__all__ = ["TableEnsemble"]
