from dataclasses import replace

import numpy as np
import pytest
import torch

import mcdl
from mcdl.models.base.blocks import separate_blocks
from mcdl.models.bayes.average import AverageProduct
from mcdl.models.bayes.gibbs import conditional
from mcdl.nn.sparse import SparseMatrix
from mcdl.testing import CompleterContract, ratings, rmse


class TestBayes(CompleterContract):
    def model(self):
        return mcdl.models.BayesianFactors(rank=3, width=8, landmarks=8, budget=30)


def small(**settings):
    return mcdl.models.BayesianFactors(**{"width": 8, "landmarks": 8, "budget": 60} | settings)


def test_the_conditional_is_the_dense_gaussian_posterior():
    torch.manual_seed(0)
    values, other, weight = torch.randn(5).double(), torch.randn(5, 3).double(), torch.rand(5).double() + 0.5
    mean, precision = torch.randn(1, 3).double(), torch.eye(3).double() + 0.2
    entries = SparseMatrix(torch.zeros(5, dtype=torch.long), torch.arange(5), values, (1, 5))
    design = torch.cat([other[:, :2], torch.ones(5, 1)], 1)
    system = 0.7 * precision + design.T @ (design * weight[:, None])
    exact = torch.linalg.solve(system, 0.7 * precision @ mean[0] + design.T @ (weight * (values - other[:, 2])))
    found = conditional(entries, other, weight, mean, precision, torch.tensor([0.7]).double())
    torch.testing.assert_close(found[0], exact)


def test_the_running_average_keeps_a_low_rank_mean_through_many_folds():
    torch.manual_seed(0)
    u, v, average, exact = torch.randn(150, 16), torch.randn(120, 16), AverageProduct((150, 120), 16), 0
    for count in range(50):
        rotation = torch.linalg.qr(torch.randn(16, 16)).Q
        left, right = ((part + 0.1 * torch.randn_like(part)) @ rotation for part in (u, v))
        average.add(left, right, 1 / (count + 1), count)
        exact = exact + left @ right.T / 50
    assert (average.left @ average.right.T - exact).norm() < 0.02 * exact.norm()


def test_it_nears_the_noise_and_its_intervals_cover():
    train, test = mcdl.data.Synthetic(rows=150, cols=150, rank=3, density=0.3, noise=0.5).splits()
    frame = test.to_frame()
    mean, std = mcdl.fit(small(rank=6, budget=100), train).predict(frame["row"], frame["col"], return_std=True)
    assert np.sqrt(np.mean((mean - frame["value"]) ** 2)) < 0.55
    assert 0.87 < np.mean(abs(mean - frame["value"]) < 1.645 * std) < 0.93


@pytest.mark.parametrize("side", ["graph", "features"])
def test_rows_without_entries_are_predicted_from_side_information(side):
    train, test = mcdl.data.Synthetic(rows=160, cols=80, rank=2, density=0.3, communities=4).splits()
    train, test = train.select(train.rows % 10 > 0), test.select(test.rows % 10 == 0)
    groups = torch.eye(4)[torch.arange(160) // 40]
    informed = train if side == "graph" else replace(train.without_graphs(), row_features=groups)
    blind, seeing = (rmse(mcdl.fit(small(rank=3), matrix), test) for matrix in (train.without_graphs(), informed))
    assert seeing < 0.6 * blind


def test_the_checkpoint_does_not_grow_with_the_chain(tmp_path):
    for budget in 5, 50:
        mcdl.fit(small(budget=budget), ratings()[0]).save(tmp_path / f"{budget}.ckpt")
    assert (tmp_path / "50.ckpt").stat().st_size == pytest.approx((tmp_path / "5.ckpt").stat().st_size, abs=200)


def test_new_rows_are_nearly_as_good_as_trained_ones():
    train, test = ratings()
    test, model = test.select(test.rows < 6), mcdl.fit(small(rank=3), train.select(train.rows >= 6))
    folded = model.fold_in(train.select(train.rows < 6)).to_numpy()[test.rows, test.cols]
    assert np.sqrt(np.mean((folded - test.values.numpy()) ** 2)) < rmse(mcdl.fit(small(rank=3), train), test) + 0.05


def noiseless(size, rank, share):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(size, rank)) @ rng.normal(size=(rank, size))
    return mcdl.PartialMatrix.from_dense(cells / cells.std()).split(1 - share)


@pytest.mark.parametrize(("size", "rank", "share"), [(160, 40, 0.8), (300, 2, 0.8)])
def test_a_noiseless_matrix_is_recovered(size, rank, share):
    train, test = noiseless(size, rank, share)
    model = mcdl.fit(small(clip=False), train)
    assert rank <= model.settings["rank"] <= max(32, 1.4 * rank)
    assert rmse(model, test) < 0.03


@pytest.mark.parametrize("graph", [False, True], ids=["no graph", "a useless graph"])
def test_blocks_that_share_nothing_get_the_offsets_and_honest_intervals(graph):
    train, test = noiseless(120, 3, 0.5)
    test = test.select((test.rows < 60) != (test.cols < 60))
    train = train.select((train.rows < 60) == (train.cols < 60))
    if graph:
        ring = np.arange(120), (np.arange(120) + 1) % 120
        train = mcdl.PartialMatrix.from_entries(train.rows, train.cols, train.values, row_graph=ring)
    model = mcdl.fit(small(rank=4), train)
    best = model.recommend([0], k=90)
    np.testing.assert_allclose(best["prediction"], model.predict(0, best["col"]), atol=1e-5)
    mean, std = model.predict(test.rows, test.cols, return_std=True)
    assert rmse(model, test) < 1.01 * rmse(mcdl.fit("bias", train), test)
    assert 0.85 < np.mean(abs(mean - test.values.numpy()) < 1.645 * std) < 0.95


@pytest.mark.parametrize(
    ("links", "shared_columns", "separate"),
    [(1, 0, True), (30, 0, True), (0, 1, True), (150, 0, False), (0, 30, False)],
)
def test_blocks_that_share_only_a_few_entries_count_as_separate(links, shared_columns, separate):
    rng, (i, j) = np.random.default_rng(0), np.indices((400, 900))
    across = i % 2 != j % 2
    seen = (rng.random(i.shape) < 0.15) & (~across | (j < shared_columns))
    seen.flat[rng.choice(np.flatnonzero(across), links, replace=False)] = True
    blocks = separate_blocks(mcdl.PartialMatrix.from_dense(np.where(seen, 1.0, np.nan)))
    assert (blocks is not None) == separate
    if separate:
        found = blocks[0][:-1, None] != blocks[1][:-1]
        assert (found.numpy() == across)[:, shared_columns:].all()


def test_a_band_is_one_block():
    i, j = np.indices((300, 300))
    assert separate_blocks(mcdl.PartialMatrix.from_dense(np.where(abs(i - j) < 8, 1.0, np.nan))) is None
