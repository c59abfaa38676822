"""The multi-graph networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import mcdl
from mcdl import recipes
from mcdl.data.synthetic import Synthetic
from mcdl.errors import InputError
from mcdl.matrix.sides import Graph
from mcdl.models import MGCNN, RMGCNN, SeparableRMGCNN
from mcdl.models.base.settings import instantiate
from mcdl.models.geometric.initialization import cross_fitted, joined
from mcdl.nn.sparse import SparseMatrix
from mcdl.testing import CompleterContract, against_averages, predictions, ratings, rmse

SMALL = {"rank": 3, "steps": 2, "order": 3, "features": 8, "folds": 3, "budget": 20}
RECIPES = [name for name in recipes.names() if name.split("-")[0] in ("mgcnn", "rmgcnn", "srmgcnn")]


class TestSeparable(CompleterContract):
    def model(self):
        return SeparableRMGCNN(**SMALL)


class TestSeparableCayley(CompleterContract):
    def model(self):
        return SeparableRMGCNN(filter="cayley", **SMALL)


class TestSeparableAsPublished(CompleterContract):
    def model(self):
        return SeparableRMGCNN(start="half", smoothness=1e-6, **SMALL | {"budget": 150, "features": 16})


class TestSeparableAsInTheNotebooks(CompleterContract):
    def model(self):
        return SeparableRMGCNN(start="paper", cell="sigmoid", smoothness=1e-9, **SMALL | {"budget": 150})


class TestFull(CompleterContract):
    def model(self):
        return RMGCNN(**SMALL)


class TestOnePass(CompleterContract):
    def model(self):
        return MGCNN(**SMALL | {"steps": 1})


def awkward_graphs(matrix):
    """A weighted graph with a self-loop and isolated nodes on the rows, and a graph with no edges on the columns."""
    rows = Graph.undirected(torch.tensor([0, 0, 1, 5]), torch.tensor([0, 1, 2, 5]), torch.tensor([1, 0.5, 30, 2]))
    return replace(matrix, row_graph=rows, col_graph=Graph(torch.zeros(2, 0, dtype=torch.long), torch.zeros(0)))


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_every_parameter_on_awkward_graphs(name):
    train, test = ratings()
    model = mcdl.fit(name, awkward_graphs(train), validation=0, max_steps=2, accelerator="cpu")
    assert np.isfinite(predictions(model, test)).all()
    model.zero_grad()
    model.train().loss(model.entries).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("name", [name for name in RECIPES if not name.endswith("paper")])
def test_plain_recipes_halve_the_error_of_bias_on_communities_at_any_scale(name):
    train, test = (replace(part, values=1e6 + 1e-3 * part.values) for part in Synthetic(100, 120, 3).splits())
    model = mcdl.fit(name, train, validation=0, max_steps=20)
    assert rmse(model, test) < 0.5 * rmse(mcdl.fit("bias", train), test)


@pytest.mark.parametrize("cls", [SeparableRMGCNN, RMGCNN])
def test_diffusion_on_the_graphs_beats_both_ablations(cls):
    train, test = Synthetic(60, 60, rank=3, density=0.12, communities=4, spread=0.05).splits()
    settings = SMALL | {"budget": 100, "folds": 10, "lr": 0.02, "schedule": "cosine"}
    whole, no_graphs, no_steps = (
        rmse(mcdl.fit(cls(**settings | change), matrix, validation=0), test)
        for change, matrix in (({}, train), ({}, train.without_graphs()), ({"steps": 0}, train))
    )
    assert whole < 0.8 * min(no_graphs, no_steps)


@pytest.mark.parametrize("model", [SeparableRMGCNN(**SMALL), RMGCNN(**SMALL), RMGCNN(start="half", **SMALL)])
def test_the_last_diffusion_step_is_the_prediction(model):
    train, test = ratings()
    matrices = mcdl.fit(model, train, validation=0, max_steps=5).diffusion()
    assert matrices.shape == (3, 60, 48) and np.abs(np.diff(matrices, axis=0)).max((1, 2)).min() > 1e-4
    np.testing.assert_allclose(matrices[-1, test.rows, test.cols], predictions(model, test), atol=1e-5)
    np.testing.assert_allclose(model.diffusion(["user7", "user2"], [5]), matrices[:, [7, 2], 5:6], atol=1e-5)
    with pytest.raises(InputError, match="label"):
        model.diffusion(["nobody"])


def test_the_papers_loss_is_that_of_the_whole_rescaled_matrix(monkeypatch):
    monkeypatch.setattr("mcdl.models.geometric.schemes.CELLS_PER_BLOCK", 500)
    model = SeparableRMGCNN(start="paper", cell="sigmoid", smoothness=1e-4, **SMALL)
    model.attach(ratings()[0], 0)
    (w, h), entries = model._trajectory(-1)[-1], model.entries
    x, (low, high) = w @ h.T, entries.values.aminmax()
    rescaled = low + (high - low) * (x - x.min()) / (x.max() - x.min())
    rows, cols = (side.laplacian.to_dense() for side in (model.row_side, model.col_side))
    expected = (rescaled[entries.rows, entries.cols] - entries.values).square().mean()
    expected = expected + 1e-4 * ((x.T @ rows @ x).trace() + (x @ cols @ x.T).trace())
    found, trained = model.loss(entries), [p for p in model.parameters() if p.requires_grad]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, trained) for y in (found, expected)), atol=1e-4, rtol=1e-3)


def test_new_rows_with_features_do_not_lose_to_the_offsets():
    assert not against_averages("srmgcnn", "new-rows")[1]


def test_recomputing_and_chunking_change_no_gradient(monkeypatch):
    model = mcdl.fit(RMGCNN(filter="cayley", **SMALL), ratings()[0], validation=0, max_steps=3, accelerator="cpu")

    def gradients():
        torch.manual_seed(0)
        return torch.autograd.grad(model.loss(model.entries), list(model.parameters()))

    expected = gradients()
    model.recompute = True
    monkeypatch.setattr("mcdl.models.rmgcnn.CELLS_PER_CHUNK", 100)
    monkeypatch.setattr("mcdl.nn.multigraph.CELLS_PER_BLOCK", 100)
    torch.testing.assert_close(gradients(), expected, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("name", ["mgcnn", "rmgcnn", "rmgcnn-cayley"])
def test_a_dense_network_refuses_a_large_matrix_before_it_builds(name, monkeypatch):
    monkeypatch.setattr(RMGCNN, "build", lambda *_: pytest.fail("built"))
    labels = np.arange(50_000)
    with pytest.raises(InputError, match=r"GiB for a 50,000 × 50,000 matrix.*srmgcnn"):
        mcdl.fit(name, mcdl.PartialMatrix.from_entries(labels, labels, labels % 5))


@pytest.mark.parametrize("name", [name for name in RECIPES if not name.startswith("s")])
def test_every_dense_recipe_admits_movielens_100k(name):
    model = instantiate(recipes.read(name)["model"])
    assert model.memory((943, 1682)) < model.max_gib * 2**30


def test_a_start_predicts_its_fold_no_better_than_unseen_entries():
    torch.manual_seed(0)
    train, test = Synthetic(150, 150, rank=3, density=0.2, noise=0.5, communities=0).splits()
    entries, unseen = (SparseMatrix(part.rows, part.cols, part.values.float(), part.shape) for part in (train, test))
    fold = torch.randperm(len(entries)) % 4
    row, col = cross_fitted(entries, 10, fold, 4)
    errors, reference = ((part.sample(*joined(row[0], col[0])) - part.values).square() for part in (entries, unseen))
    assert errors[fold != 0].mean() < 0.6 * reference.mean()
    assert errors[fold == 0].mean() > 0.9 * reference.mean()


@pytest.mark.parametrize("settings", [{"filter": "fourier"}, {"order": 0}, {"steps": -1}, {"start": "x"}, {"folds": 1}])
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        SeparableRMGCNN(**settings)


def test_chunks_of_nodes_change_no_prediction(monkeypatch):
    (train, test), found = ratings(), []
    for size in 10**6, 7:
        monkeypatch.setattr("mcdl.models.srmgcnn.NODES_PER_CHUNK", size)
        found.append(predictions(mcdl.fit("srmgcnn", train, max_steps=20, validation=0, accelerator="cpu"), test))
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize("cls", [SeparableRMGCNN, RMGCNN])
def test_assigned_settings_give_the_same_fit_as_arguments(cls):
    (train, test), changes, assigned = ratings(), {"start": "half", "steps": 1, "rank": 2}, cls(**SMALL)
    for name, value in changes.items():
        setattr(assigned, name, value)
    found, expected = (
        mcdl.fit(model, train, validation=0, max_steps=3) for model in (assigned, cls(**SMALL | changes))
    )
    np.testing.assert_allclose(predictions(found, test), predictions(expected, test), atol=1e-4)
