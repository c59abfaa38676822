"""Replacing a part of a model, starting from a recipe, and what a fitted model gives beside predictions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import APPNP, GATConv, GCNConv

import mcdl
from mcdl import InputError, recipes
from mcdl.cli import main
from mcdl.errors import UnsupportedError
from mcdl.models import NNMF, RMGCNN, BayesianFactors, DenoisingMGCNN, SeparableRMGCNN, SVDpp
from mcdl.nn import SparseMatrix, make_filter, regress_rows
from mcdl.nn.filters import make_basis
from mcdl.testing import CompleterContract, predictions, ratings, rmse

SMALL = {"rank": 3, "steps": 2, "order": 3, "features": 8, "folds": 3, "budget": 20}
CONVOLUTIONS = "ARMAConv AGNNConv ChebConv EdgeConv GATv2Conv GCNConv GINConv GraphConv LGConv SAGEConv SGConv TAGConv"


class TestReplacedParts(CompleterContract):
    def model(self):
        return SeparableRMGCNN(filter=GATConv, cell=nn.GRUCell, **SMALL)


class Subclass(SeparableRMGCNN):
    pass


@pytest.mark.parametrize("name", [*CONVOLUTIONS.split(), "TransformerConv"])
def test_a_convolution_treats_an_isolated_node_as_a_new_one(name):
    layer, x, edges = make_filter(name, 3, 4, 3), torch.randn(5, 3), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    found = layer(x, edges, torch.rand(4))
    torch.testing.assert_close(found[3:], layer.isolated(x[3:]))
    assert not torch.allclose(found[:3], layer.isolated(x[:3]))


def test_several_signals_are_convolved_as_if_one_by_one():
    basis, x, edges, weights = make_basis(GCNConv, 4, 2), torch.randn(9, 6), torch.randint(9, (2, 30)), torch.rand(30)
    expected = torch.cat([basis.layer(part, edges, weights).view(9, 3, 2) for part in x.split(2, 1)], 2)
    torch.testing.assert_close(basis(x, edges, weights), torch.cat([x[:, None], expected], 1))


@pytest.mark.parametrize(
    "model",
    [
        SeparableRMGCNN(filter="SAGEConv", cell=nn.LSTMCell, **SMALL),
        RMGCNN(filter=GATConv, cell=nn.GRUCell, **SMALL),
        DenoisingMGCNN(filter=GATConv),
    ],
    ids=lambda model: type(model).__name__,
)
def test_replaced_parts_train_save_load_and_fold_in(model, tmp_path):
    train, test = ratings()
    mcdl.fit(model, train, validation=0, max_steps=3, accelerator="cpu").save(tmp_path / "model.ckpt")
    loaded, start = mcdl.load(tmp_path / "model.ckpt"), model.clone()
    np.testing.assert_allclose(predictions(loaded, test), predictions(model, test), atol=1e-5)
    np.testing.assert_allclose(loaded.fold_in(test), model.fold_in(test), atol=1e-4)
    start.attach(train, 0)
    for part in ".layer.", ".cell.":
        assert any(part in name and not p.equal(start.get_parameter(name)) for name, p in model.named_parameters())


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"filter": APPNP}, "APPNP needs more.*alpha"), ({"filter": "os"}, "filter must"), ({"cell": "gru"}, "cell must")],
)
def test_a_part_that_cannot_be_used_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        SeparableRMGCNN(**setting)


def test_new_rows_get_the_gaussian_posterior_mean():
    torch.manual_seed(0)
    u, v, noise = 1 + torch.randn(400, 3).double(), torch.randn(8, 3).double(), 0.5 * torch.randn(3200).double()
    training = SparseMatrix(*torch.ones(400, 8).nonzero().T.contiguous(), (u @ v.T).flatten() + noise, (400, 8))
    new = SparseMatrix(torch.tensor([0, 0]), torch.tensor([1, 4]), torch.tensor([2.0, -1.0]).double(), (2, 8))
    mean, covariance, seen = v @ u.mean(0), v @ u.T.cov(correction=0) @ v.T, new.cols
    inner = covariance[seen][:, seen] + noise.square().mean() * (1 + 3 / 8) * torch.eye(2)
    expected = mean + covariance[:, seen] @ torch.linalg.solve(inner, new.values - mean[seen])
    torch.testing.assert_close(regress_rows(new, u, v, training), torch.stack([expected, mean]))


@pytest.mark.parametrize("name", ["srmgcnn", "rmgcnn", "svdpp"])
def test_folding_in_beats_the_offsets(name):
    train, test = ratings()
    known, new, asked = train.select(train.rows >= 10), train.select(train.rows < 10), test.select(test.rows < 10)
    cells = mcdl.fit(name, known, validation=0, max_steps=10 if "cnn" in name else -1).fold_in(new).to_numpy()
    error = np.sqrt(np.mean((cells[asked.rows, asked.cols] - asked.values.numpy()) ** 2))
    assert error < 0.95 * rmse(mcdl.fit("bias", train), asked)


def test_a_subclass_starts_from_its_parents_recipe():
    found, parent = Subclass.from_recipe("srmgcnn", rank=2), SeparableRMGCNN.from_recipe("srmgcnn")
    assert type(found) is Subclass and found.settings == parent.settings | {"rank": 2} and found.steps == 4
    with pytest.raises(InputError, match="is for SVDpp"):
        Subclass.from_recipe("svdpp")


def test_a_file_extends_a_recipe_in_every_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.yaml").write_text(
        "extends: srmgcnn-paper\nmodel: {class_path: test_extending.Subclass, init_args: {rank: 2}}"
    )
    expected = recipes.read("srmgcnn-paper", "synthetic-netflix")["model"]["init_args"] | {"rank": 2}
    assert recipes.read("r.yaml", "synthetic-netflix")["model"]["init_args"] == expected
    command = "fit --config r.yaml --model.filter GATConv --data synthetic --trainer.max_steps 1"
    assert main([*command.split(), "--model.cell", "torch.nn.GRUCell"]) == 0
    model = mcdl.load("lightning_logs/version_0/checkpoints/last.ckpt")
    assert (type(model), model.rank, model.lr, model.filter, model.cell) == (Subclass, 2, 1e-3, "GATConv", nn.GRUCell)
    Path("r.yaml").write_text("extends: r.yaml")
    with pytest.raises(InputError, match="unknown recipe to extend"):
        recipes.read("r.yaml")


@pytest.mark.parametrize("model", [SVDpp(rank=4, clip=False), NNMF(budget=100)], ids=["factors", "pairs"])
def test_embeddings_multiply_to_the_completed_matrix_less_its_means(model):
    train = ratings()[0]
    cells = mcdl.fit(model, train, validation=0).completed_matrix(keep_observed=False)
    np.testing.assert_allclose(cells.to_numpy()[train.rows, train.cols], predictions(model, train), atol=1e-5)
    cells = cells - cells.mean()
    product = model.get_embeddings("rows", 48) @ model.get_embeddings("columns", 48).T
    expected = cells.sub(cells.mean(axis=1), axis=0) / float(train.values.std(correction=0))
    pd.testing.assert_frame_equal(product, expected, atol=1e-3, check_dtype=False)


def test_a_column_is_most_similar_to_its_twin_and_the_entries_stay():
    cells = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 6)) @ np.random.default_rng(1).normal(size=(6, 12)))
    cells = cells.add_prefix("item").assign(twin=cells[3] + 5, empty=np.nan).mask(np.eye(80, 14, dtype=bool))
    model = mcdl.fit(SVDpp(rank=6), mcdl.PartialMatrix.from_dense(cells), validation=0)
    found = model.most_similar("item3", k=99)
    assert found.index[0] == "twin" and found.iloc[0] > 0.85 and {*found.index} == {*cells} - {"item3", "empty"}
    completed = model.completed_matrix([5, 2])
    assert completed.notna().all(axis=None) and completed.where(cells.notna()).equals(cells.loc[[5, 2]])
    with pytest.raises(InputError, match="no column 'other'"):
        model.most_similar("other")
    with pytest.raises(UnsupportedError, match="only offsets"):
        mcdl.fit("bias", ratings()[0]).get_embeddings()
    with pytest.raises(UnsupportedError, match="no standard deviation"):
        model.posterior_draws(0, "twin")


@pytest.mark.parametrize("link", ["identity", "ordinal"])
def test_draws_have_the_predictive_moments_and_share_a_rows_uncertainty(link):
    train = ratings()[0]
    train = replace(train, values=train.values.round()).select(train.rows > 0).without_graphs()
    model = mcdl.fit(BayesianFactors(link=link, budget=60, clip=False), train)
    pairs = ["user0", "user0", "user5", "nobody"], [1, 2, 3, 4]
    draws, (mean, std) = model.posterior_draws(*pairs, count=20_000), model.predict(*pairs, return_std=True)
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.1)
    np.testing.assert_allclose(draws.std(0), std, rtol=0.15)
    np.testing.assert_array_equal(draws, model.posterior_draws(*pairs, count=20_000))
    assert np.corrcoef(model.posterior_draws("user0", np.arange(48), 2000).T).mean() > 0.1
    assert np.allclose(draws, draws.round(), atol=1e-5) == (link == "ordinal")
