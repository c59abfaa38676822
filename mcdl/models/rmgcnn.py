"""The multi-graph CNNs that work on the whole m × n matrix."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.geometric import DiffusionNetwork
from mcdl.models.geometric.increment import Increment
from mcdl.nn.bases import CayleyBasis, Expansion
from mcdl.nn.chebyshev import series_length
from mcdl.nn.filters import Filter, FilterKind, make_basis
from mcdl.nn.multigraph import multigraph_terms
from mcdl.nn.sparse import Entries

CELLS_PER_CHUNK = 2**13
MAX_KEPT_CHUNKS = 16
MESSAGES_PER_NODE = 40  # that a PyG convolution keeps for its gradient, on a graph of about ten neighbours


class RMGCNN(DiffusionNetwork):
    """The recurrent multi-graph CNN (Monti, Bronstein and Bresson, 2017), which diffuses all of X (m, n).

    In each step, a filter on both graphs gives features (m, n, features), and an LSTM that all cells share turns them
    into an increment:

        X ← X + tanh(Linear(LSTM(ReLU(Σ_jk θ_jk f_j(L_r) X f_k(L_c)))))

    AdamW minimises the mean squared error of the last X, plus `smoothness` · (tr XᵀL_r X + tr X L_c Xᵀ). Time and
    memory grow as m · n.

    With cross-fitting, the increment is divided by `steps`, X starts from low-rank factors, and the filter also reads
    X's errors on the entries that those factors saw.

    Args:
        max_gib: Refuse to train if that would need more memory than this, or more than is free.
    """

    recurrent = True
    recompute = False
    search_space = {"steps": [2, 4, 6], "order": [3, 4, 5], "features": [8, 16, 32], "lr": (1e-3, 3e-2)}

    def __init__(
        self,
        rank: int = 10,
        steps: int = 10,
        order: int = 5,
        features: int = 32,
        filter: Filter = "chebyshev",
        max_gib: float = 8.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, steps, order, features, filter, **kwargs)
        self.max_gib = max_gib

    def memory(self, shape: tuple[int, int], recompute: bool = True, cpu: bool = True) -> int:
        """Roughly the bytes that a training step needs, with or without recomputing each diffusion step."""
        basis, cells = make_basis(self.filter, self.order), shape[0] * shape[1]
        saved = basis.terms  # for each signal that the second of the two filters takes
        if isinstance(basis, CayleyBasis):
            saved += self.order * basis.iterations if basis.solver == "jacobi" else series_length(2, self.order - 1)
        elif self.filter not in get_args(FilterKind):
            saved *= MESSAGES_PER_NODE
        state = 2 * self.features * self.recurrent + 8
        step = saved * (basis.terms + 1) * self.scheme.channels + state
        if not cpu or cells <= MAX_KEPT_CHUNKS * CELLS_PER_CHUNK:
            step += (14 if self.recurrent else 3) * self.features
        gradients = 3 * basis.terms**2 * self.scheme.channels + state
        kept = step + (state if recompute else step) * (self.steps - 1) + gradients
        return 4 * cells * (10 + (kept if self.steps else 0))

    def setup(self, stage: str) -> None:
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit" and hasattr(data, "train"):
            (m, n), device = data.train.shape, self.trainer.strategy.root_device
            free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
            needed, free = self.memory((m, n), cpu=device.type == "cpu") / 2**30, free / 2**30
            require(
                needed <= min(free, self.max_gib),
                f"{type(self).__name__} would need about {needed:,.1f} GiB for a {m:,} × {n:,} matrix, but max_gib is "
                f"{self.max_gib:g} and {free:.1f} GiB are free; use the separable srmgcnn, which stays sparse",
            )
            self.recompute = self.memory((m, n), False, device.type == "cpu") / 2**30 > min(free, self.max_gib) / 2
        super().setup(stage)

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        self.scheme.build_matrix(self)
        if self.steps:
            terms = self.row_side.basis.terms * self.col_side.basis.terms * self.scheme.channels
            self.increment = Increment(terms, self.features, 1, cell=self.cell if self.recurrent else None)

    def factors(self) -> tuple[Tensor, Tensor]:
        """X and an identity, so that the base computes X only once for any number of predictions."""
        x = self.scheme.output_matrix(self, self._trajectory(-1)[-1])
        identity = torch.eye(min(x.shape), device=x.device)
        return (x, identity) if x.shape[1] == len(identity) else (identity, x.T.contiguous())

    def loss(self, batch: Entries) -> Tensor:
        fold, targets = self.scheme.draw_targets(self, batch)
        x = self._trajectory(fold)[-1]
        loss = F.mse_loss(self.scheme.output_matrix(self, x)[targets.rows, targets.cols], targets.values)
        if self.smoothness:
            loss = loss + self.smoothness * (self.row_side.energy(x) + self.col_side.energy(x.T))
        return loss

    def matrices(self, rows: Tensor, cols: Tensor) -> Iterator[Tensor]:
        return (self.scheme.output_matrix(self, x)[rows][:, cols] for x in self._trajectory(-1))

    def _trajectory(self, fold: int) -> list[Tensor]:
        """X initially and after each step, without seeing one fold's entries; -1 sees all."""
        with torch.autocast(self.device.type, enabled=False):
            x, signal = self.scheme.initial_matrix(self, fold)
            path, expansions = [x], (self.row_side.expansion(), self.col_side.expansion())
            states: list[Any] = []
            for _ in range(self.steps):
                change, states = _call(self.recompute, self._step, signal(x), states, *expansions)
                path.append(x := torch.add(x, change, alpha=self.scheme.step_size(self)))
        return path

    def _step(self, signal: Tensor, states: list[Any], rows: Expansion, cols: Expansion) -> tuple[Tensor, list[Any]]:
        """The change of X, and the LSTM's next states. On a CPU it takes as many rows at a time as fit the cache."""
        _, m, n = signal.shape
        chunks = multigraph_terms(signal, rows, cols).split(max(1, CELLS_PER_CHUNK // n) if signal.is_cpu else m)

        def increment(chunk: Tensor, state: Any) -> tuple[Tensor, Any]:
            return self.increment(chunk.movedim(0, 3).reshape(-1, len(chunk) * n).T, self.increment.bias(), state)

        pairs = zip(chunks, states or [None] * len(chunks), strict=True)
        results = [_call(len(chunks) > MAX_KEPT_CHUNKS, increment, *pair) for pair in pairs]
        return torch.cat([change for change, _ in results]).view(m, n), [state for _, state in results]


class MGCNN(RMGCNN):
    """The multi-graph CNN without recurrence, after Monti, Bronstein and Bresson (2017).

    It has `RMGCNN`'s objective and initialisation, and makes one pass over X (m, n):

        X ← X + Linear(ReLU(Σ_jk θ_jk f_j(L_r) X f_k(L_c)))

    Args:
        steps: 1, or 0 to keep only the initialisation.
        features: The width of the convolution.
        cell: Not used.
    """

    recurrent = False
    search_space = {"order": [3, 4, 5, 7], "features": [8, 16, 32], "lr": (1e-3, 3e-2)}

    def __init__(self, steps: int = 1, **kwargs: Any) -> None:
        require(steps in (0, 1), f"MGCNN makes one pass, so steps cannot be {steps}; RMGCNN makes more")
        super().__init__(steps=steps, **kwargs)


def _call(recompute: bool, function: Callable[..., Any], *args: Any) -> Any:
    """With `recompute`, keep only the arguments for the backward pass, which then runs the function again."""
    if recompute and torch.is_grad_enabled():
        return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=True)  # a layer may have dropout
    return function(*args)
