"""Which estimators a table gets, and how large each may be."""

from typing import NamedTuple

import numpy as np

FOLDS = 4
TRIAL_ROWS = 1200
NARROW = 256  # columns: up to here, estimators may cost their square
NETWORK_FROM = 800  # rows


class Plan(NamedTuple):
    """The rows that each estimator learns from, or 0 where it is left out; and the estimators' sizes."""

    linear: int = 0
    mixtures: int = 0
    neighbours: int = 0
    processes: int = 0
    network: int = 0
    factors: int = 0
    trial: int = 0
    components: list[int] = []
    network_steps: int = 0
    rank: int = 0

    @property
    def estimators(self) -> dict[str, int]:
        """Those that are used, in order, with their rows."""
        return {name: rows for name, rows in zip(self._fields, self[:6], strict=False) if rows}

    @classmethod
    def of(cls, m: int, n: int, numbers: int, variables: int, gaps: float, effort: float) -> "Plan":
        """For m rows that miss `gaps` of their n columns each. Of the `variables`, some are `numbers`.

        Every estimator gets a budget of roughly nanoseconds, which grows with the table up to a limit.
        """
        limit, rank = 1.5e10 * effort, max(1, min(m // 2, n // 2, 48))
        if variables >= max(16, m) or (m < 2 * FOLDS and n > NARROW):
            return cls(factors=min(m, max(100, int(4 * limit / (n * rank**2)))), rank=rank)
        if variables == 1 or m < 2 * FOLDS:
            return cls(linear=min(m, 100_000))
        budget = min(limit, effort * max(1e9, 3e4 * m * variables))
        row_cost = 1500 + gaps**2 * (25 + gaps / 10) + n**2 / 5
        affordable = budget / (m * row_cost)
        count = 2 * FOLDS if affordable > 100 else FOLDS
        largest = max(2, min(m / 10, max(16, m**0.5 / 3), affordable / count / 2))
        components = np.geomspace(max(2, largest / 6), largest, count).round().astype(int).tolist()

        rows, width = dict[str, float](), n + 12 * numbers
        if n <= NARROW or min(m, 10 * n) * row_cost <= limit / 8:
            rows["linear"] = max(10 * n, budget / (row_cost * 20))
        if n <= NARROW:
            if n <= variables + 8 or affordable > 250:  # many indicators make a mixture slow
                rows["linear"] = rows["mixtures"] = max(10 * n, budget / (row_cost * (20 + 3 * sum(components))))
            # Half of the rows are enough, unless the table is small, or so narrow that rows have close neighbours.
            enough = effort * max(2000, 160_000 / variables**2, m / 2)
            rows["neighbours"] = min(enough, limit / (m * variables * 4), 2**18 / variables)
            solving, querying = 20 * budget / max(20, variables), m * (gaps * variables / n + 1) * (3 + n / 20)
            rows["processes"] = min(solving ** (1 / 3), 2**24 / (n * variables), limit / querying)
        if m >= NETWORK_FROM * (1 if numbers < n else 3) and width <= 8000:
            rows["network"] = 2**24 / width
        if n > NARROW or (variables >= 16 and m < 8 * variables):
            rows["factors"] = min(2**24 / n, limit / (n * rank**2))
        sizes = {name: min(m, max(100, int(size))) for name, size in rows.items()}
        steps = min(min(25, 1.3 * variables) * m / 256, 3000, budget / (3000 * (width + 300)))
        # The network has no folds: it never sees the trial's cells, so a row gives only one trial row.
        trial = min(TRIAL_ROWS, sizes.get("linear", m) // FOLDS * FOLDS if "network" in sizes else 8 * m) * (
            len(sizes) > 1
        )
        return cls(**sizes, trial=trial, components=components, network_steps=max(50, int(steps)), rank=rank)
