"""The two sparse products that every model stands on: A @ X, and U Vᵀ at A's entries.

Each is the other's gradient, and both reuse a transpose that is sorted once. Indices and values are plain tensors,
because torch's sparse tensors break DDP and `deepcopy`. Half precision is raised to float32. `torch.compile`
leaves these products as they are.
"""

import warnings
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from mcdl.matrix.sorting import gather_rows, stable_sort

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are implicitly disabled)")

DENSE_PAIRS = 8  # up to this many cells for each pair that is asked for, one dense product is faster


class Pattern:
    """Where the entries are, sorted by row. Matrices that differ only in their values share one."""

    def __init__(self, rows: Tensor, cols: Tensor, shape: tuple[int, int]) -> None:
        self.rows, self.cols, self.shape = rows, cols, shape
        self._blocks: dict[int, list[tuple[slice, slice, Pattern]]] = {}

    @cached_property
    def csr(self) -> tuple[Tensor, Tensor]:
        """Where each row starts, and the column indices."""
        starts = torch.searchsorted(self.rows, torch.arange(self.shape[0] + 1, device=self.rows.device), out_int32=True)
        return starts, self.cols.int()

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transpose's pattern, and the order in which it takes the values."""
        if self.cols.is_cpu:
            cols, order = map(torch.from_numpy, stable_sort(self.cols.numpy()))
        else:
            cols, order = self.cols.sort(stable=True)
        return Pattern(cols, self.rows.index_select(0, order), (self.shape[1], self.shape[0])), order

    def blocks(self, size: int) -> list[tuple[slice, slice, "Pattern"]]:
        """Runs of `size` rows: the rows, their entries, and their own pattern."""
        m, n = self.shape
        if size >= m:
            return [(slice(0, m), slice(None), self)]
        if size not in self._blocks:
            bounds, starts = [*range(0, m, size), m], self.csr[0].tolist()
            runs = [(slice(a, b), slice(starts[a], starts[b])) for a, b in pairwise(bounds)]
            self._blocks[size] = [
                (rows, run, Pattern(self.rows[run] - rows.start, self.cols[run], (rows.stop - rows.start, n)))
                for rows, run in runs
            ]
        return self._blocks[size]

    def multiply(self, values: Tensor, x: Tensor) -> Tensor:
        starts, cols = self.csr
        if not cols.numel() or not x.shape[1]:
            return x.new_zeros(self.shape[0], x.shape[1])
        # A weighted bag of embeddings is a CSR product, and its kernel is about twice as fast as torch's own.
        if values.requires_grad or x.requires_grad:
            values, x = values.detach(), x.detach()
        return torch.embedding_bag(x.contiguous(), cols, starts, False, 0, False, values.contiguous(), True)[0]

    def sample(self, u: Tensor, v: Tensor) -> Tensor:
        # CUDA's kernel reads out of bounds without entries, and torch drops repeats beyond the number of cells.
        if not 0 < len(self.cols) <= self.shape[0] * self.shape[1]:
            return (u.detach()[self.rows] * v.detach()[self.cols]).sum(1)
        where = torch.sparse_csr_tensor(*self.csr, u.new_zeros(len(self.cols)), self.shape, device=u.device)
        with torch.autocast(u.device.type, enabled=False):
            u, v = u.detach().contiguous(), v.detach().contiguous()
            return torch.sparse.sampled_addmm(where, u, v.T, out=where).values()  # or it would copy the indices


class SparseMatrix:
    """An m × n matrix from entries that are sorted by row. It follows its operand's device.

    `a @ x`, `a.T @ x` and `a.sample(u, v)` are differentiable, in the values too.
    """

    def __init__(self, rows: Tensor, cols: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        self.pattern, self.values = Pattern(rows, cols, shape), values

    @classmethod
    def from_edges(cls, edge_index: Tensor, values: Tensor, size: int) -> Self:
        """A square matrix from (2, E) positions in any order."""
        order = edge_index[0].argsort(stable=True)
        return cls(edge_index[0, order], edge_index[1, order], values[order], (size, size))

    @property
    def rows(self) -> Tensor:
        return self.pattern.rows

    @property
    def cols(self) -> Tensor:
        return self.pattern.cols

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def __len__(self) -> int:
        return len(self.values)

    def with_values(self, values: Tensor) -> "SparseMatrix":
        """Other values at the same positions, at no cost. Zeros hide entries without a new sort."""
        return _matrix(self.pattern, values)

    @cached_property
    def mask(self) -> "SparseMatrix":
        """Ones at the same positions."""
        return self.with_values(torch.ones_like(self.values))

    @property
    def T(self) -> "SparseMatrix":
        if "_transpose" in vars(self):
            return self._transpose
        pattern, order = self.pattern.transposed
        transpose = _matrix(pattern, self.values.index_select(0, order))
        if not self.values.requires_grad:
            self._transpose: SparseMatrix = transpose
        return transpose

    def blocks(self, size: int) -> list[tuple[slice, "SparseMatrix"]]:
        """The matrix cut into runs of `size` rows, each with its place. The cut is made once per pattern."""
        return [(rows, _matrix(pattern, self.values[run])) for rows, run, pattern in self.pattern.blocks(size)]

    def take_rows(self, wanted: Tensor) -> "SparseMatrix":
        """Some rows, numbered in that order."""
        rows, places = gather_rows(self.to(wanted.device).rows, wanted)
        return SparseMatrix(rows, self.cols[places], self.values[places], (len(wanted), self.shape[1]))

    def counts(self) -> Tensor:
        """(m,) the number of entries in each row."""
        return self.pattern.csr[0].diff()

    def sums(self) -> Tensor:
        """(m,) the sum of each row's values."""
        return self @ self.values.new_ones(self.shape[1])

    def to_dense(self) -> Tensor:
        """(m, n) with zeros at the other positions."""
        return self.values.new_zeros(self.shape).index_put((self.rows, self.cols), self.values, accumulate=True)

    def to(self, device: torch.device | str) -> Self:
        """Move in place, as a module does."""
        if self.values.to(device) is not self.values:
            self.pattern = Pattern(self.rows.to(device), self.cols.to(device), self.shape)
            self.values = self.values.to(device)
            for cache in "mask", "_transpose":
                vars(self).pop(cache, None)
        return self

    @torch.compiler.disable
    def __matmul__(self, x: Tensor) -> Tensor:
        """(m, ...) from (n, ...)."""
        if x.ndim != 2:
            return (self @ x.reshape(len(x), -1)).reshape(self.shape[0], *x.shape[1:])
        if x.shape[0] != self.shape[1]:
            raise ValueError(f"cannot multiply shapes {self.shape} and {tuple(x.shape)}")
        x = _full_precision(x)
        values = self.values
        if values.device != x.device or values.dtype != x.dtype:
            values = self.to(x.device).values.to(x.dtype)
        if torch.is_grad_enabled() and (x.requires_grad or values.requires_grad):
            return _Product.apply(self, values, x)
        return self.pattern.multiply(values, x)

    @torch.compiler.disable
    def sample(self, u: Tensor, v: Tensor) -> Tensor:
        """(N,) the cells of U Vᵀ at this matrix's positions, for U (m, k) and V (n, k). The values play no part."""
        return _Sample.apply(self.to(u.device), _full_precision(u), _full_precision(v))

    @torch.compiler.disable
    def squared_error(self, u: Tensor, v: Tensor, weights: Tensor | None = None) -> Tensor:
        """Σ w (U Vᵀ − values)² over the entries. It gives U and V the gradients of `sample`, with less memory."""
        return _SquaredError.apply(self.to(u.device), _full_precision(u), _full_precision(v), weights)


class Entries(SparseMatrix):
    """A batch: `rows`, `cols` and standardised `values`, with all the products of a `SparseMatrix`.

    Where the model is fed rows or columns, each example is one row of the batch, and `examples` gives its index in the
    whole matrix. So a batch of columns is transposed. `times` has each entry's time in seconds, or is None.
    A ranking model's batch has `negatives`: for each entry, columns in which its row has none.
    """

    examples: Tensor
    negatives: Tensor
    times: Tensor | None = None

    def to(self, device: torch.device | str) -> Self:
        if self.times is not None:
            self.times = self.times.to(device)
        return super().to(device)


def _matrix(pattern: Pattern, values: Tensor) -> SparseMatrix:
    matrix = SparseMatrix.__new__(SparseMatrix)
    matrix.pattern, matrix.values = pattern, values
    return matrix


def _full_precision(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, values: Tensor, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(x if values.requires_grad else None)
        return matrix.pattern.multiply(values, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        _, wants_values, wants_x = ctx.needs_input_grad
        by_values = ctx.matrix.sample(grad, ctx.saved_tensors[0]) if wants_values else None
        return None, by_values, ctx.matrix.T @ grad if wants_x else None


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, u: Tensor, v: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(u, v)
        return matrix.pattern.sample(u, v)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        u, v = ctx.saved_tensors
        _, wants_u, wants_v = ctx.needs_input_grad
        errors = ctx.matrix.with_values(grad)
        return None, errors @ v if wants_u else None, errors.T @ u if wants_v else None


class _SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, u: Tensor, v: Tensor, weights: Tensor | None) -> Tensor:
        errors = matrix.pattern.sample(u, v).sub_(matrix.values)
        ctx.errors = matrix.with_values(errors if weights is None else errors * weights)
        ctx.save_for_backward(u, v)
        with torch.autocast(u.device.type, enabled=False):
            return errors @ ctx.errors.values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor, None]:
        u, v = ctx.saved_tensors
        return None, 2 * grad * (ctx.errors @ v), 2 * grad * (ctx.errors.T @ u), None


def dense_pair_products(u: Tensor, v: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """u[i] · v[j], picked from all of U Vᵀ."""
    return (u @ v.T).flatten().index_select(0, rows * len(v) + cols)


def pair_products(u: Tensor, v: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """u[i] · v[j] for pairs in any order: in chunks that fit the cache, unless they are a good part of all cells."""
    if rows.is_cpu and len(rows) > len(v) > 0 and not u.requires_grad:  # pairs often come a few rows at a time
        first, last = map(int, rows.aminmax())
        u, rows = (u[first : last + 1], rows - first) if first >= 0 else (u, rows)
    if len(u) * len(v) <= DENSE_PAIRS * len(rows):
        with torch.autocast(u.device.type, enabled=False):
            return dense_pair_products(_full_precision(u), _full_precision(v), rows, cols)
    size = max(1024, (2**24 if u.is_cuda else 2**18) // max(1, u.shape[1]))
    chunks = zip(rows.split(size), cols.split(size), strict=True)
    return torch.cat([(u.index_select(0, i) * v.index_select(0, j)).sum(1) for i, j in chunks])
