import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA

import mcdl
from mcdl import recipes
from mcdl.data import Synthetic
from mcdl.errors import InputError
from mcdl.models import Autoencoder
from mcdl.models.autoencoder import network
from mcdl.models.base.settings import instantiate
from mcdl.nn.noise import Noise
from mcdl.nn.sparse import SparseMatrix
from mcdl.testing import CompleterContract, ratings, rmse

SPARSE = {"examples": "columns", "offsets": True, "scaling": "global"}


def fit(model, matrix, **options):
    return mcdl.fit(model, matrix, validation=0, accelerator="cpu", **options)


class TestOnColumns(CompleterContract):
    def model(self):
        return Autoencoder([16], budget=60, **SPARSE)


class TestDeepTiedAndPretrainedOnRows(CompleterContract):
    def model(self):
        return Autoencoder([24, 16, 8], tied=True, corruption="gaussian", pretrain=1, budget=80, batch_size=32)


@pytest.mark.parametrize("name", [name for name in recipes.names() if name.startswith("dae")])
def test_every_recipe_beats_the_offsets_on_low_rank_data(name):
    train, test = Synthetic(rows=80, cols=90, rank=2, density=0.3).splits()
    assert rmse(fit(name, train), test) < 0.7 * rmse(fit("bias", train), test)


@pytest.mark.parametrize("density", [0.05, 0.6])
def test_outer_layers_equal_dense_algebra_in_values_and_gradients(density):
    torch.manual_seed(0)
    mask = torch.rand(20, 30) < density
    cells = torch.randn(20, 30) * mask
    entries = SparseMatrix(*mask.nonzero().T.contiguous(), cells[mask], (20, 30))
    w, v = torch.randn(2, 30, 4, requires_grad=True)
    ours, oracle = network.write(entries, network.read(entries, w), v), (cells @ w @ v.T)[mask]
    torch.testing.assert_close(ours, oracle)
    gradients = (torch.autograd.grad(found.square().mean(), (w, v)) for found in (ours, oracle))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_masking_hides_its_share_and_weighs_errors_by_alpha_and_beta():
    torch.manual_seed(0)
    values, visible, weights = Noise("masking", 0.25, alpha=2, beta=0.5)(torch.full((50_000,), 3.0))
    assert torch.equal(values, 3 * visible)
    assert (visible.mean(), weights.mean()) == pytest.approx((0.75, 1), abs=0.01)
    assert weights[visible == 0][0] / weights[visible == 1][0] == pytest.approx(4)


def test_gaussian_noise_has_its_level_and_hides_nothing():
    torch.manual_seed(0)
    values, visible, weights = Noise("gaussian", 2.0)(torch.ones(50_000))
    assert (values.mean(), values.std()) == pytest.approx((1, 2), abs=0.03)
    assert visible.all() and (weights == 1).all()


def test_tying_removes_the_decoders_weights_and_keeps_the_masks():
    tied, free = (fit(Autoencoder([8, 5, 3], tied=tied), ratings()[0], max_steps=1) for tied in (True, False))
    sizes = [[tuple(p.shape) for p in model.parameters() if p.ndim == 2] for model in (tied, free)]
    assert sorted(sizes[0]) == [(5, 3), (8, 5), (48, 8), (48, 8)]
    assert sorted(sizes[1]) == sorted([*sizes[0], (48, 8), (8, 5), (5, 3)])


@pytest.mark.parametrize(("step", "trained"), [(0, {"outer"}), (5, {"inner.0"}), (10, {"inner.1"}), (15, None)])
def test_pretraining_takes_one_pair_at_a_time_and_gives_ddp_every_gradient(step, trained):
    model = fit(Autoencoder([8, 5, 3], tied=True, pretrain=5), ratings()[0], max_steps=1)
    model.step_count, model.entries.examples = step, torch.arange(60)
    model.zero_grad()
    model.loss(model.entries).backward()
    assert all(p.grad is not None for p in model.parameters())
    pairs = {name: model.net.get_submodule(name) for name in ("outer", "inner.0", "inner.1")}
    assert {name for name, pair in pairs.items() if pair.weight.grad.any()} == (trained or set(pairs))


def test_a_linear_autoencoder_finds_the_principal_subspace():
    pixels = load_digits().data[:600]
    model = instantiate(recipes.read("linear-ae")["model"]).clone(hidden=[4], clip=False)
    fit(model, mcdl.PartialMatrix.from_dense(pixels))
    basis = model.decode(np.eye(4)) - model.decode(np.zeros((1, 4)))
    assert np.degrees(subspace_angles(basis.T, PCA(4).fit(pixels).components_.T)).max() < 1


def test_the_plain_recipe_fills_a_table_whose_columns_have_different_units():
    cells = load_wine().data
    train, test = mcdl.PartialMatrix.from_dense(cells).split(0.2)
    errors = (fit("dae", train).predict(test.rows, test.cols) - test.values.numpy()) / cells.std(0)[test.cols]
    assert np.sqrt(np.mean(errors**2)) < 0.8


@pytest.mark.parametrize("examples", ["rows", "columns"])
def test_new_rows_are_predicted_nearly_as_well_as_trained_ones(examples):
    train, test = Synthetic(rows=200, cols=150, rank=3, density=0.25, noise=0.5).splits()
    test, model = test.select(test.rows < 20), Autoencoder([32], examples=examples, budget=150)
    cells = fit(model.clone(), train.select(train.rows >= 20)).fold_in(train.select(train.rows < 20)).to_numpy()
    folded = np.sqrt(np.mean((cells[test.rows, test.cols] - test.values.numpy()) ** 2))
    assert folded < 1.1 * rmse(fit(model, train), test)


@pytest.mark.parametrize("offsets", [True, False])
def test_decoding_a_training_rows_code_gives_its_predictions(offsets):
    train, test = ratings()
    model = fit(Autoencoder([12, 4], offsets=offsets, budget=20), train)
    codes = model.encode(train.to_dense())
    assert codes.shape == (60, 4 + offsets)
    expected = model.predict(train.row_labels[test.rows.numpy()], test.cols)
    np.testing.assert_allclose(model.decode(codes)[test.rows, test.cols], expected, atol=0.01)


class TestEncodeAndDecode:
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))

    @pytest.fixture
    def model(self):
        return fit(Autoencoder([8, 2], budget=5), mcdl.PartialMatrix.from_dense(self.frame))

    def test_columns_are_matched_by_label(self, model):
        codes = model.encode(self.frame.assign(b=np.nan).to_numpy())
        for table in self.frame[["c", "a"]], mcdl.PartialMatrix.from_dense(self.frame[["c", "a"]]):
            np.testing.assert_allclose(model.encode(table), codes, atol=1e-6)

    @pytest.mark.parametrize(
        ("table", "message"),
        [
            (np.ones((2, 4)), "expected 3 cells in each row"),
            (np.ones(3), "one example in each row"),
            ([[1, np.inf, 2]], "must be finite"),
            (pd.DataFrame({"a": [1], "z": [2]}), "column named 'z'"),
            (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        ],
    )
    def test_bad_tables_are_refused(self, model, table, message):
        with pytest.raises(InputError, match=message):
            model.encode(table)

    @pytest.mark.parametrize(("codes", "message"), [(np.ones((2, 3)), r"shape \(k, 2\)"), ([[np.nan, 0]], "finite")])
    def test_bad_codes_are_refused(self, model, codes, message):
        with pytest.raises(InputError, match=message):
            model.decode(codes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": 64}, "list widths"),
        ({"hidden": []}, "list widths"),
        ({"noise": 1.0}, "below 1"),
        ({"corruption": "salt"}, "masking, gaussian, none"),
        ({"alpha": 0}, "nor both 0"),
        ({"examples": "users"}, "rows, columns"),
        ({"hidden": [8, 4], "pretrain": 150}, "leave some of the budget"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Autoencoder(**settings)
