"""The published rating baselines, each against its paper's equations in dense algebra."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import RGCNConv

import mcdl
from mcdl.models import IGMC, NNMF, RBM, AutoRec, GLocalK, SVDpp
from mcdl.nn import Levels
from mcdl.testing import CompleterContract, ratings, rmse


class TestSVDpp(CompleterContract):
    def model(self):
        return SVDpp(rank=4, budget=40)


class TestAutoRec(CompleterContract):
    def model(self):
        return AutoRec(hidden=16, examples="rows", budget=30)


class TestDeepBeliefNetwork(CompleterContract):
    def model(self):
        return RBM(hidden=[16, 8], examples="rows", lr=0.05, budget=60)


class TestNNMF(CompleterContract):
    def model(self):
        return NNMF(products=8, hidden=[16, 16], budget=60)


class TestGLocalK(CompleterContract):
    def model(self):
        return GLocalK(hidden=[16, 16], pretrain=2, budget=8)


class TestIGMC(CompleterContract):
    def model(self):
        return IGMC(hidden=[8, 8], levels=4, neighbours=8, lr=0.02, budget=40)


@pytest.fixture
def stars():
    rng = np.random.default_rng(0)
    return mcdl.PartialMatrix.from_dense(np.where(rng.random((9, 7)) < 0.6, rng.choice([1, 2, 5], (9, 7)), np.nan))


def built(model, matrix):
    """The model with random weights, its standardised cells, and their mask."""
    model.attach(matrix, 0)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3)
    return model.eval(), model.entries.to_dense(), model.entries.mask.to_dense()


def outputs(model):
    return model(*torch.ones(model.matrix.shape).nonzero().T).view(model.matrix.shape)


def assert_objective(model, cells, expected):
    """The model gives those `cells`, and its loss is the `expected` sum over the number of entries."""
    torch.testing.assert_close(outputs(model), cells)
    losses = model.loss(model.entries), expected / len(model.entries)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))


def test_svdpp_follows_its_equations(stars):
    model, y, mask = built(SVDpp(rank=3, penalty=0.1, implicit_penalty=0.2, offset_penalty=3), stars)
    cells = (model.p + mask @ model.z / mask.sum(1, keepdim=True).sqrt()) @ model.q.T + model.b + model.c.T
    p, q, z = (x.square().sum(1) for x in (model.p, model.q, model.z))
    terms = (cells - y) ** 2 + 0.1 * (p[:, None] + q) + 0.2 * z
    assert_objective(model, cells, (mask * terms).sum() + 3 * torch.cat([model.b, model.c]).square().sum())


@pytest.mark.parametrize("examples", ["rows", "columns"])
def test_autorec_follows_its_equations(stars, examples):
    model, y, mask = built(AutoRec(hidden=4, penalty=2, examples=examples), stars)
    turn = torch.t if examples == "columns" else torch.clone
    codes = (turn(mask * (y + 3)) @ model.encoder + model.hidden_bias).sigmoid()
    cells = turn(codes @ model.decoder.T + model.output_bias.T)
    assert_objective(model, cells, (mask * (cells - y) ** 2).sum() + (model.encoder**2 + model.decoder**2).sum())


def test_nnmf_follows_its_equations(stars):
    model, y, mask = built(NNMF(rank=2, products=3, hidden=[4], penalty=2), stars)
    first, last = model.layers
    pairs = torch.stack([torch.cat([u[:2], v[:2], u[2:] * v[2:]]) for u, v in product(model.u, model.v)])
    cells = (last(first(pairs).sigmoid()) - last.weight.sum() / 2).view(9, 7)
    assert_objective(model, cells, (mask * (cells - y) ** 2).sum() + 2 * torch.cat([model.u, model.v]).square().sum())


def test_glocal_k_follows_its_equations(stars):
    model, y, mask = built(GLocalK(hidden=[4, 5], penalty=2, sparsity=0.5, pretrain=0, shift=3), stars)
    kernel = (model.pooled.normal_() @ model.global_kernels).view(3, 3) + F.pad(torch.ones(1, 1), (1, 1, 1, 1))
    x, size = F.conv2d((mask * (y + 3)).T[None], kernel[None, None], padding=1)[0].relu(), 0
    for k, layer in enumerate(model.layers):
        local = (1 - torch.cdist(layer.u, layer.v) ** 2).relu()
        x = (x.sigmoid() if k else x) @ (layer.weight * local) + layer.bias
        size += 2 * layer.weight.square().sum() + 0.5 * local.square().sum()
    assert 0 < local.count_nonzero() < local.numel()
    assert_objective(model, x.T, (mask * (x.T - y) ** 2).sum() + size)


def test_glocal_k_trains_its_global_kernel_in_the_second_stage_alone(stars):
    first, second = (mcdl.fit(GLocalK(hidden=[4], pretrain=2, budget=steps), stars) for steps in (2, 3))
    assert not first.global_kernels.any() and second.global_kernels.any()


def test_glocal_k_refuses_a_matrix_that_it_cannot_hold():
    labels = np.arange(20_000)
    with pytest.raises(mcdl.InputError, match="20,000 × 20,000 cells"):
        mcdl.fit("glocal-k", mcdl.PartialMatrix.from_entries(labels, labels, labels % 5))


def test_long_contrastive_divergence_gives_the_gradient_of_the_exact_likelihood():
    cells = np.tile([[1.0, 2, 5], [5, np.nan, 1]], (10_000, 1))
    model, *_ = built(RBM([2], gibbs_steps=10, penalty=0, examples="rows"), mcdl.PartialMatrix.from_dense(cells))
    model.weight.data *= 3
    states = torch.tensor(list(product([0.0, 1], repeat=2)))
    energies = model.weight @ states.T + model.visible_bias[:, :, None]  # (unit, level, state), negated
    prior, log_likelihood = states @ model.hidden_bias, 0
    for units, levels in ([0, 1, 2], [0, 1, 2]), ([0, 2], [2, 0]):
        log_likelihood += (energies[units, levels].sum(0) + prior).logsumexp(0)
        log_likelihood -= (energies[units].logsumexp(1).sum(0) + prior).logsumexp(0)
    found, expected = (
        torch.autograd.grad(loss, list(model.parameters())) for loss in (model.loss(model.entries), -log_likelihood / 5)
    )
    torch.testing.assert_close(found, expected, atol=0.004, rtol=0)


def test_the_rbm_predicts_the_expected_level_after_one_mean_field_pass(stars):
    model, *_ = built(RBM([4], examples="rows"), stars)
    levels = torch.tensor([1.0, 2, 5])
    visible = (torch.tensor(stars.to_dense())[:, :, None] == levels).float()
    h = (torch.einsum("ijk,jkf->if", visible, model.weight) + model.hidden_bias).sigmoid()
    expected = ((torch.einsum("if,jkf->ijk", h, model.weight) + model.visible_bias).softmax(2) @ levels).detach()
    for found in model.completed_matrix(keep_observed=False), model.fold_in(stars):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_igmc_equals_pygs_layers_on_each_subgraph_without_its_own_entry(stars):
    model, y, mask = built(IGMC(hidden=[5, 4, 3]), stars)
    levels, expected = y[mask > 0].unique().tolist(), []
    for i, j in product(range(9), range(7)):
        rows = [i, *(k for k in range(9) if mask[k, j] and k != i)]
        cols = [j, *(k for k in range(7) if mask[i, k] and k != j)]
        cells = [(a, b) for a, b in mask[rows][:, cols].nonzero().tolist() if a or b]
        edges = torch.tensor([(a, len(rows) + b) for a, b in cells]).T
        edges, types = torch.cat([edges, edges.flip(0)], 1), [levels.index(y[rows[a], cols[b]]) for a, b in cells]
        x, states = torch.eye(4)[[0, *[2] * (len(rows) - 1), 1, *[3] * (len(cols) - 1)]], []
        for ours in model.convolutions:
            stock = RGCNConv(ours.in_channels, ours.out_channels, 3, 4, aggr="add")
            stock.load_state_dict(ours.state_dict())
            own, degrees = x @ stock.root + stock.bias, edges[0].bincount(minlength=len(x))[:, None]
            states.append(x := (own + (stock(x, edges, torch.tensor(types * 2)) - own) / (degrees + 3)).tanh())
        expected.append(model.head(torch.cat(states, 1)[[0, len(rows)]].flatten()))
    torch.testing.assert_close(outputs(model), torch.cat(expected).view(9, 7))


def test_igmc_predicts_a_new_row_that_it_never_trained_on():
    train, test = ratings()
    model = mcdl.fit(IGMC(hidden=[8, 8], lr=0.02, budget=60), train.select(train.rows >= 5), validation=0)
    asked, cells = test.select(test.rows < 5), model.fold_in(train.take_rows(torch.arange(5))).to_numpy()
    assert np.sqrt(np.mean((cells[asked.rows, asked.cols] - asked.values.numpy()) ** 2)) < 0.95 * rmse(model, asked)


def test_levels_keep_ratings_and_the_mean_of_other_values():
    levels = Levels(torch.tensor([1.0, 5, 2, 5]), 10)
    assert levels.means.tolist() == [1, 2, 5] and levels(torch.tensor([0.0, 2, 4])).tolist() == [0, 1, 2]
    values = torch.randn(1000, generator=torch.Generator().manual_seed(0)).exp()
    levels = Levels(values, 6)
    assert levels.count == 6
    torch.testing.assert_close(levels.means[levels(values)].mean(), values.mean())


@pytest.mark.parametrize(
    "model", [SVDpp(), AutoRec(hidden=32), RBM(budget=100)], ids=lambda model: type(model).__name__
)
def test_a_baseline_beats_the_offsets_on_continuous_values(model):
    train, test = ratings()
    assert rmse(mcdl.fit(model, train), test) < rmse(mcdl.fit("bias", train), test)


@pytest.mark.parametrize(
    ("cls", "setting"),
    [
        (SVDpp, {"penalty": -1}),
        (AutoRec, {"examples": "users"}),
        (RBM, {"hidden": 100}),
        (NNMF, {"rank": 0}),
        (GLocalK, {"kernel_size": 2}),
        (IGMC, {"edge_dropout": 1}),
    ],
)
def test_a_bad_setting_is_named(cls, setting):
    with pytest.raises(mcdl.InputError, match=next(iter(setting))):
        cls(**setting)
