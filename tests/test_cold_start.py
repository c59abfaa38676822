"""New rows and columns, in data where what is popular is also liked."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import mcdl
from mcdl.models import BayesianFactors, DenoisingMGCNN
from mcdl.nn.cold_start import NEW_SHARE, SideRegression
from mcdl.nn.features import with_spare
from mcdl.nn.sparse import SparseMatrix
from mcdl.testing import predictions, rmse

MODELS = {
    "bayes": lambda **more: BayesianFactors(rank=3, width=8, landmarks=8, budget=40, **more),
    "dmgcnn": lambda **more: DenoisingMGCNN(rank=3, state=8, width=4, budget=40, **more),
}


def films():
    """Training entries with column features, and the entries of the fifth of the columns that are held out whole."""
    rng = np.random.default_rng(0)
    fame, genres = rng.normal(size=600), rng.normal(size=(600, 3))
    cells = 0.4 * fame + genres @ [0.3, -0.3, 0] + rng.normal(0, 0.4, (120, 1)) + rng.normal(0, 0.6, (120, 600))
    cells += 0.3 * rng.normal(size=(120, 3)) @ genres.T
    cells[rng.random(cells.shape) > 0.15 * np.exp(0.7 * fame)] = np.nan
    matrix = mcdl.PartialMatrix.from_dense(cells, col_features=genres)
    return matrix.select(matrix.cols % 5 > 0), matrix.select(matrix.cols % 5 == 0)


def test_the_regression_is_a_weighted_ridge_regression():
    torch.manual_seed(0)
    train = films()[0]
    mask, side = (
        with_spare(SparseMatrix(train.rows, train.cols, train.values.float(), train.shape)).mask.T,
        torch.randn(601, 6),
    )
    u = side[:, :2] + torch.randn(601, 2)
    found = SideRegression(u, torch.randn(121, 2), mask, side)
    weight = NEW_SHARE * mask.counts() + (mask.counts() == 1)
    fits = [Ridge(penalty).fit(side, u, weight / weight.sum()).predict(side[:-1]) for penalty in np.logspace(-3, 0, 7)]
    assert min(abs(fit - found.fitted[:-1].numpy()).max() for fit in fits) < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_new_columns_match_the_offsets_and_gain_from_features(name):
    train, test = films()
    offsets = rmse(mcdl.fit("bias", train), test)
    blind, informed = (mcdl.fit(MODELS[name](), matrix, validation=0) for matrix in (train.without_graphs(), train))
    assert rmse(blind, test) < 1.01 * offsets
    assert rmse(informed, test) < 0.85 * offsets
    unseen = replace(test, col_labels=test.col_labels + 1000)
    np.testing.assert_allclose(predictions(blind, unseen), predictions(blind, test), atol=1e-4)
    assert rmse(informed, unseen) < 1.01 * offsets

    folded = informed.fold_in(train.select(train.rows > 0)).to_numpy()
    assert np.sqrt(np.mean((folded[test.rows, test.cols] - test.values.numpy()) ** 2)) < 0.88 * offsets
    np.testing.assert_allclose(folded[0], informed.predict("nobody", train.col_labels), atol=1e-4)


@pytest.mark.parametrize("features", [False, True])
def test_intervals_for_new_columns_cover(features):
    train, test = films()
    model = mcdl.fit(MODELS["bayes"](), train if features else train.without_graphs())
    mean, std = model.predict(test.rows, test.cols, return_std=True)
    assert 0.86 < np.mean(abs(mean - test.values.numpy()) < 1.645 * std) < 0.94


def test_a_rare_column_is_predicted_below_a_typical_one():
    train, test = films()
    rare, typical = (mcdl.fit(MODELS["bayes"](cold_start=kind), train) for kind in ("rare", "typical"))
    assert predictions(rare, test).mean() < predictions(typical, test).mean() - 0.5
