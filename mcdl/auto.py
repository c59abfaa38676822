"""The model that chooses its own parts."""

from collections.abc import Sequence
from typing import Any

from mcdl.errors import require
from mcdl.matrix import PartialMatrix, order
from mcdl.models.base import Completer
from mcdl.models.base.stats import Stats
from mcdl.models.baselines import Bias
from mcdl.models.bayes import BayesianFactors
from mcdl.models.gp import GaussianProcess
from mcdl.models.ranking.learned import LearnedFilter
from mcdl.refine import Refined

NAMES = "bayes", "bayes (identity link)", "bayes (ordinal link)", "gp", "gp (not folded)", "bias"
ORDINAL_MAX_LEVELS, ORDINAL_MAX_ENTRIES = 20, 50_000
GP_MAX_CELLS = 4_000_000
GP_MIN_DENSITY = 0.05


class Auto(Refined):
    """`Refined`, on the first stages that suit the matrix. `summary` says what it chose.

    It always tries `bayes` and `bias`. Where `bayes` takes its ordinal link, it tries the identity link too, and on a
    small matrix of a few distinct values, the reverse. Where the columns are ordered and the matrix is neither very
    sparse nor very large, it tries `gp`, and if the rows have a period, also `gp` with the cycles on one path.

    On one-class data, `mcdl.fit` and the commands fit a `LearnedFilter` in its place.

    Args:
        members: Those six models, in the order of the names below. Give them to change their settings.
        tried: Which to try, of "bayes", "bayes (identity link)", "bayes (ordinal link)", "gp", "gp (not folded)" and
            "bias". By default it follows the data.
        fold_steps: The most sweeps of a fold's fit. By default 150, down to 60 from 25,000 entries. A small matrix
            needs more to resemble the final fit, whose errors the second stage must correct.
    """

    tried: Any

    def __init__(
        self,
        members: Sequence[Completer] | None = None,
        tried: Sequence[str] | None = None,
        fold_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        samplers = BayesianFactors(), BayesianFactors(link="identity"), BayesianFactors(link="ordinal")
        usual = *samplers, GaussianProcess(), GaussianProcess(folded=False), Bias()
        super().__init__(members or usual, fold_steps=fold_steps, **kwargs)
        require(len(self.templates) == len(NAMES), f"Auto has {len(NAMES)} members; for others, use Refined")
        require(tried is None or (tried and {*tried} <= {*NAMES}), f"tried must be among {NAMES}, got {tried}")
        self.tried = tried

    def for_matrix(self, matrix: PartialMatrix) -> Completer:
        return LearnedFilter(monitor=self.monitor) if matrix.one_class else self

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        sizes, matrix, (bayes, _, _, gp, *_) = super().defaults_for(stats), stats.matrix, self.templates
        bayes.resolve_settings(stats)
        ordered = "order" in sizes["sources"] and stats.density >= GP_MIN_DENSITY
        with_gp = ordered and matrix.shape[0] * order.grid(matrix.col_labels).max() <= GP_MAX_CELLS
        graded = len(matrix) <= ORDINAL_MAX_ENTRIES and 1 < len(matrix.values.unique()) <= ORDINAL_MAX_LEVELS
        links = bayes.link == "ordinal", bayes.link == "identity" and bayes.scaling == "global" and graded
        suits = True, *links, with_gp, with_gp and gp.defaults_for(stats)["period"] > 1, True
        tried = [name for name, suited in zip(NAMES, suits, strict=True) if suited]
        return sizes | {"tried": tried, "fold_steps": min(150, max(60, 1_500_000 // len(matrix)))}

    def candidate_members(self) -> list[int]:
        return [NAMES.index(name) for name in self.tried]

    def member_name(self, k: int) -> str:
        return self.tried[k]
