"""Functions of a graph's Laplacian, applied to a signal. A spectral filter is a learned mixture of them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.graphs import laplacian
from mcdl.matrix.sides import Graph
from mcdl.nn.chebyshev import chebyshev_terms, series_length
from mcdl.nn.sparse import SparseMatrix

Expansion = Callable[[Tensor], Tensor]
MAX_DENSE_NODES = 20_000


class Laplacian:
    """A graph's Laplacian L, in the forms that the bases need. Each is made on first use.

    Attributes:
        bound: Twice the largest diagonal entry, which no eigenvalue exceeds. It is 2 when L is normalised.
    """

    def __init__(self, graph: Graph, size: int, normalized: bool = True) -> None:
        nodes = graph.edge_index
        require(not nodes.numel() or 0 <= nodes.min() <= nodes.max() < size, f"an edge lies outside the {size} nodes")
        require(
            ((graph.edge_weight >= 0) & graph.edge_weight.isfinite()).all(), "an edge weight is negative or not finite"
        )
        index, values = laplacian(graph, size, normalized)
        self.matrix = SparseMatrix.from_edges(index.flip(0), values, size)  # a message flows from source to target
        self.bound = 2.0 if normalized else 2 * float(values.detach().max()) or 2.0

    @cached_property
    def rescaled(self) -> SparseMatrix:
        """2L / bound − I, whose spectrum lies in [−1, 1]."""
        matrix = self.matrix
        on_diagonal = matrix.rows == matrix.cols
        values = matrix.values * (2 / self.bound) - on_diagonal.to(matrix.values.dtype)
        keep = ~on_diagonal | (values != 0)
        return SparseMatrix(matrix.rows[keep], matrix.cols[keep], values[keep], matrix.shape)

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether L and Lᵀ agree on a signal that has no pattern."""
        matrix = self.matrix.with_values(self.matrix.values.detach())
        probe = torch.arange(matrix.shape[0], device=matrix.values.device).to(matrix.values.dtype).sin()
        return bool((matrix @ probe - matrix.T @ probe).abs().max() <= 1e-4 * self.bound)

    @cached_property
    def diagonal(self) -> Tensor:
        with torch.inference_mode(False):
            return self.matrix.values[self.matrix.rows == self.matrix.cols]

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The (n,) eigenvalues in rising order, and the (n, n) eigenvectors as columns."""
        size = self.matrix.shape[0]
        require(size <= MAX_DENSE_NODES, f"a full eigendecomposition takes up to {MAX_DENSE_NODES} nodes, got {size}")
        with torch.inference_mode(False):
            return torch.linalg.eigh(self.matrix.to_dense())


class Basis(nn.Module):
    """`terms` functions f_j of the Laplacian. Called with x (n, c), it gives all f_j(L) x as (n, terms, c)."""

    terms: int

    def __init__(self, order: int, normalized: bool = True) -> None:
        super().__init__()
        require(order >= 1, f"the order of a filter must be at least 1, got {order}")
        self.order, self.normalized = order, normalized
        self._last: tuple[Any, ...] = ()

    def response(self, eigenvalues: Tensor, bound: float = 2.0) -> Tensor:
        """(terms, k) each function at k eigenvalues."""
        raise NotImplementedError

    def expansion(self, operator: Laplacian) -> Expansion:
        """The map from x to all f_j(L) x. It may be applied many times, until the parameters change."""
        raise NotImplementedError

    def isolated(self, x: Tensor) -> Tensor:
        """(n, terms, c) for nodes that have no edges. Each is an eigenvector, with eigenvalue 1 if L is normalised."""
        return self.response(x.new_full((1,), self.normalized)) * x[:, None]

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.on(edge_index, edge_weight, len(x), x.dtype)(x)

    def on(self, edge_index: Tensor, edge_weight: Tensor | None, size: int, dtype: Any = torch.float32) -> Expansion:
        """`expansion` on a graph. Its Laplacian is kept for as long as the same, unchanged tensors are passed."""
        tensors = [edge_index] if edge_weight is None else [edge_index, edge_weight]
        dtype = torch.promote_types(dtype, torch.float32)

        def make() -> Laplacian:
            weight = torch.ones_like(edge_index[0]) if edge_weight is None else edge_weight
            return Laplacian(Graph(edge_index, weight.to(dtype)), size, self.normalized)

        # Inference tensors do not count their changes, and a learned weight needs a new Laplacian at every call.
        if any(t.is_inference() or t.requires_grad for t in tensors):
            return self.expansion(make())
        key = size, dtype, [(id(t), t._version) for t in tensors]
        if not self._last or self._last[0] != key:
            with torch.inference_mode(False):
                self._last = key, make(), tensors  # holding the tensors keeps their ids from being reused
        return self.expansion(self._last[1])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": ()}


class ChebyshevBasis(Basis):
    """T_0(L̃), …, T_{order−1}(L̃), the Chebyshev polynomials of the rescaled Laplacian (Defferrard et al., 2016)."""

    def __init__(self, order: int, normalized: bool = True) -> None:
        super().__init__(order, normalized)
        self.terms = order

    def response(self, eigenvalues: Tensor, bound: float = 2.0) -> Tensor:
        degrees = torch.arange(self.order, device=eigenvalues.device)[:, None]
        return (degrees * (2 * eigenvalues / bound - 1).clamp(-1, 1).acos()).cos()

    def expansion(self, operator: Laplacian) -> Expansion:
        return lambda x: chebyshev_terms(operator.rescaled, x, self.order, dim=1)


class CayleyBasis(Basis):
    """I, then 2 Re Cʲ and −2 Im Cʲ for j = 1, …, order − 1, where C = (hL − iI)(hL + iI)⁻¹ (Levie et al., 2017).

    So the weights of Cʲ's two terms are the real and imaginary parts of c_j in c_0 x + 2 Re Σ c_j Cʲ x. The graph must
    be undirected.

    Args:
        order: The number of coefficients c_j, with c_0.
        normalized: Whether L is the normalised Laplacian.
        zoom: The first value of the spectral zoom h, which is learned.
        solver: "series" expands every Cʲ in one Chebyshev series, as long as the zoom needs for an error of 0.1%.
            "exact" keeps an eigendecomposition. "jacobi" is the paper's, and loses accuracy as h grows.
        iterations: The number of Jacobi iterations for each power.
    """

    def __init__(
        self,
        order: int,
        normalized: bool = True,
        zoom: float = 1.0,
        solver: Literal["series", "exact", "jacobi"] = "series",
        iterations: int = 10,
    ) -> None:
        super().__init__(order, normalized)
        require(zoom > 0 and iterations >= 1, "zoom and iterations must be positive")
        require_choice("Cayley solver", solver, ("series", "exact", "jacobi"))
        self.terms, self.solver, self.iterations = 2 * order - 1, solver, iterations
        self.log_zoom = nn.Parameter(torch.tensor(math.log(zoom)), requires_grad=order > 1)

    @property
    def zoom(self) -> Tensor:
        return self.log_zoom.exp()

    def response(self, eigenvalues: Tensor, bound: float = 2.0) -> Tensor:
        powers = torch.arange(1, self.order, device=eigenvalues.device)[:, None]
        angles = powers * (math.pi - 2 * (self.zoom * eigenvalues).atan())  # C = exp(−i · angle)
        return torch.cat([torch.ones_like(eigenvalues)[None], 2 * angles.cos(), 2 * angles.sin()])

    def expansion(self, operator: Laplacian) -> Expansion:
        require(operator.is_symmetric, "a Cayley filter needs an undirected graph: give each edge in both directions")
        return getattr(self, f"_{self.solver}")(operator)

    def _series(self, operator: Laplacian) -> Expansion:
        count = series_length(float(self.zoom.detach()) * operator.bound / 2, self.order - 1)
        return _interpolated(self.response, operator, count)

    def _exact(self, operator: Laplacian) -> Expansion:
        eigenvalues, vectors = operator.spectrum
        gains = self.response(eigenvalues).T[:, :, None]
        return lambda x: _mix(vectors, gains * _mix(vectors.T, x)[:, None])

    def _jacobi(self, operator: Laplacian) -> Expansion:
        def product(y: Tensor) -> Tensor:
            return torch.view_as_complex(operator.matrix @ torch.view_as_real(y))

        if not self.normalized:
            diagonal = operator.diagonal[:, None]
            return lambda x: self._iterate(x.to(diagonal.dtype), product, diagonal).transpose(0, 1)
        # With a diagonal of ones the iterations make a polynomial in L, and a real series of its degree equals it.
        count = (self.order - 1) * (self.iterations + 1) + 1
        return _interpolated(lambda at: self._iterate(torch.ones_like(at), at.mul, 1.0), operator, count)

    def _iterate(self, x: Tensor, product: Expansion, diagonal: Tensor | float) -> Tensor:
        """(terms, ...) by Jacobi's method on (hL + iI) y_j = (hL − iI) y_{j−1}. `product` multiplies by L."""
        zoom, y, powers = self.zoom.to(x.dtype), x + 0j, []
        inverse = 1 / (zoom * diagonal + 1j)
        for _ in range(self.order - 1):
            target = zoom * product(y) - 1j * y
            y = inverse * target
            for _ in range(self.iterations):
                y = y + inverse * (target - zoom * product(y) - 1j * y)
            powers.append(y)
        return torch.stack([x, *(2 * y.real for y in powers), *(-2 * y.imag for y in powers)])


def _interpolated(response: Expansion, operator: Laplacian, count: int) -> Expansion:
    """The functions that `response` gives, as Chebyshev series. Only the series' weights depend on the parameters."""
    like = operator.matrix.values
    degrees = torch.arange(count, device=like.device, dtype=torch.float64)
    angles = (degrees + 0.5) * (math.pi / count)
    cosines = (angles[:, None] * degrees).cos() * (1 + degrees.sign()) / count
    weights = _mix(response((angles.cos() + 1) * (operator.bound / 2)), cosines).to(like.dtype)
    return lambda x: _mix(weights, chebyshev_terms(operator.rescaled, x, count, dim=0)).transpose(0, 1)


def _mix(weights: Tensor, stack: Tensor) -> Tensor:
    """(a, ...) from weights (a, b) and (b, ...), in full precision."""
    with torch.autocast(weights.device.type, enabled=False):
        return (weights @ stack.flatten(1).to(weights.dtype)).unflatten(1, stack.shape[1:])
