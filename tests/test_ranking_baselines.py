"""ItemKNN, EASE, iALS and LightGCN against dense algebra, scikit-learn and PyG."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

import mcdl
from mcdl.models import EASE, IALS, ItemKNN, LightGCN
from mcdl.models.ranking import itemknn
from mcdl.testing import RankerContract, clicks


class TestItemKNN(RankerContract):
    def model(self):
        return ItemKNN(neighbours=15)


class TestEASE(RankerContract):
    def model(self):
        return EASE()


class TestIALS(RankerContract):
    def model(self):
        return IALS(rank=4)


class TestLightGCN(RankerContract):
    def model(self):
        return LightGCN(rank=8, budget=50)


@pytest.fixture(scope="module")
def matrix():
    train = clicks()[0]
    return train.select(train.cols != 7)  # an item without users


@pytest.fixture(scope="module")
def dense(matrix):
    return np.nan_to_num(matrix.to_dense())


def scores(model):
    with model.predicting():
        return model.score_rows(torch.arange(model.matrix.shape[0])).numpy()


def test_itemknn_with_all_neighbours_is_the_cosine(matrix, dense):
    model = mcdl.fit(ItemKNN(99, asymmetry=0.5, damping=0.0, shrinkage=0.0), matrix)
    np.testing.assert_allclose(scores(model), dense @ (cosine_similarity(dense.T) * (1 - np.eye(48))), atol=1e-5)


def test_itemknn_keeps_each_item_s_nearest_neighbours_in_any_block_size(matrix, dense, monkeypatch):
    monkeypatch.setattr(itemknn, "CELLS_PER_BLOCK", 250)
    model, degrees = mcdl.fit(ItemKNN(5, asymmetry=0.2, damping=0.7, shrinkage=3.0), matrix), dense.sum(0)
    similar = (dense.T * dense.sum(1) ** -0.7) @ dense / (np.outer(degrees**0.2, degrees**0.8) + 3) * (1 - np.eye(48))
    np.testing.assert_allclose(model.similarities, -np.sort(-similar)[:, :5], atol=1e-6)
    np.testing.assert_allclose(model.similarities[:7], np.take_along_axis(similar, model.nearest.numpy(), 1)[:7], 1e-5)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(matrix, dense):
    found = scores(mcdl.fit(EASE(penalty=6.0), matrix))
    for item in 0, 7, 47:
        others = np.delete(dense, item, 1)
        expected = Ridge(6.0, fit_intercept=False).fit(others, dense[:, item]).predict(others)
        np.testing.assert_allclose(found[:, item], expected, atol=1e-5)


def test_ease_refuses_too_many_items_before_it_takes_any_memory():
    wide = mcdl.PartialMatrix.from_entries(np.arange(10**6) % 1000, np.arange(10**6))
    with pytest.raises(mcdl.InputError, match=r"about 11,175\.9 GiB for 1,000,000 items.*chebycf"):
        mcdl.fit("ease", wide)


@pytest.mark.parametrize("frequency", [0.0, 1.0])
def test_ials_solves_its_normal_equations_and_never_raises_its_objective(matrix, dense, frequency):
    def fitted(sweeps, steps):
        model = IALS(6, unobserved=0.3, penalty=0.02, frequency=frequency, steps=steps, budget=sweeps)
        return [part.double().numpy() for part in mcdl.fit(model, matrix, validation=0).factors()]

    of_users, of_items = (0.02 * (dense.sum(k) + 0.3 * dense.shape[k]) ** frequency for k in (1, 0))
    x, y = fitted(2, steps=20)
    for item, column in enumerate(dense.T):
        system = x.T * (column + 0.3) @ x + of_items[item] * np.eye(6)
        np.testing.assert_allclose(y[item], np.linalg.solve(system, x.T @ column), atol=1e-3)
    losses = [
        (dense * (x @ y.T - 1) ** 2 + 0.3 * (x @ y.T) ** 2).sum() + of_users @ (x**2).sum(1) + of_items @ (y**2).sum(1)
        for x, y in (fitted(sweeps, steps=1) for sweeps in (1, 2, 3, 4))
    ]
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("layers", [1, 3])
def test_lightgcn_has_pyg_s_values_and_gradients(matrix, layers):
    from torch_geometric.nn import LightGCN as Reference

    model, reference = LightGCN(8, layers, penalty=0.01, batch_size=100), Reference(60 + 48, 8, layers)
    model.attach(matrix, 0)
    reference.embedding.weight.data.copy_(model.embedding.data)
    edges = torch.stack([matrix.rows, 60 + matrix.cols])
    edges = torch.cat([edges, edges.flip(0)], 1)
    torch.testing.assert_close(torch.cat(model.factors()), reference.get_embedding(edges))

    batch = next(iter(model.configure_sampler()))
    nodes = torch.stack([batch.rows, 60 + batch.cols, 60 + batch.negatives[:, 0]])
    pairs = reference(edges, nodes[[0, 1]]), reference(edges, nodes[[0, 2]])
    own, expected = model.loss(batch), reference.recommendation_loss(*pairs, nodes.flatten(), lambda_reg=0.01)
    torch.testing.assert_close(own, expected)
    (own + expected).backward()
    torch.testing.assert_close(model.embedding.grad, reference.embedding.weight.grad, atol=1e-8, rtol=1e-4)


@pytest.mark.parametrize(
    "model", [ItemKNN(), EASE(), IALS(4, budget=60), LightGCN(8, budget=20)], ids=lambda m: type(m).__name__
)
def test_a_training_user_who_comes_as_a_new_one_gets_the_same_scores(matrix, model):
    expected = scores(model := mcdl.fit(model, matrix, validation=0))
    if isinstance(model, LightGCN):  # but for the user's own embedding
        expected -= (model.embedding[:60] @ model.factors()[1].T).detach().numpy() / (model.layers + 1)
    np.testing.assert_allclose(model.fold_in(matrix), expected, atol=2e-3)
