"""Kinds of matrix on which a model can quietly lose to an average. benchmarks/kinds.py runs every recipe on them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import mcdl
from mcdl.data import Kinds, Synthetic
from mcdl.data.kinds import KINDS
from mcdl.models import PCA, BayesianFactors, SoftImpute
from mcdl.nn.scaling import Scaler, choose_scaling
from mcdl.testing import against_averages, predictions, rmse

STRUCTURED = "ratings", "skewed", "outliers", "column-units", "row-scales", "new-columns"


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_model_never_loses_and_wins_where_there_is_structure(kind):
    ratio, loses = against_averages(BayesianFactors(budget=100), kind)
    assert not loses and (ratio < 0.98 or kind not in STRUCTURED)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["pca", "softimpute"])
def test_the_quick_recipes_never_lose(name, kind):
    assert not against_averages(name, kind)[1]


@pytest.mark.parametrize("kind", ["counts", "column-units", "blocks"])
def test_the_autoencoder_never_loses(kind):
    assert not against_averages("dae", kind)[1]


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (PCA(), "rare-ones"),
        (SoftImpute(scaling="global"), "column-units"),
        (PCA(across_blocks="model"), "blocks"),
    ],
)
def test_without_its_safeguard_a_model_does_lose(model, kind):
    assert against_averages(model, kind)[1]


@pytest.mark.parametrize("kind", KINDS)
def test_only_different_units_are_scaled_one_by_one(kind):
    expected = {"column-units": "columns", "row-scales": "rows"}.get(kind, "global")
    assert [choose_scaling(Kinds(kind, seed=seed).given) for seed in range(3)] == [expected] * 3


@pytest.mark.parametrize("rank", [2, 3, 10])
def test_random_factors_keep_one_scale(rank):
    assert choose_scaling(Synthetic(rank=rank, noise=0).given) == "global"


def test_one_narrow_column_among_many_is_noticed():
    cells = np.random.default_rng(0).normal(100, 20, (30, 300))
    cells[:, 0] = 7.4 + (cells[:, 0] - 100) / 400
    assert choose_scaling(mcdl.PartialMatrix.from_dense(cells)) == "columns"


def test_a_few_large_rows_do_not_make_columns_of_one_unit_look_different():
    rng = np.random.default_rng(0)
    traffic = rng.poisson(np.outer(rng.lognormal(3, 1.3, 60), np.tile([0.01, 0.2, 1, 1], 100)))
    assert choose_scaling(mcdl.PartialMatrix.from_dense(traffic).split(0.3)[0]) != "columns"
    assert choose_scaling(mcdl.PartialMatrix.from_dense(traffic.T).split(0.3)[0]) != "rows"


def test_short_rows_are_scaled_only_if_many_are_narrow():
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 300)
    curves = mcdl.PartialMatrix.from_dense(np.c_[t, t**3, np.sin(3 * t), np.cos(2 * t)]).split(0.25)[0]
    scales = mcdl.PartialMatrix.from_dense(rng.normal(5, 1, (300, 5)) * 10 ** rng.uniform(-2, 2, (300, 1)))
    assert (choose_scaling(curves), choose_scaling(scales)) == ("global", "rows")


def test_a_column_is_clipped_to_its_own_end_only_where_that_is_a_bound():
    scaler = Scaler(mcdl.PartialMatrix.from_dense([[10.0, -99], [10, 99], [11, 0], [12, 0]]), "columns")
    assert (scaler.low[0], scaler.high[0], scaler.low[1], scaler.high[1]) == (10, 99, -99, 99)


@pytest.mark.parametrize("name", ["pca", "dae"])
def test_new_rows_of_any_scale_are_folded_in_and_encoded_in_their_own_units(name):
    data = Kinds("row-scales")
    model, new = mcdl.fit(name, data.given, max_steps=40), data.given.take_rows(torch.arange(5))
    cells = model.fold_in(new).to_numpy()
    for factor in 1e-2, 1e-1:
        np.testing.assert_allclose(model.fold_in(replace(new, values=factor * new.values)), factor * cells, rtol=0.02)
    truth = np.nanmean(new.to_dense(), 1)
    np.testing.assert_allclose(cells.mean(1), truth, rtol=0.1)
    np.testing.assert_allclose(model.decode(model.encode(new)).mean(1), truth, rtol=0.1)


def test_intervals_across_blocks_are_honest():
    data = Kinds("blocks")
    test = data.test.to_frame()
    mean, std = mcdl.fit("vae", data.given, max_steps=20).predict(test["row"], test["col"], return_std=True)
    assert 0.85 < (np.abs(mean - test["value"]) < 1.645 * std).mean() < 0.95


def test_shrinkage_reaches_every_way_of_predicting_and_the_checkpoint(tmp_path):
    data = Kinds("rare-ones")
    model, bias = mcdl.fit("pca", data.given), mcdl.fit("bias", data.given)
    assert model.selection["shrinkage"]["weight"] < 0.3
    model.save(tmp_path / "model.ckpt")
    np.testing.assert_array_equal(
        predictions(mcdl.load(tmp_path / "model.ckpt"), data.test), predictions(model, data.test)
    )
    top = model.recommend([3], 5)
    np.testing.assert_allclose(top["prediction"], model.predict(3, top["col"]), atol=1e-6)
    assert top["prediction"].is_monotonic_decreasing
    errors = model.fold_in(data.given).to_numpy()[data.test.rows, data.test.cols] - data.test.values.numpy()
    assert np.sqrt(np.mean(errors**2)) < 1.02 * rmse(bias, data.test)


def test_shrinkage_leaves_a_good_model_as_it_is():
    data = Kinds("ratings")
    guarded, plain = (mcdl.fit(PCA(shrink_to_offsets=shrink), data.given) for shrink in (True, False))
    np.testing.assert_array_equal(predictions(guarded, data.test), predictions(plain, data.test))
