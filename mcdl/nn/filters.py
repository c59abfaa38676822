"""Spectral graph filters, called like PyG's layers: `layer(x, edge_index, edge_weight)`."""

from typing import Any, Literal, get_args

from torch import Tensor, nn

from mcdl.errors import require
from mcdl.nn.bases import Basis, CayleyBasis, ChebyshevBasis

FilterKind = Literal["chebyshev", "cayley", "cayley-exact", "cayley-jacobi"]
Filter = type[nn.Module] | str


class GraphFilter(nn.Module):
    """Σ_j f_j(L) x Θ_j + b for the functions f_j of a basis, from x (..., n, in_channels) to (..., n, out_channels).

    The Laplacian is built once, and again only when other or changed tensors are passed for the graph.
    """

    def __init__(self, basis: Basis, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        require(min(in_channels, out_channels) >= 1, "a filter needs at least one input and one output channel")
        self.basis, self.in_channels, self.out_channels = basis, in_channels, out_channels
        self.linear = nn.Linear(basis.terms * in_channels, out_channels, bias)

    @property
    def coefficients(self) -> Tensor:
        """(out_channels, terms, in_channels), a view of the weights."""
        return self.linear.weight.unflatten(1, (self.basis.terms, self.in_channels))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if x.ndim == 2:
            return self.linear(self.basis(x, edge_index, edge_weight).flatten(1))
        nodes_first = x.movedim(-2, 0)
        terms = self.basis(nodes_first.flatten(1), edge_index, edge_weight).unflatten(2, nodes_first.shape[1:])
        return self.linear(terms.movedim((0, 1), (-3, -2)).flatten(-2))

    def response(self, eigenvalues: Tensor, bound: float = 2.0) -> Tensor:
        """(out_channels, in_channels, k) the gain at k eigenvalues, on a Laplacian whose spectrum ends at `bound`."""
        return self.coefficients.mT @ self.basis.response(eigenvalues, bound)

    def isolated(self, x: Tensor) -> Tensor:
        """The output for nodes x (n, in_channels) that have no edges."""
        return self.linear(self.basis.isolated(x).flatten(1))

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()


class ChebyshevFilter(GraphFilter):
    """Σ_j T_j(L̃) x Θ_j + b (Defferrard et al., 2016). It equals PyG's `ChebConv` with K = `order`."""

    def __init__(
        self, in_channels: int, out_channels: int, order: int, bias: bool = True, normalized: bool = True
    ) -> None:
        super().__init__(ChebyshevBasis(order, normalized), in_channels, out_channels, bias)


class CayleyFilter(GraphFilter):
    """x c_0 + 2 Re Σ_j Cʲ x c_j + b with complex c_j (Levie et al., 2017). Options go to `CayleyBasis`."""

    def __init__(self, in_channels: int, out_channels: int, order: int, bias: bool = True, **options: Any) -> None:
        super().__init__(CayleyBasis(order, **options), in_channels, out_channels, bias)


def make_basis(kind: Filter, order: int, channels: int = 1) -> Basis:
    """The basis that a model's `filter` setting names, for signals of that many channels."""
    if kind not in get_args(FilterKind):
        from mcdl.nn.convolutions import ConvolutionBasis  # PyG takes a second to import

        return ConvolutionBasis(kind, order, channels)
    solver: Any = str(kind).partition("-")[2] or "series"
    return ChebyshevBasis(order) if kind == "chebyshev" else CayleyBasis(order, solver=solver)


def make_filter(kind: Filter, in_channels: int, out_channels: int, order: int) -> GraphFilter:
    """The filter that a model's `filter` setting names: a spectral one, or a PyG convolution by class or by name."""
    return GraphFilter(make_basis(kind, order, in_channels), in_channels, out_channels)
