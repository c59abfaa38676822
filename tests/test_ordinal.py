"""The ordinal link of `bayes`: its steps against SciPy, and its fits on values that a Gaussian does not suit."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import mcdl
from mcdl.models import BayesianFactors
from mcdl.models.base import Stats
from mcdl.models.bayes.ordinal import Ordinal, stray_chance, within
from mcdl.testing import CompleterContract, predictions, rmse

CUTS = torch.tensor([-1.0, 0.2, 0.3, 2.0])
ENDS = np.r_[-np.inf, CUTS.double(), np.inf]
KINDS = {
    "4% ones": lambda z, rng: z > np.quantile(z, 0.96),
    "balanced": lambda z, rng: z > 0,
    "nearly all fives": lambda z, rng: 1 + np.digitize(z, np.quantile(z, [0.01, 0.02, 0.04, 0.08])),
    "counts": lambda z, rng: rng.poisson(np.exp(0.8 * z - 1.5)),
    "floor": lambda z, rng: np.maximum(z, 0.6),
    "skewed": lambda z, rng: np.exp(0.6 * z),
}


class TestOrdinalBayes(CompleterContract):
    def model(self):
        return BayesianFactors(rank=3, width=8, landmarks=8, budget=30, draws=4, link="ordinal")


def split(change):
    rng = np.random.default_rng(0)
    z = 0.7 * rng.normal(size=(150, 2)) @ rng.normal(size=(2, 120)) + rng.normal(0, 0.4, (150, 120))
    z += rng.normal(0, 0.3, (150, 1)) + rng.normal(0, 0.3, 120)
    return mcdl.PartialMatrix.from_dense(change(z, rng).astype(float)).split(0.4)


def fit(train):
    return mcdl.fit(BayesianFactors(rank=4, width=4, landmarks=4, budget=80), train)


def one_row(values):
    return Ordinal().fit(mcdl.PartialMatrix.from_dense(values[None].astype(float)))


@pytest.mark.parametrize("mean", [-7.0, 0.25, 8.0])
@pytest.mark.parametrize("level", range(5))
def test_latent_draws_have_the_quantiles_of_a_truncated_normal(level, mean):
    uniform = torch.linspace(0.01, 0.99, 99)
    found = within(torch.full((99,), level), torch.full((99,), mean), torch.full((99,), 0.9), CUTS, uniform)
    exact = stats.truncnorm(*(ENDS[level : level + 2] - mean) / 0.9, mean, 0.9).ppf(uniform.double())
    np.testing.assert_allclose(found.sort().values, exact, atol=1e-3)


def test_the_chance_of_a_stray_follows_bayes_rule():
    strays = torch.tensor([0.01, 0.0, 0.02, 0.1, 0.03])
    regular = 0.84 * np.diff(stats.norm(0.5, 0.7).cdf(ENDS))
    found = stray_chance(torch.arange(5), torch.full((5,), 0.5), torch.full((5,), 0.7), CUTS, strays)
    np.testing.assert_allclose(found, strays.numpy() / (strays.numpy() + regular), atol=1e-5)


def test_the_moments_are_those_of_the_levels_probabilities():
    values = np.array([0, 1, 2, 5, 40])
    link = one_row(values.repeat(20))
    link.mean_cuts, link.mean_strays = CUTS, torch.full((5,), 0.02)
    exact = stats.rv_discrete(values=(values, 0.9 * np.diff(stats.norm(0.5, 0.7).cdf(ENDS)) + 0.02))
    mean, std = link.moments(torch.tensor([0.5]), torch.tensor([0.7]))
    assert float(mean) * values.std() + values.mean() == pytest.approx(exact.mean(), 1e-4)
    assert float(std) * values.std() == pytest.approx(exact.std(), 1e-4)


def test_sweeps_find_the_true_cuts_and_strays():
    torch.manual_seed(0)
    mean, std = (torch.rand(40_000) - 0.5) * (12 * 0.91) ** 0.5, torch.full((40_000,), 0.3)  # z has variance 1
    levels = torch.bucketize(mean + std * torch.randn(40_000), CUTS / 2).where(torch.rand(40_000) > 0.1, 0)
    link = one_row(levels.numpy())
    for step in range(40):
        link.sweep(mean, std, 3 / (step + 3))
    np.testing.assert_allclose(link.mean_cuts, CUTS / 2, atol=0.03)
    np.testing.assert_allclose(link.mean_strays, [0.1, 0, 0, 0, 0], atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_it_beats_the_offsets_without_bias_and_with_an_honest_std(kind):
    train, test = split(KINDS[kind])
    model, frame = fit(train), test.to_frame()
    mean, std = model.predict(frame["row"], frame["col"], return_std=True)
    assert model.settings["link"] == "ordinal"
    assert rmse(model, test) < 0.9 * rmse(mcdl.fit("bias", train), test)
    assert abs(np.mean(mean - frame["value"])) < 0.03 * frame["value"].std()
    assert np.sqrt(np.mean(std**2)) == pytest.approx(rmse(model, test), rel=0.2)


def test_outliers_do_not_bend_the_link():
    train, _ = split(lambda z, rng: z + 30 * (rng.random(z.shape) < 0.005))
    model = mcdl.fit(BayesianFactors(rank=4, width=4, landmarks=4, budget=80, link="ordinal"), train)
    assert rmse(model, split(lambda z, rng: z)[1]) < 0.6  # the noise is 0.4, and the outliers add 0.15 to the mean


def test_stars_and_columns_in_different_units_keep_the_identity():
    stars = split(lambda z, rng: np.clip(np.round(z + 3.5), 1, 5))[0]
    units = split(lambda z, rng: (z + 20) * 10.0 ** (np.arange(120) % 6))[0]
    for matrix in stars, units:
        assert BayesianFactors().defaults_for(Stats(matrix, matrix))["link"] == "identity"


def test_new_rows_and_recommendations_are_expected_values():
    train, test = split(KINDS["floor"])
    model, new = fit(train.select(train.rows >= 30)), train.select(train.rows < 30)
    test, cells = test.select(test.rows < 30), model.fold_in(new).to_numpy()
    folded = cells[test.rows, test.cols]
    assert np.sqrt(np.mean((folded - test.values.numpy()) ** 2)) < 1.1 * rmse(fit(train), test)
    assert folded.mean() == pytest.approx(float(test.values.mean()), abs=0.02)
    np.testing.assert_allclose(model.fold_in(new.select(new.rows == 3)).loc[3], cells[3], atol=0.01)

    unseen = np.setdiff1d(np.arange(120), train.cols[train.rows == 40])
    best = np.sort(model.predict(40, unseen))[::-1][:5]
    np.testing.assert_allclose(model.recommend([40], k=5)["prediction"], best, atol=1e-5)


def test_a_blend_keeps_its_members_link():
    train, test = split(KINDS["4% ones"])
    train = replace(train, values=10 + 5 * train.values)
    blend = mcdl.fit(mcdl.Blend([BayesianFactors(rank=4, width=4, landmarks=4, budget=20)]), train)
    assert blend.members[0].link == "ordinal"
    assert predictions(blend, test).mean() == pytest.approx(10.2, abs=0.04)


@pytest.mark.parametrize(("floor", "link"), [(-np.inf, "identity"), (-2, "ordinal")])
def test_skew_counts_only_where_the_other_tail_is_short(floor, link):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(60, 50)) + 7 * (rng.random((60, 50)) < 0.03) - 8 * (rng.random((60, 50)) < 0.002)
    assert mcdl.fit("bayes", mcdl.PartialMatrix.from_dense(cells.clip(min=floor)), max_steps=1).link == link
