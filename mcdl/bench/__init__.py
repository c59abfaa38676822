"""The benchmark protocol: run models on datasets, keep the results, compare them, and tune settings."""

from mcdl.lazy import exports

__getattr__, __dir__, __all__ = exports(
    __name__,
    {
        "compare": "intervals",
        "dataset": "sources",
        "export_splits": "splits",
        "leaderboard": "overview",
        "published": "quoted",
        "read": "store",
        "run": "runner",
        "summary": "tables",
        "tune": "tuning",
        "write_report": "report",
    },
)
