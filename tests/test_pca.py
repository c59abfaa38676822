import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn import datasets, decomposition
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression

import mcdl
from mcdl.models import PCA, PCARegression
from mcdl.testing import CompleterContract

DIGITS = datasets.load_digits().data


def fitted(model, cells):
    return mcdl.fit(model, mcdl.PartialMatrix.from_dense(cells), accelerator="cpu")


class TestPCA(CompleterContract):
    def model(self):
        return PCA(4, budget=10)


class TestPCARegression(CompleterContract):
    def model(self):
        return PCARegression(4, rounds=5)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("train", [DIGITS[:500], DIGITS[:30]], ids=["tall", "wide"])
def test_agrees_with_scikit_learn(train, whiten):
    ours, theirs = fitted(PCA(12, whiten), train), decomposition.PCA(12, whiten=whiten, svd_solver="full").fit(train)
    np.testing.assert_allclose(ours.components, theirs.components_, atol=1e-5)
    np.testing.assert_allclose(ours.explained_variance, theirs.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(ours.explained_variance_ratio, theirs.explained_variance_ratio_, rtol=1e-5)
    codes = theirs.transform(DIGITS[-50:])
    np.testing.assert_allclose(ours.encode(DIGITS[-50:]), codes, atol=1e-4)
    np.testing.assert_allclose(ours.decode(codes), theirs.inverse_transform(codes), atol=1e-4)
    np.testing.assert_allclose(
        ours.predict(0, range(64)), theirs.inverse_transform(theirs.transform(train))[0], atol=1e-3
    )


@pytest.mark.parametrize(
    "cells", [DIGITS, DIGITS[:20], datasets.load_breast_cancer().data], ids=["blank", "wide", "raw"]
)
def test_whitening_gives_identity_covariance_and_is_undone(cells):
    model, rank = fitted(PCA(100, whiten=True), cells), np.linalg.matrix_rank(cells - cells.mean(0))
    codes = model.encode(cells)
    np.testing.assert_allclose(np.cov(codes.T), np.diag(np.arange(codes.shape[1]) < rank), atol=1e-4)
    np.testing.assert_allclose(model.decode(codes), cells, atol=1e-3)


def test_standardized_columns_give_the_correlation_matrix_spectrum():
    cells = datasets.load_wine().data
    spectrum = np.linalg.eigvalsh(np.corrcoef(cells.T))[::-1]
    np.testing.assert_allclose(
        fitted(PCA(3, standardize=True), cells).explained_variance_ratio, spectrum[:3] / 13, 1e-5
    )


@pytest.mark.parametrize("noise", [0, 0.1])
def test_em_finds_the_subspace_and_the_missing_cells(noise):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(400, 3)) * [3, 2, 1] @ rng.normal(size=(3, 30)) + rng.normal(5, 3, 30)
    cells = np.where(rng.random(clean.shape) < 0.4, np.nan, clean + noise * rng.normal(size=clean.shape))
    model, exact = fitted(PCA(3), cells[:300]), decomposition.PCA(3).fit(clean[:300])
    assert np.degrees(subspace_angles(model.components.T, exact.components_.T)).max() < 1
    np.testing.assert_allclose(model.explained_variance, exact.explained_variance_, rtol=0.02)
    new = model.fold_in(mcdl.PartialMatrix.from_dense(cells[300:])).to_numpy()
    assert np.sqrt(np.mean((new - clean[300:]) ** 2)) < 0.01 + 0.6 * noise
    np.testing.assert_allclose(model.decode(model.encode(cells[300:])), new, atol=0.01 + noise)


def test_the_linear_decoder_is_least_squares():
    model = fitted(PCARegression(8, "linear", clip=False), DIGITS[:300])
    expected = LinearRegression().fit(model.encode(DIGITS[:300]), DIGITS[:300]).predict(model.encode(DIGITS[-50:]))
    np.testing.assert_allclose(model.decode(model.encode(DIGITS[-50:])), expected, atol=1e-3)


def test_the_kernel_decoder_is_kernel_ridge_and_beats_the_linear_one():
    train, test = DIGITS[:400], DIGITS[400:600]
    model, linear = fitted(PCARegression(8, clip=False), train), decomposition.PCA(8).fit(train)
    found, straight = model.decode(model.encode(test)), linear.inverse_transform(linear.transform(test))
    rest = train - linear.inverse_transform(linear.transform(train))
    gamma = 0.5 / (model.width**2 * linear.explained_variance_.sum())
    ridges = (KernelRidge(alpha, kernel="rbf", gamma=gamma) for alpha in np.logspace(-3, 3, 25))
    bends = (ridge.fit(linear.transform(train), rest).predict(linear.transform(test)) for ridge in ridges)
    assert min(np.abs(straight + bend - found).max() for bend in bends) < 0.02
    assert np.mean((found - test) ** 2) < 0.85 * np.mean((straight - test) ** 2)


@pytest.mark.parametrize("decoder", ["advi", "nuts"])
def test_bayesian_decoders_match_the_closed_form_posterior(decoder):
    pytest.importorskip("pyro")
    from mcdl.models.pca_regression.bayesian_regression import PRECISION, RATE, SHAPE

    cells = datasets.load_iris().data[::4]
    model = fitted(PCARegression(2, decoder, draws=400, whiten=True), cells)
    x, y = np.c_[model.encode(cells), np.ones(len(cells))], (cells - cells.mean()) / cells.std()
    covariance = np.linalg.inv(x.T @ x + PRECISION * np.eye(3))
    mean = covariance @ x.T @ y
    noise = (RATE + ((y - x @ mean) * y).sum(0) / 2) / (SHAPE + len(cells) / 2 - 1)
    std = np.sqrt(np.outer(covariance.diagonal(), noise))
    assert (np.abs(model.weights.numpy() - mean) < 0.3 * std).all()
    np.testing.assert_allclose(model.weight_std, std, rtol=0.2)
    np.testing.assert_allclose(model.noise_variance, noise, rtol=0.07)
    assert 0.99 < model.r_hat < 1.05 if decoder == "nuts" else model.r_hat.isnan()


def test_the_energy_is_the_models_log_density():
    pytest.importorskip("pyro")
    from torch.distributions import InverseGamma, Normal

    from mcdl.models.pca_regression.bayesian_regression import PRECISION, RATE, SHAPE, Regression

    torch.manual_seed(0)
    x, y = torch.randn(20, 3).double(), torch.randn(20, 2).double()
    regression, totals = Regression(x.T @ x, x.T @ y, y.square().sum(0), 20), []
    for point in torch.randn(3, 4, 2).double():
        offsets, noise = regression.unpack(point)
        w = regression.centre + offsets
        terms = Normal(x @ w, noise.sqrt()).log_prob(y), Normal(0, (noise / PRECISION).sqrt()).log_prob(w)
        density = sum(term.sum() for term in (*terms, InverseGamma(SHAPE, RATE).log_prob(noise), noise.log()))
        totals.append(float(density + regression.energy(point)))
    assert np.ptp(totals) < 1e-5


def test_a_bayesian_decoder_handles_gaps_and_is_saved(tmp_path):
    pytest.importorskip("pyro")
    cells = np.where(np.random.default_rng(0).random((60, 64)) < 0.2, np.nan, DIGITS[:60])
    model, linear = (fitted(PCARegression(3, decoder, rounds=5), cells) for decoder in ("advi", "linear"))
    model.save(tmp_path / "m.ckpt")
    np.testing.assert_allclose(
        mcdl.load(tmp_path / "m.ckpt").predict(0, range(64)), linear.predict(0, range(64)), atol=0.5
    )


@pytest.mark.parametrize("settings", [{"components": 0}, {"decoder": "forest"}, {"width": 0}, {"draws": 1}])
def test_bad_settings_are_named(settings):
    with pytest.raises(mcdl.InputError, match=next(iter(settings))):
        PCARegression(**settings)
