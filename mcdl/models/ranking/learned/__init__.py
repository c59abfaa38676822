"""The learned graph filter, which `auto` uses on one-class data."""

from mcdl.models.ranking.learned.model import LearnedFilter

__all__ = ["LearnedFilter"]
