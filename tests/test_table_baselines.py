"""The other models for tables, the ways to hide cells, and the benchmark tables."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

import mcdl
from mcdl.data import UCI
from mcdl.data.hiding import hide
from mcdl.models import GAIN, PCA, VAE, Autoencoder
from mcdl.testing import CompleterContract, ratings


class TestGAIN(CompleterContract):
    def model(self):
        return GAIN(budget=150, lr=0.01)


def test_each_of_gains_losses_trains_its_own_network():
    model = GAIN(hint_rate=0, alpha=0)
    model.attach(ratings()[0], 0)
    x, mask = model._scaled(model.entries)
    torch.manual_seed(0)
    model.loss(model.entries).backward()
    torch.manual_seed(0)
    filled = x.where(mask > 0, model._generate(x, mask, 0.01 * torch.rand_like(x)))
    real = model.discriminator(torch.cat([filled, torch.full_like(x, 0.5)], 1)).sigmoid()
    losses = -(mask * real.log() + (1 - mask) * (1 - real).log()).mean(), -((1 - mask) * real.log()).mean()
    for loss, network in zip(losses, (model.discriminator, model.generator), strict=True):
        torch.testing.assert_close(
            network[0].weight.grad, torch.autograd.grad(loss, network[0].weight, retain_graph=True)[0]
        )


@pytest.fixture(scope="module")
def mixed():
    """A number, a count and a category of three levels, which all follow the level."""
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=400)
    cells = np.c_[level + rng.normal(0, 0.1, 400), rng.poisson(5.0**level), np.eye(3)[level]]
    return replace(mcdl.PartialMatrix.from_dense(cells), variables=("number", "count", 3)).split(0.15)


def test_the_column_likelihoods_are_scipys(mixed):
    model = Autoencoder()
    model.attach(mixed[0], 0)
    columns, outputs, entries = model.columns, torch.randn(400, 5), model.entries
    with torch.no_grad():
        found, mean, variance = columns.deviance(outputs, entries), columns.mean(outputs), columns.variance(outputs)
    number, count = (entries.rows[entries.cols == j] for j in (0, 1))
    expected = stats.norm.logpdf(entries.values[entries.cols == 0], mean[number, 0], variance[number, 0].sqrt())
    np.testing.assert_allclose(found[entries.cols == 0], -2 * expected - np.log(2 * np.pi), atol=1e-3)
    mu, var = columns.centre[1] + columns.scale[1] * mean[count, 1], columns.scale[1] ** 2 * variance[count, 1]
    expected = stats.nbinom.logpmf(mixed[0].values[entries.cols == 1], mu**2 / (var - mu), mu / var)
    np.testing.assert_allclose(found[entries.cols == 1], -2 * expected, rtol=1e-2)
    chosen = (entries.cols > 1) & (entries.values == 1)
    np.testing.assert_allclose(found[chosen], -2 * mean[entries.rows, entries.cols][chosen].log(), atol=1e-4)
    np.testing.assert_allclose(mean[:, 2:].sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("cls", [Autoencoder, VAE])
def test_autoencoders_fill_a_mixed_table(cls, mixed, tmp_path):
    train, test = mixed
    mcdl.fit(cls(budget=200, lr=0.03), train, validation=0).save(tmp_path / "model.ckpt")
    model, frame = mcdl.load(tmp_path / "model.ckpt"), test.to_frame()
    errors = (model.predict(frame["row"], frame["col"]) - frame["value"]).abs().groupby(frame["col"]).mean()
    assert (errors < 0.7 * np.nanmean(np.abs(test.to_dense() - np.nanmean(train.to_dense(), 0)), 0)).all()
    np.testing.assert_allclose(model.fold_in(train).iloc[:, 2:].sum(axis=1), 1, atol=1e-5)
    if cls is VAE:
        drawn = model.imputations(train, count=2)
        assert (drawn[..., 1:] % 1 == 0).all() and (drawn[..., 2:].sum(2) == 1).all()
        assert (model.predict(frame["row"], frame["col"], return_std=True)[1] > 0).all()


class SignFlips(nn.Module):
    def __init__(self, rate=0.1):
        super().__init__()
        self.rate = rate

    def forward(self, values):
        return values.where(torch.rand_like(values) > self.rate, -values)


@pytest.mark.parametrize("cls", [Autoencoder, VAE])
def test_a_users_own_noise_trains_saves_and_folds_in(cls, tmp_path):
    train, test = ratings()
    model, quiet = (mcdl.fit(cls(corruption=SignFlips(rate), budget=10), train, validation=0) for rate in (0.4, 0))
    model.save(tmp_path / "model.ckpt")
    loaded = mcdl.load(tmp_path / "model.ckpt")
    assert loaded.corruption.rate == 0.4 and not np.allclose(model.fold_in(test), quiet.fold_in(test))
    pd.testing.assert_frame_equal(loaded.fold_in(test), model.fold_in(test))


@pytest.mark.parametrize("missing", [0, 0.1])
def test_ica_separates_two_signals(missing, tmp_path):
    rng, time = np.random.default_rng(0), np.linspace(0, 8, 500)
    signals = np.c_[np.sin(5 * time), np.sign(np.sin(8 * time))]
    heard = signals @ rng.uniform(0.2, 1, (2, 8)) + rng.normal(0, 0.01, (500, 8))
    matrix = mcdl.PartialMatrix.from_dense(np.where(rng.random(heard.shape) < missing, np.nan, heard))
    mcdl.fit(PCA(2, rotation="ica", budget=10), matrix).save(tmp_path / "ica.ckpt")
    model = mcdl.load(tmp_path / "ica.ckpt")
    assert np.abs(np.corrcoef(model.encode(matrix).T, signals.T)[:2, 2:]).max(0).min() > 0.99
    np.testing.assert_allclose(model.decode(model.encode(heard)), heard, atol=0.06)


def test_what_decides_that_a_cell_is_hidden():
    cells = np.random.default_rng(0).normal(size=(3000, 7))
    mar, mnar = (np.isnan(hide(mcdl.PartialMatrix.from_dense(cells), p, 0.3)[0].to_dense()) for p in ("mar", "mnar"))
    whole = ~mar.any(0)
    assert (mar.mean(), mnar.mean()) == pytest.approx((0.3, 0.3), abs=0.002) and whole.sum() == 2
    links = np.abs(np.corrcoef(cells.T, mar[:, ~whole].T)[:7, 7:])
    assert links[~whole].max() < 0.07 and links[whole].max(0).min() > 0.2
    assert np.abs(np.corrcoef(cells.T, mnar.T)[:7, 7:].diagonal()).min() > 0.3


@pytest.mark.real_data
@pytest.mark.skipif(not os.environ.get("MCDL_DATA"), reason="needs the benchmark files in MCDL_DATA")
def test_the_benchmark_tables():
    concrete, german = mcdl.bench.dataset("concrete"), UCI("german", "mnar")
    of_means = np.nanmean(np.abs(concrete.test.to_dense() - np.nanmean(concrete.given.to_dense(), 0)))
    assert of_means == pytest.approx(mcdl.bench.published("concrete")["value"].max(), abs=0.006)
    assert german.given.shape == (1000, 62) and len(german.given) + len(german.test) == 62_000
    assert german.hidden.mean() == pytest.approx(0.2, abs=0.002)
