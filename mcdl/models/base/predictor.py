"""What a fitted model does: from the user's labels to predictions in the user's units."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal, TypeVar, overload

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from mcdl.errors import DivergenceError, InputError, UnsupportedError, require
from mcdl.matrix import PartialMatrix, labels
from mcdl.models.base.settings import Configurable
from mcdl.nn.biases import Biases
from mcdl.nn.scaling import Scaler, Scaling
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

PAIRS_PER_CHUNK = 2**20
T = TypeVar("T")


class Predictor(Configurable, LightningModule):
    """The half of `Completer` that owns labels, scaling, clipping and unseen labels.

    The methods that a model writes work on indices and standardised values.

    Attributes:
        matrix: The training matrix, in the user's units.
        entries: The same entries, standardised, as a sparse matrix.
    """

    scaling: Scaling = "global"
    clip = True
    matrix: PartialMatrix
    entries: Entries
    seed: int

    def build(self, matrix: PartialMatrix) -> None:
        """Make the parameters and buffers for a matrix of standardised values. Loading a checkpoint runs it again."""

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The prediction for each pair of indices. Write this or `factors`."""
        return pair_products(*self.current_factors(), rows, cols)

    def factors(self) -> tuple[Tensor, Tensor]:
        """U (m, k) and V (n, k), for a model whose prediction is U Vᵀ. They give it fast losses and rankings."""
        raise NotImplementedError(f"{type(self).__name__} must define forward or factors")

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Optional: the predictive standard deviation of each pair. An index of -1 is an unseen label."""
        raise UnsupportedError(f"{type(self).__name__} gives no standard deviation; bayes and blend do")

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """Optional: (k, n) predictions for k new rows, from their entries. A row may have none."""
        raise UnsupportedError(f"{type(self).__name__} cannot predict new rows; dae, bayes, dmgcnn and blend can")

    def cold(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The prediction where an index is -1: by default the mean plus the offset of the side that is known."""
        return self.cached("offsets", lambda: Biases.fit(self.entries.to(rows.device)))(rows, cols)

    @property
    def has_factors(self) -> bool:
        return type(self).forward is Predictor.forward

    @property
    def has_std(self) -> bool:
        return type(self).deviation is not Predictor.deviation

    @property
    def is_built(self) -> bool:
        return hasattr(self, "matrix")

    def attach(self, matrix: PartialMatrix, seed: int, device: torch.device | str = "cpu") -> None:
        """Standardise `matrix` and build the model for it on `device`."""
        require(len(matrix), "the matrix is empty: it has no observed entry")
        self.matrix, self.seed, device = matrix, seed, torch.device(device)
        self._cache: dict[str, Any] = {}
        moved = matrix.to(device)
        self.scaler = Scaler(moved, self.scaling, self.clip)
        moved = replace(moved, values=self.scaler.standardize(moved.values, moved.cols))
        self.entries = Entries(moved.rows, moved.cols, moved.values, moved.shape)
        factory = nullcontext() if device.type == "cpu" else device  # new tensors start on the device
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False), own_randomness(device), factory:
            reseed(device, seed)
            self.build(moved)
        self.to(device)

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, done once for as long as the model is predicting and its tensors have not changed."""
        if self.training or torch.is_grad_enabled():
            return compute()
        stamp = [(t.data_ptr(), t._version) for t in (*self.parameters(), *self.buffers()) if not t.is_inference()]
        if self._cache.get("stamp") != stamp:
            self._cache = {"stamp": stamp}
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]

    def current_factors(self) -> tuple[Tensor, Tensor]:
        """`factors`, computed once while the model is predicting."""
        return self.cached("factors", self.factors)

    @contextmanager
    def predicting(self) -> Iterator[None]:
        """Evaluation mode in full precision, without gradients."""
        require(self.is_built, f"this {type(self).__name__} is not fitted yet")
        modes = [(module, module.training) for module in self.modules()]
        try:
            self.eval()
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            for module, training in modes:
                module.training = training

    def standardized(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Standardised predictions for indices that may be -1."""
        known = (rows >= 0) & (cols >= 0)
        values = self(rows.clamp(min=0), cols.clamp(min=0))
        return values if known.all() else values.where(known, self.cold(rows, cols))

    def standardized_rows(self, newcomers: PartialMatrix) -> Tensor:
        """(k, n) standardised predictions for new rows. Call it within `predicting`."""
        cols = newcomers.indices_in(self.matrix)[1]
        if len(cols) and not (cols >= 0).any():
            raise InputError("the new rows have no entry in a column that the model knows")
        shape = newcomers.shape[0], self.matrix.shape[1]
        order = (newcomers.rows * shape[1] + cols).argsort()
        order = order[cols[order] >= 0]
        rows, cols, values = (part[order].to(self.device) for part in (newcomers.rows, cols, newcomers.values))
        return self.complete_rows(SparseMatrix(rows, cols, self.scaler.standardize(values, cols), shape))

    def restore(self, values: Tensor, cols: Tensor) -> Tensor:
        """Standardised predictions in the user's units. They are never NaN."""
        if not values.isfinite().all():
            raise DivergenceError(f"{type(self).__name__} diverged: its predictions are not finite; try a lower lr")
        return self.scaler.restore(values, cols)

    def estimate(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Predictions in the user's units for indices that may be -1."""
        with self.predicting():
            rows, cols = rows.to(self.device), cols.to(self.device)
            chunks = zip(rows.split(PAIRS_PER_CHUNK), cols.split(PAIRS_PER_CHUNK), strict=True)
            return torch.cat([self.restore(self.standardized(i, j), j) for i, j in chunks])

    @overload
    def predict(self, rows: Any, cols: Any, return_std: Literal[False] = False) -> np.ndarray: ...
    @overload
    def predict(self, rows: Any, cols: Any, return_std: Literal[True]) -> tuple[np.ndarray, np.ndarray]: ...

    def predict(self, rows: Any, cols: Any, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The prediction for each pair of labels, and with `return_std` its standard deviation too.

        A pair with an unseen label is predicted from the label that is known. One label is paired with all the others.
        """
        with self.predicting():
            i = torch.from_numpy(labels.locate(self.matrix.row_labels, rows)).to(self.device)
            j = torch.from_numpy(labels.locate(self.matrix.col_labels, cols)).to(self.device)
            require(len(i) == len(j) or 1 in (len(i), len(j)), f"got {len(i)} row labels and {len(j)} column labels")
            i, j = torch.broadcast_tensors(i, j)
            if not len(i):
                return (np.empty(0), np.empty(0)) if return_std else np.empty(0)
            mean = self.estimate(i, j).cpu().numpy()
            return (mean, self.scaler.restore_spread(self.deviation(i, j), j).cpu().numpy()) if return_std else mean

    def recommend(self, rows: Any = None, k: int = 10) -> pd.DataFrame:
        """For each row label (by default all), the `k` best columns in which it has no entry.

        `rows` may also be a PartialMatrix of newcomers. The result has the columns `row`, `rank`, `col` and
        `prediction`.
        """
        from mcdl.models.base.top_k import recommend

        return recommend(self, rows, k)

    def fold_in(self, newcomers: PartialMatrix) -> pd.DataFrame:
        """Every column's prediction for rows that were not in training, from their entries, without retraining.

        Entries in columns that the model does not know are left out.
        """
        with self.predicting():
            cells = self.standardized_rows(newcomers)
            cells = self.restore(cells, torch.arange(cells.shape[1], device=self.device))
        return pd.DataFrame(cells.cpu().numpy(), newcomers.row_labels, self.matrix.col_labels, copy=False)


def own_randomness(device: torch.device) -> Any:
    """A context after which the caller's random state is as it was."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def reseed(device: torch.device, *keys: int) -> None:
    """Seed torch's generators on the CPU and on `device`. Any change of the keys gives an unrelated stream."""
    seed = int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
