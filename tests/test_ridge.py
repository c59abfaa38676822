import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from mcdl.graphs import knn_graph, normalized_adjacency
from mcdl.models.dmgcnn.masked_entries import MaskedEntries
from mcdl.nn.ridge import ridge, solve
from mcdl.nn.sparse import SparseMatrix
from mcdl.nn.spectral import smooth_eigenvectors, truncated_svd


def problem(m, n, k, seed=0):
    torch.manual_seed(seed)
    mask = torch.rand(m, n) < 0.5
    mask[0] = False
    rows, cols = mask.nonzero().T.contiguous()
    targets = SparseMatrix(rows, cols, torch.randn(len(rows)).double(), (m, n))
    return targets, torch.randn(n, k).double(), torch.rand(len(rows)).double() + 0.1


@pytest.mark.parametrize(("m", "k"), [(6, 1), (6, 4), (700, 40)])  # the last takes several blocks
def test_ridge_agrees_with_scikit_learn(m, k):
    targets, design, weights = problem(m, 30, k)
    x, _ = ridge(targets, design, 0.7, weights=weights)
    assert not x[0].any()
    for row in 1, m // 2, m - 1:
        own = targets.rows == row
        oracle = Ridge(0.7, fit_intercept=False).fit(design[targets.cols[own]], targets.values[own], weights[own])
        np.testing.assert_allclose(x[row], oracle.coef_, atol=1e-8)


def test_ridge_gradients():
    targets, design, weights = problem(4, 6, 3)
    inputs = targets.values, design, torch.rand(4, 3).double() + 0.5, torch.randn(4, 3).double(), weights

    def solution(values, *rest):
        return ridge(targets.with_values(values), *rest)[0]

    assert torch.autograd.gradcheck(solution, [part.clone().requires_grad_() for part in inputs])


def test_draws_have_the_posterior_mean_and_covariance():
    torch.manual_seed(0)
    count, design, prior = 40_000, torch.randn(2, 3), torch.eye(3) + 0.3
    weights = SparseMatrix(
        torch.arange(count).repeat_interleave(2), torch.arange(2).repeat(count), torch.ones(2 * count), (count, 2)
    )
    mean, draws = solve(weights, design, prior, torch.ones(count, 3), torch.randn(count, 3))
    covariance = torch.linalg.inv(prior + design.T @ design)
    torch.testing.assert_close(mean[-1], covariance.sum(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0.02, rtol=0)


def test_truncated_svd_agrees_with_dense_algebra_and_pads():
    matrix = problem(9, 12, 1)[0]
    u, s, v = truncated_svd(matrix, 11)
    torch.testing.assert_close(s[:9], torch.linalg.svdvals(matrix.to_dense()))
    torch.testing.assert_close((u * s) @ v.T, matrix.to_dense())


def test_smooth_eigenvectors_agree_with_dense_algebra():
    torch.manual_seed(0)
    graph = knn_graph(torch.rand(200, 2), 12)
    laplacian = torch.eye(200) - SparseMatrix.from_edges(*normalized_adjacency(graph, 200), 200).to_dense()
    values, vectors = smooth_eigenvectors(graph, 200, 5)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(laplacian)[:5], atol=1e-3, rtol=0)
    torch.testing.assert_close(laplacian @ vectors, vectors * values, atol=1e-2, rtol=0)


def visible_problem(m, n, k):
    entries, z, _ = problem(m, n, k)
    visible = MaskedEntries(entries, entries.with_values((torch.rand(len(entries)) < 0.7).double()))
    return visible, [z, torch.rand(n).double() + 0.1, torch.rand(m, k).double() + 0.5, torch.randn(m, k).double()]


def test_visible_ridge_gradients():
    visible, inputs = visible_problem(4, 6, 3)
    assert torch.autograd.gradcheck(visible.ridge, [part.requires_grad_() for part in inputs])


def test_visible_ridge_agrees_with_dense_algebra_over_several_blocks():
    visible, inputs = visible_problem(400, 350, 40)
    z, trust, precision, mean = (part.requires_grad_() for part in inputs)
    design, mask = torch.cat([z[:, :-1], torch.ones(350, 1)], 1), visible.mask.to_dense()
    targets = visible.entries.to_dense() - z[:, -1]
    systems = torch.einsum("ij,jab->iab", mask * trust, design[:, :, None] * design[:, None]) + precision.diag_embed()
    expected = torch.linalg.solve(systems, (mask * trust * targets) @ design + precision * mean)
    found = visible.ridge(*inputs)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), inputs) for x in (found, expected)))
    squares = (mask * (targets - found @ design.T) ** 2).sum(1, keepdim=True)
    torch.testing.assert_close(visible.squared_errors(found, z), squares)


@pytest.mark.parametrize("weighted", [False, True])
def test_squared_error_agrees_with_dense_algebra(weighted):
    entries, v, weights = problem(5, 7, 3)
    u = torch.randn(5, 3).double()
    weights = weights if weighted else None
    squares = ((u @ v.T)[entries.rows, entries.cols] - entries.values) ** 2
    torch.testing.assert_close(entries.squared_error(u, v, weights), squares @ weights if weighted else squares.sum())
    assert torch.autograd.gradcheck(entries.squared_error, (u.requires_grad_(), v.requires_grad_(), weights))
