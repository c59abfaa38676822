"""The model that chooses its own parts."""

from collections.abc import Sequence
from typing import Any

from mcdl.errors import require
from mcdl.matrix import order
from mcdl.models.base import Completer
from mcdl.models.base.stats import Stats
from mcdl.models.baselines import Bias
from mcdl.models.bayes import BayesianFactors
from mcdl.models.gp import GaussianProcess
from mcdl.refine import Refined

NAMES = "bayes", "gp", "gp, not folded", "bias"
GP_MAX_CELLS = 4_000_000
GP_MIN_DENSITY = 0.05


class Auto(Refined):
    """`Refined`, on the first stages that suit the matrix. `summary` says what it chose.

    It always tries `bayes` and `bias`. Where the columns are ordered and the matrix is neither very sparse nor very
    large, it tries `gp` too, and if the rows have a period, also `gp` with the cycles on one path.

    Args:
        members: Those four models, in the order bayes, gp, gp on one path, bias; give them to change their settings.
        tried: The names of those to try: "bayes", "gp", "gp, not folded" and "bias". By default they follow the data.
        fold_steps: The most sweeps of a fold's fit. By default from 100, up to 300 where there is one fold.
    """

    tried: Any

    def __init__(
        self,
        members: Sequence[Completer] | None = None,
        tried: Sequence[str] | None = None,
        fold_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        usual = BayesianFactors(), GaussianProcess(), GaussianProcess(folded=False), Bias()
        super().__init__(members or usual, fold_steps=fold_steps, **kwargs)
        require(len(self.templates) == len(NAMES), f"Auto has {len(NAMES)} members; for others, use Refined")
        require(tried is None or (tried and {*tried} <= {*NAMES}), f"tried must be among {NAMES}, got {tried}")
        self.tried = tried

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        sizes, matrix = super().defaults_for(stats), stats.matrix
        cells = matrix.shape[0] * (int(order.grid(matrix.col_labels).max()) + 1) if "order" in sizes["sources"] else 0
        gp = 0 < cells <= GP_MAX_CELLS and stats.density >= GP_MIN_DENSITY
        periodic = gp and self.templates[1].defaults_for(stats)["period"] > 1
        tried = [name for name, suits in zip(NAMES, (True, gp, periodic, True), strict=True) if suits]
        return sizes | {"tried": tried, "fold_steps": max(100, 300 // sizes["folds"])}

    def candidate_members(self) -> list[int]:
        return [NAMES.index(name) for name in self.tried]

    def member_name(self, k: int) -> str:
        return self.tried[k]
