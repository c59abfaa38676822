"""The sparse products against dense algebra."""

import copy
import pickle

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from mcdl.nn.sparse import SparseMatrix, pair_products

assert_close = torch.testing.assert_close


def random_matrix(shape=(7, 5), density=0.4):
    """A sparse matrix with an empty first and last row and an empty column, and its dense twin."""
    torch.manual_seed(0)
    dense = torch.randn(shape, dtype=torch.float64) * (torch.rand(shape) < density)
    if shape[0] > 2:
        dense[[0, -1]], dense[:, 1] = 0, 0
    rows, cols = dense.nonzero().T
    return SparseMatrix(rows, cols, dense[rows, cols], shape), dense


def operands(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(("shape", "density"), [((7, 5), 0.4), ((30, 40), 1), ((1, 1), 1), ((4, 3), 0)])
def test_matches_dense_algebra_and_its_gradients(shape, density):
    a, dense = random_matrix(shape, density)
    u, v = operands((shape[0], 3), (shape[1], 3))
    pairs = (a @ v, dense @ v), (a.T @ u, dense.T @ u), (a.sample(u, v), (u @ v.T)[a.rows, a.cols])
    for found, expected in pairs:
        assert_close(found, expected)
        assert_close(
            *(torch.autograd.grad(y.square().sum(), (u, v), materialize_grads=True) for y in (found, expected))
        )
    assert_close(a.T.T.to_dense(), dense)
    assert_close(a.sums(), dense.sum(1))
    assert_close(a.mask.to_dense(), (dense != 0).double())
    assert a.counts().tolist() == (dense != 0).sum(1).tolist()


@pytest.mark.parametrize("tail", [(), (0,), (1,), (2, 3)])
def test_multiplies_operands_of_any_shape(tail):
    a, dense = random_matrix()
    (x,) = operands((5, *tail))
    assert_close(a @ x, torch.tensordot(dense, x, 1))


def test_multiplies_a_strided_operand():
    a, dense = random_matrix()
    x = operands((6, 5))[0].T[:, ::2]
    assert_close(a @ x, dense @ x)


def test_names_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match=r"\(7, 5\) and \(7, 2\)"):
        random_matrix()[0] @ torch.ones(7, 2)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_gradients_reach_the_values_and_the_operands(check):
    a, _ = random_matrix()
    values, u, v = operands(len(a), (7, 2), (5, 2))
    assert check(lambda values, v: a.with_values(values) @ v, (values, v))
    assert check(lambda values, u: a.with_values(values).T @ u, (values, u))
    assert check(a.sample, (u, v))


def test_trained_values_leave_no_stale_transpose():
    a, dense = random_matrix()
    a.values.requires_grad_()
    with torch.no_grad():
        assert_close(a.T.to_dense(), dense.T)
        a.values *= 2
        assert_close(a.T.to_dense(), 2 * dense.T)


def test_edges_may_come_in_any_order_and_repeats_add_up():
    a = SparseMatrix.from_edges(torch.tensor([[2, 0, 2, 2], [1, 2, 0, 1]]), torch.tensor([1.0, 2, 3, 4]), 3)
    assert (a @ torch.eye(3)).tolist() == a.to_dense().tolist() == [[0, 0, 2], [0, 0, 0], [3, 5, 0]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_stays_in_float32_under_autocast(device, dtype):
    a, dense = random_matrix()
    u, v = (x.detach().to(device, dtype).requires_grad_() for x in operands((7, 3), (5, 3)))
    with torch.autocast(device, torch.bfloat16):
        product, cells = a @ v, a.sample(u, v)
    assert_close(product, dense.to(device).float() @ v.float())
    assert_close(cells, (u.float() @ v.float().T)[a.rows, a.cols])
    (product.sum() + cells.sum()).backward()
    assert u.grad.dtype == v.grad.dtype == dtype


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_can_be_copied_after_use(duplicate):
    a, dense = random_matrix()
    u, v = operands((7, 2), (5, 2))
    a.sample(u, a.T @ (a.mask @ v)).sum().backward()
    assert_close(duplicate(a).T @ u, dense.T @ u)


def test_trains_after_use_in_inference_mode():
    a, dense = random_matrix()
    u, v = operands((7, 2), (5, 2))
    with torch.inference_mode():
        a.T @ (a @ v)
    (a.T @ u).sum().backward()
    assert_close(u.grad, dense.sum(1, keepdim=True).expand(7, 2))


@pytest.mark.parametrize(("m", "count"), [(7, 0), (7, 5000), (4000, 2100)])  # none, dense, and in chunks
def test_pair_products_take_pairs_in_any_order(m, count):
    torch.manual_seed(0)
    u, v = operands((m, 300), (5, 300))
    rows, cols = torch.randint(m, (count,)), torch.randint(5, (count,))
    assert_close(pair_products(u, v, rows, cols), (u @ v.T)[rows, cols])
