"""AutoRec: an autoencoder with one hidden layer, trained on the observed entries alone."""

from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Stats
from mcdl.nn.sparse import Entries, SparseMatrix

Examples = Literal["columns", "rows"]


class AutoRec(Completer):
    """AutoRec (Sedhain, Menon, Sanner and Xie, 2015). An example r is a column (I-AutoRec) or a row (U-AutoRec):

        h(r) = W σ(V r + μ) + b

    with zeros in r's missing cells. Resilient propagation (Rprop), on all the entries at once, minimises

        Σ_r ‖r − h(r)‖² over the observed cells + penalty / 2 · (‖W‖² + ‖V‖²).

    Args:
        hidden: The number of hidden units.
        penalty: The regularisation λ of the weights. By default 0.4 √entries, up to 200.
        examples: "columns" (items) or "rows" (users). With "rows" it can predict new rows.
        shift: The input's zero lies this many standard deviations below the mean. The paper's raw stars give about 3.
        lr: Rprop's first step size.
        batch_size: Not used, since Rprop needs the whole gradient.
        weight_decay: Not used; see `penalty`.
        schedule: Not used, since Rprop sets its own step sizes.
    """

    feed = "all"
    side_information = ()
    search_space = {"hidden": [100, 200, 500], "penalty": (10.0, 500.0), "shift": (1.0, 8.0)}
    penalty: Any

    def __init__(
        self,
        hidden: int = 500,
        penalty: float | None = None,
        examples: Examples = "columns",
        shift: float = 3.0,
        lr: float = 0.003,
        budget: int = 150,
        patience: int | None = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, budget, patience=patience, **kwargs)
        require(hidden >= 1 and (penalty or 0) >= 0, "hidden must be at least 1, and penalty not negative")
        require_choice("kind of examples", examples, get_args(Examples))
        self.hidden, self.penalty, self.examples, self.shift = hidden, penalty, examples, shift

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"penalty": min(200.0, 0.4 * stats.entries**0.5)}

    def build(self, matrix: PartialMatrix) -> None:
        given = self.entries.T if self.examples == "columns" else self.entries
        self.inputs, size = given.with_values(given.values + self.shift), given.shape[1]
        self.encoder, self.decoder = (nn.Parameter(0.01 * torch.randn(size, self.hidden)) for _ in range(2))
        self.hidden_bias, self.output_bias = nn.Parameter(torch.zeros(self.hidden)), nn.Parameter(torch.zeros(size, 1))

    def reconstruct(self, inputs: SparseMatrix) -> tuple[Tensor, Tensor]:
        """Factors of h(r): the examples' codes with a 1, and the decoder with its bias."""
        codes = (inputs @ self.encoder + self.hidden_bias).sigmoid()
        return F.pad(codes, (0, 1), value=1.0), torch.cat([self.decoder, self.output_bias], 1)

    def factors(self) -> tuple[Tensor, Tensor]:
        codes, decoder = self.reconstruct(self.inputs)
        return (decoder, codes) if self.examples == "columns" else (codes, decoder)

    def loss(self, batch: Entries) -> Tensor:
        size = self.encoder.square().sum() + self.decoder.square().sum()
        return super().loss(batch) + self.penalty / 2 * size / len(batch)

    def configure_optimizers(self) -> Any:
        return torch.optim.Rprop(self.parameters(), self.lr)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        if self.examples == "columns":
            return super().complete_rows(entries)
        codes, decoder = self.reconstruct(entries.with_values(entries.values + self.shift))
        return codes @ decoder.T
