from functools import reduce

import numpy as np
import pandas as pd
import pytest
import torch

import mcdl
from mcdl.models import GaussianProcess
from mcdl.models.gp.axes import Learned, Path, Ring
from mcdl.models.gp.field import Field
from mcdl.testing import CompleterContract, against_averages, predictions, rmse


class TestWithoutOrder(CompleterContract):
    def model(self):
        return GaussianProcess(budget=8)


class TestWithOrder(CompleterContract):
    def model(self):
        return GaussianProcess(period=8, square_root=True, budget=8)


def basis(axis):
    return axis.transform(torch.eye(axis.size), -1, False)


@pytest.mark.parametrize("ring", [False, True])
def test_the_fixed_bases_diagonalise_their_graphs_laplacians(ring):
    adjacency = torch.eye(9).roll(1, 0) if ring else torch.ones(8).diag(1)
    laplacian = (adjacency + adjacency.T).sum(0).diag() - adjacency - adjacency.T
    q = basis(Ring(9) if ring else Path(9))
    torch.testing.assert_close(q @ (q.T @ laplacian @ q).diag().diag() @ q.T, laplacian, atol=1e-5, rtol=0)


@pytest.mark.parametrize("rank", [2, 6])
def test_a_learned_basis_is_orthonormal_and_starts_with_the_principal_directions(rank):
    torch.manual_seed(0)
    samples, axis = torch.randn(6, 6) @ (torch.randn(6, 200) * 0.4 ** torch.arange(6.0)[:, None]), Learned(6, rank)
    for _ in range(5):
        axis.fit(samples)
    q, wanted = basis(axis), torch.linalg.svd(samples).U
    torch.testing.assert_close(q.T @ q, torch.eye(6), atol=1e-5, rtol=0)
    torch.testing.assert_close((q * wanted).sum(0).abs()[:2], torch.ones(2), atol=1e-3, rtol=0)


def test_completion_is_the_conditional_mean_of_the_dense_covariance():
    torch.manual_seed(0)
    field = Field([Learned(4, 2), Path(3), Ring(5)])
    field.axes[0].fit(torch.randn(4, 9))
    field.spectrum.uniform_(0.2, 5)
    q = reduce(torch.kron, [basis(axis).contiguous() for axis in field.axes])
    covariance, x, seen = q * field.spectrum.flatten() @ q.T, torch.randn(60), torch.rand(60) < 0.6
    wanted = covariance[:, seen] @ torch.linalg.solve(covariance[seen][:, seen], x[seen])
    found = field.complete(x.view(1, 4, 3, 5), 1 - seen.view(4, 3, 5).float())
    torch.testing.assert_close(found.flatten(), wanted, atol=0.02, rtol=0)


def sensors(hours, period=None, rows=12):
    """Shared and own drifts, a profile that repeats, and noise. The labels are times, stored out of order."""
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(np.exp(-np.abs(hours[:, None] - hours) / 10) + 1e-9 * np.eye(len(hours)))
    drifts = rng.normal(size=(rows + 2, len(hours))) @ root.T
    cells = rng.normal(size=(rows, 2)) @ drifts[:2] + 0.4 * drifts[2:] + 0.1 * rng.normal(size=drifts[2:].shape)
    if period:
        cells += 2 * np.sin(2 * np.pi * hours / period + rng.random((rows, 1))) ** 3
    frame = pd.DataFrame(cells, columns=pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, unit="h"))
    return frame.sample(frac=1, axis=1, random_state=0)


HOURS = np.arange(600.0)
KINDS = {
    "hourly": (HOURS, 24, 24),
    "daytime only": (HOURS[HOURS % 24 < 12], 24, 24),
    "no period": (HOURS, None, 1),
    "irregular": (np.random.default_rng(0).exponential(size=300).cumsum(), None, 1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_beats_interpolation_and_knows_its_error(kind):
    hours, period, found_period = KINDS[kind]
    train, test = mcdl.PartialMatrix.from_dense(frame := sensors(hours, period)).split(0.3)
    model = mcdl.fit(GaussianProcess(budget=12), train)
    assert (model.ordered, model.period) == (True, found_period)
    lines = pd.DataFrame(train.to_dense().T, frame.columns).sort_index().interpolate("time", limit_direction="both")
    interpolated = lines.loc[frame.columns].to_numpy()[test.cols, test.rows]
    assert rmse(model, test) < 0.7 * np.sqrt(np.mean((interpolated - test.values.numpy()) ** 2))
    std = model.estimate_std(test.rows, test.cols).numpy()
    assert 0.8 < np.mean(np.abs(predictions(model, test) - test.values.numpy()) < 1.645 * std) < 0.99


def test_counts_get_a_square_root_and_new_rows_are_folded_in():
    cells = np.random.default_rng(0).poisson(30 * np.exp(0.5 * sensors(HOURS[:240], 24, rows=21).sort_index(axis=1)))
    model = mcdl.fit(GaussianProcess(budget=8), mcdl.PartialMatrix.from_dense(cells[1:]))
    assert model.square_root
    given, hidden = mcdl.PartialMatrix.from_dense(cells[:1]).split(0.5)
    errors = model.fold_in(given).to_numpy()[0, hidden.cols] - hidden.values.numpy()
    assert np.sqrt(np.mean(errors**2)) < 0.5 * cells[0].std()


@pytest.mark.parametrize("kind", ["noise", "column-units", "row-scales", "blocks"])
def test_it_does_not_lose_to_an_average(kind):
    assert not against_averages("gp", kind)[1]


def test_a_matrix_that_is_too_large_is_refused_before_anything_dense_is_made():
    matrix = mcdl.PartialMatrix.from_entries(np.arange(50_000), np.arange(50_000), np.arange(50_000) % 5)
    with pytest.raises(mcdl.InputError, match=r"512\.2 GiB for a 50,000 × 50,000 matrix"):
        mcdl.fit("gp", matrix)
