"""What a model may know about the data when it chooses its defaults."""

from dataclasses import dataclass
from functools import cached_property

from mcdl.matrix import PartialMatrix
from mcdl.nn.scaling import Scaling, choose_scaling


@dataclass(frozen=True)
class Stats:
    """The argument of `Completer.defaults_for`.

    The counts include the validation entries, so that both phases of a fit choose the same sizes. Whatever depends on
    values comes from the training entries alone.

    Attributes:
        matrix: The training entries, in the user's units.
        whole: The training and validation entries. Read only their positions.
    """

    matrix: PartialMatrix
    whole: PartialMatrix

    @property
    def entries(self) -> int:
        """The number of entries."""
        return len(self.whole)

    @property
    def density(self) -> float:
        """The share of all cells that are observed."""
        return self.entries / (self.whole.shape[0] * self.whole.shape[1])

    @cached_property
    def entries_per_node(self) -> float:
        """Entries over the number of rows and columns that have any: how large a model the data can bear."""
        return self.entries / sum(int(side.bincount().count_nonzero()) for side in (self.whole.rows, self.whole.cols))

    @cached_property
    def scaling(self) -> Scaling:
        """Either "columns" or "rows" where those are on very different scales, and otherwise "global"."""
        return choose_scaling(self.matrix)
