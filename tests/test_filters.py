"""The graph filters and the LSTM step, against PyG, dense algebra and torch."""

import copy

import pytest
import torch
from torch_geometric.nn import ChebConv, Sequential
from torch_geometric.utils import get_laplacian, to_dense_adj

from mcdl.errors import InputError
from mcdl.graphs import laplacian
from mcdl.matrix.sides import Graph
from mcdl.models.geometric.increment import Increment
from mcdl.models.geometric.lstm import FusedStep, plain_step
from mcdl.nn import CayleyFilter, ChebyshevFilter, MultiGraphFourier, make_filter
from mcdl.nn.bases import CayleyBasis
from mcdl.nn.filters import make_basis
from mcdl.nn.multigraph import multigraph_terms

SIZE = 30
KINDS = ["chebyshev", "cayley", "cayley-exact", "cayley-jacobi"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_graph(size=SIZE, edges=70):
    """Weighted, with a self-loop, and with the last two nodes isolated."""
    ends = torch.randint(size - 2, (2, edges))
    ends[:, :1] = 0
    index, weight = Graph.undirected(ends[0], ends[1], torch.rand(edges) + 0.1)
    return Graph(index, weight.double())


def dense_laplacian(graph, size=SIZE, normalized=True):
    index, weight = get_laplacian(*graph, "sym" if normalized else None, num_nodes=size)
    return to_dense_adj(index, edge_attr=weight, max_num_nodes=size)[0]


def with_gradients(output, inputs):
    probe = torch.linspace(-1, 2, output.numel(), dtype=output.dtype).sin().view(output.shape)
    return [output, *torch.autograd.grad((output * probe).sum(), inputs, retain_graph=True)]


def dense_cayley(layer, x, graph):
    """The paper's recurrence, with dense complex solves."""
    zoomed = layer.basis.zoom * dense_laplacian(graph, normalized=layer.basis.normalized)
    i = 1j * torch.eye(SIZE)
    real, imaginary = layer.coefficients[:, 1:].chunk(2, 1)
    y, total = x + 0j, x @ layer.coefficients[:, 0].T + layer.linear.bias
    for c in torch.complex(real, imaginary).unbind(1):
        y = torch.linalg.solve(zoomed + i, (zoomed - i) @ y)
        total = total + 2 * (y @ c.T).real
    return total


@pytest.mark.parametrize("normalized", [True, False])
def test_laplacian_equals_pyg(normalized):
    graph = random_graph()
    index, values = laplacian(graph, SIZE, normalized)
    assert (index[0].diff() >= 0).all()
    torch.testing.assert_close(to_dense_adj(index, edge_attr=values)[0], dense_laplacian(graph, SIZE, normalized))


@pytest.mark.parametrize("order", [1, 2, 5])
@pytest.mark.parametrize("case", ["plain", "unnormalised", "directed", "batched", "learned weights"])
def test_chebyshev_equals_chebconv_in_values_and_gradients(order, case):
    index, weight = random_graph()
    if case == "directed":
        index, weight = index[:, ::2], weight[::2]
    x = torch.randn(*([2] if case == "batched" else []), SIZE, 3, dtype=torch.float64, requires_grad=True)
    ours = ChebyshevFilter(3, 4, order, normalized=case != "unnormalised").double()
    theirs = ChebConv(3, 4, order, None if case == "unnormalised" else "sym").double()
    ours.linear.weight.data, ours.linear.bias.data = (
        torch.cat([m.weight.data for m in theirs.lins], 1),
        theirs.bias.data,
    )
    inputs = [x, weight.requires_grad_()] if case == "learned weights" and order > 1 else [x]
    *found, by_weight = with_gradients(ours(x, index, weight), [*inputs, ours.linear.weight])
    expected = with_gradients(theirs(x, index, weight), inputs + [m.weight for m in theirs.lins])
    torch.testing.assert_close([*found, *by_weight.chunk(order, 1)], expected)


@pytest.mark.parametrize("order", [1, 2, 5, 12])
@pytest.mark.parametrize("zoom", [0.01, 1.0, 3.0, 100.0])
@pytest.mark.parametrize(("solver", "normalized"), [("series", True), ("series", False), ("exact", True)])
def test_cayley_equals_dense_solves_in_values_and_gradients(order, zoom, solver, normalized):
    graph, x = random_graph(), torch.randn(SIZE, 3, dtype=torch.float64, requires_grad=True)
    layer = CayleyFilter(3, 4, order, zoom=zoom, solver=solver, normalized=normalized).double()
    inputs = [x, *(p for p in layer.parameters() if p.requires_grad)]
    expected = layer.linear(x) if order == 1 else dense_cayley(layer, x, graph)
    for ours, theirs in zip(with_gradients(layer(x, *graph), inputs), with_gradients(expected, inputs), strict=True):
        tolerance = 1e-8 if solver == "exact" else 1e-3 if ours.ndim else 5e-2
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize("normalized", [True, False])
def test_jacobi_equals_the_papers_iteration(normalized):
    graph, x = random_graph(), torch.randn(SIZE, 3, dtype=torch.float64)
    basis = CayleyBasis(3, normalized, zoom=2.0, solver="jacobi", iterations=3).double()
    system = basis.zoom * dense_laplacian(graph, normalized=normalized) + 1j * torch.eye(SIZE)
    scaled, powers = system / system.diag()[:, None], [x + 0j]
    for _ in range(2):
        y = b = system.conj() @ powers[-1] / system.diag()[:, None]
        for _ in range(3):
            y = (torch.eye(SIZE) - scaled) @ y + b
        powers.append(y)
    powers = torch.stack(powers[1:], 1)
    expected = torch.cat([x[:, None], 2 * powers.real, -2 * powers.imag], 1)
    torch.testing.assert_close(*(with_gradients(terms, basis.log_zoom) for terms in (basis(x, *graph), expected)))


def test_jacobi_converges_but_ten_iterations_fail_at_a_large_zoom():
    graph, x = random_graph(), torch.randn(SIZE, 3, dtype=torch.float64)

    def error(zoom, iterations):
        layer = CayleyFilter(3, 4, 4, zoom=zoom, solver="jacobi", iterations=iterations).double()
        expected = dense_cayley(layer, x, graph)
        return (layer(x, *graph) - expected).norm() / expected.norm()

    assert error(1, 60) < 1e-6 and error(1, 10) < 0.05 < error(5, 10)


@pytest.mark.parametrize("kind", ["chebyshev", "cayley"])
def test_the_response_is_the_gain_on_each_eigenvector(kind):
    graph, layer = random_graph(), make_filter(kind, 1, 2, 4).double()
    eigenvalues, vectors = torch.linalg.eigh(dense_laplacian(graph))
    filtered = layer(vectors.T[:, :, None], *graph) - layer.linear.bias
    gains = layer.response(eigenvalues)[:, 0].T
    torch.testing.assert_close(filtered, vectors.T[:, :, None] * gains[:, None], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["chebyshev", "cayley"])
def test_multigraph_terms_equal_filtering_in_the_fourier_domain(kind):
    rows, cols, x = random_graph(), random_graph(20, 40), torch.randn(2, SIZE, 20, dtype=torch.float64)
    fourier, first, second = MultiGraphFourier(rows, cols, (SIZE, 20)), make_basis(kind, 3), make_basis(kind, 2)
    terms = multigraph_terms(x, first.on(*rows, SIZE, x.dtype), second.on(*cols, 20, x.dtype))
    f, g = first.response(fourier.row_eigenvalues), second.response(fourier.col_eigenvalues)
    expected = fourier.filter(x, torch.einsum("jm,kn->jkmn", f, g)[:, :, None])
    torch.testing.assert_close(terms.movedim(0, 3), expected, atol=2e-3 if kind == "cayley" else 1e-6, rtol=0)


def test_the_fourier_transform_inverts_and_turns_convolution_into_a_product():
    rows, cols = random_graph(), random_graph(20, 40)
    fourier, (x, y) = MultiGraphFourier(rows, cols, (SIZE, 20)), torch.randn(2, SIZE, 20, dtype=torch.float64)
    spectrum = fourier.transform(x)
    torch.testing.assert_close(fourier.inverse(spectrum), x)
    torch.testing.assert_close(fourier.transform(fourier.convolve(x, y)), spectrum * fourier.transform(y))
    gains = fourier.row_eigenvalues[:, None] * fourier.col_eigenvalues
    torch.testing.assert_close(fourier.filter(x, gains), dense_laplacian(rows) @ x @ dense_laplacian(cols, 20))


@pytest.mark.parametrize("kind", KINDS)
def test_the_cached_laplacian_follows_the_graph(kind):
    layer, x = make_filter(kind, 3, 4, 3), torch.randn(SIZE, 3)
    index, weight = random_graph()
    with torch.inference_mode():
        before = layer(x, index, weight)
    operator = layer.basis._last[1]
    layer(x.requires_grad_(), index, weight).sum().backward()
    assert layer.basis._last[1] is operator
    weight[index.sum(0) % 2 == 0] *= 5
    for graph in (index, weight), (index, None), random_graph(), (index[:, :0], None):
        torch.testing.assert_close(layer(x, *graph), copy.deepcopy(layer)(x, *graph))
        assert not torch.allclose(layer(x, *graph), before)


@pytest.mark.parametrize("kind", KINDS)
def test_a_filter_trains_inside_a_pyg_model_under_autocast(kind):
    hop = "x, edge_index -> x"
    net = Sequential(
        "x, edge_index", [(make_filter(kind, 3, 8, 3), hop), torch.nn.ReLU(), (make_filter(kind, 8, 2, 2), hop)]
    )
    x, index = torch.randn(SIZE, 3), random_graph().edge_index
    with torch.autocast("cpu", torch.bfloat16):
        output = net(x, index)
    torch.testing.assert_close(output.float(), net(x, index), atol=0.05, rtol=0.05)
    output.square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in net.parameters())


def test_bad_graphs_and_zooms_are_named():
    x, index = torch.randn(SIZE, 3), random_graph().edge_index
    with pytest.raises(InputError, match="outside the 5 nodes"):
        ChebyshevFilter(3, 2, 3)(x[:5], index)
    with pytest.raises(InputError, match="negative"):
        ChebyshevFilter(3, 2, 3)(x, index, -torch.ones(index.shape[1]))
    with pytest.raises(InputError, match="undirected"):
        CayleyFilter(3, 2, 3)(x, index[:, ::2])
    with pytest.raises(InputError, match="exact solver"):
        CayleyFilter(3, 2, 3, zoom=1e7)(x, index)


@pytest.mark.parametrize(
    ("nodes", "context", "dtype"), [(7, 0, torch.float64), (7, 2, torch.float64), (3000, 2, torch.float32)]
)
@pytest.mark.parametrize("step", [FusedStep.apply, plain_step])
def test_the_fused_and_the_plain_increment_equal_stock_layers(nodes, context, dtype, step, monkeypatch):
    monkeypatch.setattr(FusedStep, "apply", step)
    layer, inputs = Increment(6, 8, 3, context).to(dtype), torch.randn(3, nodes, 6, dtype=dtype, requires_grad=True)
    layer.output.reset_parameters()
    bias = layer.bias(torch.randn(context, nodes, dtype=dtype) if context else None)
    i, o, g, f = layer.lstm.chunk(4)
    constant, by_features, by_hidden = torch.cat([i, f, g / 2, o]).split([1, 8, 8], 1)
    ours, theirs, outputs = None, (torch.zeros(nodes, 8, dtype=dtype),) * 2, []
    for x in inputs:
        change, ours = layer(x, bias, ours)
        theirs = torch.lstm_cell(
            (x @ layer.convolution.T + bias.T).relu(), theirs, by_features, by_hidden, constant[:, 0]
        )
        outputs.append(torch.stack([change, layer.output(theirs[0]).tanh()]))
    found, expected = (with_gradients(y, [inputs, *layer.parameters()]) for y in torch.cat(outputs, 1))
    torch.testing.assert_close(found, expected, **({"atol": 1e-3, "rtol": 1e-3} if dtype == torch.float32 else {}))


@pytest.mark.parametrize("step", [FusedStep.apply, plain_step])
def test_the_sigmoid_cell_follows_its_equations(step, monkeypatch):
    monkeypatch.setattr(FusedStep, "apply", step)
    layer, inputs = Increment(6, 8, 3, cell="sigmoid").double(), torch.randn(3, 7, 6).double().requires_grad_()
    constant, by_features, by_hidden = layer.lstm.split([1, 8, 8], 1)
    state, h, c, outputs = None, torch.zeros(7, 8).double(), 0, []
    for x in inputs:
        change, state = layer(x, layer.bias(), state)
        features = (x @ layer.convolution.T + layer.offsets.T).relu()
        i, o, g, f = (features @ by_features.T + h @ by_hidden.T + constant.T).sigmoid().chunk(4, 1)
        h = o * (c := f * c + i * g).sigmoid()
        outputs.append(torch.stack([change, layer.output(c).tanh()]))
    torch.testing.assert_close(*(with_gradients(y, [inputs, *layer.parameters()]) for y in torch.cat(outputs, 1)))
