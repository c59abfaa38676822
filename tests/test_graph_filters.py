"""ChebyCF and the learned filter, against dense algebra."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

import mcdl
from mcdl import PartialMatrix
from mcdl.models import ChebyCF, LearnedFilter
from mcdl.models.ranking import evaluate
from mcdl.models.ranking.chebycf import plateau
from mcdl.models.ranking.graph import ItemGraph
from mcdl.models.ranking.learned.bank import FilterBank, least_squares
from mcdl.models.ranking.learned.features import Features
from mcdl.nn.sparse import SparseMatrix
from mcdl.testing import RankerContract, clicks


class TestChebyCF(RankerContract):
    def model(self):
        return ChebyCF(low_pass=1.0)


class TestLearnedFilter(RankerContract):
    def model(self):
        return LearnedFilter(lists=150, hidden=8)


def sparse(matrix):
    return SparseMatrix(matrix.rows, matrix.cols, matrix.values.float(), matrix.shape)


def spectrum(matrix):
    """R, the items' degrees, and P's eigenvalues and vectors, descending."""
    r = np.nan_to_num(matrix.to_dense())
    degrees = r.sum(0).clip(1)
    normalized = r / np.sqrt(r.sum(1, keepdims=True).clip(1) * degrees)
    values, vectors = np.linalg.eigh(normalized.T @ normalized)
    return r, degrees, values[::-1], vectors[:, ::-1]


def communities(users, items=300, groups=10, own=0.25, seed=0):
    rng = np.random.default_rng(seed)
    alike = np.arange(users)[:, None] % groups == np.arange(items) % groups
    cells = rng.random(alike.shape) < np.where(alike, own, 0.004) * rng.lognormal(0, 0.6, items)
    return PartialMatrix.from_entries(*np.nonzero(cells), row_labels=range(users), col_labels=range(items))


@pytest.fixture(scope="module")
def fitted():
    train, test = communities(400).split(0.2)
    return mcdl.fit("auto", train), test


@pytest.mark.parametrize("count", [0, 5, 70])
def test_the_eigenvectors_are_those_of_the_dense_matrix(count):
    torch.manual_seed(0)
    matrix = clicks()[0]
    _, _, values, vectors = spectrum(matrix)
    found, basis = ItemGraph(sparse(matrix)).eigenvectors(count)
    np.testing.assert_allclose(found[:48], values[:count], atol=1e-5)
    kept = vectors[:, :count][:, values[:count] > 1e-6]
    np.testing.assert_allclose(basis @ basis.T, kept @ kept.T, atol=2e-3)


def test_the_plateau_takes_its_heights_at_the_roots():
    roots = np.sort(np.polynomial.chebyshev.chebpts1(5))
    heights = [1, 0.5 + 0.5**1.5 / 2, 0.5, 0.5 - 0.5**1.5 / 2, 0]
    np.testing.assert_allclose(np.polynomial.chebyshev.chebval(roots, plateau(4, 3)), heights, atol=1e-9)


def test_chebycf_is_its_formula():
    matrix = clicks()[0]
    r, degrees, values, vectors = spectrum(matrix)
    gains = np.polynomial.chebyshev.chebval(1 - 2 * values, plateau(8, 1.5)) + 0.2 * (np.arange(48) < 4)
    expected = r * degrees**-0.4 @ (vectors * gains) @ vectors.T * degrees**0.4
    np.testing.assert_allclose(mcdl.fit(ChebyCF(vectors=4), matrix).fold_in(matrix), expected, atol=1e-4)


def test_the_weights_are_those_of_least_squares():
    train, held = clicks()
    r, degrees, values, vectors = spectrum(train)
    parts = (torch.tensor(part[..., :12].copy()).float() for part in (values, vectors))
    bank = FilterBank(ItemGraph(sparse(train)), *parts, order=2, degree_power=0.3)
    x = r * degrees**-0.3
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    gains = [
        1 - 2 * values,
        2 * (1 - 2 * values) ** 2 - 1,
        *(np.isin(range(48), range(*e)) for e in pairwise(bank.edges)),
    ]
    design = np.stack([(x @ (vectors * gain) @ vectors.T * degrees**0.3)[r == 0] for gain in gains], 1)
    wanted = np.nan_to_num(held.to_dense())
    wanted /= np.sqrt(wanted.sum(1, keepdims=True).clip(1))
    signals = bank.signals(sparse(train), None)
    found = bank.scores(signals, least_squares(bank.moments(signals, sparse(held)), 10**9))
    np.testing.assert_allclose(found[r == 0], design @ np.linalg.lstsq(design, wanted[r == 0])[0], atol=2e-3)


def test_the_response_is_the_filter_that_is_applied():
    model = mcdl.fit(LearnedFilter(vectors=16), matrix := clicks()[0].without_graphs())
    r, degrees, values, vectors = spectrum(matrix)
    bank = FilterBank(ItemGraph(sparse(matrix)), model.eigenvalues, model.eigenvectors, 2, 0.3)
    x, gains = r * degrees**-0.3, np.r_[model.response()[1], model.response(values[16:])[1]]
    expected = x / np.linalg.norm(x, axis=1, keepdims=True) @ (vectors * gains) @ vectors.T * degrees**0.3
    found = bank.scores(bank.signals(sparse(matrix), None), model.weights)
    np.testing.assert_allclose(found[r == 0], expected[r == 0], atol=2e-3)


def test_the_likeness_to_a_users_items_is_that_of_a_loop(fitted):
    model = fitted[0]
    bank = FilterBank(ItemGraph(model.entries), model.eigenvalues, model.eigenvectors, 2, 0.3)
    histories, candidates = model.entries.take_rows(torch.arange(5)), torch.arange(35).view(5, 7)
    found = Features(bank)._likeness(histories, candidates, model.eigenvectors[candidates])
    unit = torch.nn.functional.normalize(model.eigenvectors * model.eigenvalues.sqrt())
    for user in range(5):
        cosines = unit[histories.cols[histories.rows == user]] @ unit[candidates[user]].T
        expected = [cosines.amax(0).clamp(min=0), cosines.mean(0), cosines.clamp(min=0).square().mean(0).sqrt()]
        np.testing.assert_allclose(found[user, :, :3], torch.stack(expected, 1), atol=0.03)


def test_auto_is_the_learned_filter_and_beats_the_fixed_one(fitted):
    model, test = fitted
    assert isinstance(model, LearnedFilter)
    ours, fixed = (evaluate(each, test)["ndcg@20"].mean() for each in (model, mcdl.fit("chebycf", model.matrix)))
    assert ours > fixed


def test_a_known_user_folds_in_to_the_same_list_in_any_block(fitted):
    model = fitted[0]
    expected, again = model.recommend(range(9), 200), model.matrix.take_rows(torch.arange(9))
    model.eval_batch_size = 2 * 300
    found = model.recommend(again, 200)
    model.eval_batch_size = None
    np.testing.assert_allclose(found["prediction"], expected["prediction"], atol=1e-4)
    assert found[found["rank"] <= 10]["col"].tolist() == expected[expected["rank"] <= 10]["col"].tolist()
    assert ((expected["prediction"] > 0) == (expected["rank"] <= 128)).all()


def test_a_user_graph_helps_and_serves_users_with_no_entry():
    whole = communities(400, own=0.08)
    friends = np.tile(np.arange(400), 6), (np.arange(400) + 10 * np.arange(1, 7)[:, None]).ravel() % 400
    graph = PartialMatrix.from_entries(range(400), [0] * 400, None, friends).row_graph
    train, test = replace(whole.select(whole.rows >= 40), row_graph=graph).split(0.3)
    social, alone = (mcdl.fit(LearnedFilter(lists=800), matrix) for matrix in (train, train.without_graphs()))
    for held_out, gain in (test, 1.15), (whole.select(whole.rows < 40), 1.5):
        assert evaluate(social, held_out)["recall@20"].mean() > gain * evaluate(alone, held_out)["recall@20"].mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_handful_of_entries_gives_the_items_of_like_users(seed):
    model = mcdl.fit(LearnedFilter(budget=2), PartialMatrix.from_entries(list("aabbcdd"), list("xyxzyvw")), seed)
    assert model.recommend("c", 1)["col"].tolist() == ["x"]


def test_a_network_that_harms_the_checked_lists_is_not_trusted(monkeypatch):
    loss = LearnedFilter.loss
    monkeypatch.setattr(LearnedFilter, "loss", lambda self, batch: -loss(self, batch))
    assert mcdl.fit(LearnedFilter(lists=800, lr=0.05), communities(400)).trust == 0
