"""Settings: given, assigned, inherited and resolved, and how checkpoints keep them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from test_lightning import Factors
from torch import nn

import mcdl
from mcdl.models import GMC, GRALS, VAE, Autoencoder, BayesianFactors, DenoisingMGCNN
from mcdl.testing import predictions, ratings

TRAIN, TEST = ratings()
RELEASED = Path(__file__).parent / "released/7240382"


class Narrow(Autoencoder):
    """Passes no setting on."""

    def __init__(self):
        super().__init__(hidden=[8])


class Parent(Factors):
    """Keeps a setting under another name."""

    def __init__(self, squash="tanh", **kwargs):
        super().__init__(**kwargs)
        self.function = getattr(torch, squash)

    def forward(self, rows, cols):
        return self.function(super().forward(rows, cols))


class Child(Parent):
    def __init__(self, **kwargs):
        super().__init__(budget=3, **kwargs)


class Extended(Factors):
    def build(self, matrix):
        super().build(matrix)
        self.extra = nn.Parameter(torch.zeros(()))


class WithLayer(Factors):
    def __init__(self, layer, **kwargs):
        super().__init__(**kwargs)
        self.layer = layer() if isinstance(layer, type) else layer

    def forward(self, rows, cols):
        return self.layer(self.u[rows] * self.v[cols]).sum(1)


class Gain(nn.Module):
    def __init__(self, gain=1.0, kept=True):
        super().__init__()
        setattr(self, "gain" if kept else "factor", gain)

    def forward(self, x):
        return self.gain * x


def change_default(monkeypatch, cls, old, new):
    assert old in cls.__init__.__defaults__
    monkeypatch.setattr(cls.__init__, "__defaults__", tuple(new if d == old else d for d in cls.__init__.__defaults__))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"


@pytest.mark.parametrize("make", [lambda: VAE([8, 3]), Narrow, Child, lambda: mcdl.Blend([VAE([8, 3]), Child()])])
def test_a_change_of_an_inherited_default_moves_no_saved_model(make, path, monkeypatch):
    model = mcdl.fit(make(), TRAIN, max_steps=10)
    model.save(path)
    change_default(monkeypatch, Autoencoder, "relu", "sigmoid")
    change_default(monkeypatch, Parent, "tanh", "relu")
    assert not np.allclose(predictions(mcdl.fit(make(), TRAIN, max_steps=10), TEST), predictions(model, TEST))
    np.testing.assert_allclose(predictions(mcdl.load(path), TEST), predictions(model, TEST), atol=1e-6)


@pytest.mark.parametrize("name", ["vae-above-a-third", "dmgcnn-above-3", "bayes-below-10", "blend-sparse"])
def test_a_released_checkpoint_follows_neither_todays_defaults_nor_todays_size_rules(name, monkeypatch):
    before = mcdl.load(RELEASED / f"{name}.ckpt").predict([0, 1, 2], [1, 0, 3])
    change_default(monkeypatch, Autoencoder, "relu", "sigmoid")
    for cls in Autoencoder, BayesianFactors, DenoisingMGCNN:
        monkeypatch.setattr(cls, "defaults_for", None)
    np.testing.assert_array_equal(mcdl.load(RELEASED / f"{name}.ckpt").predict([0, 1, 2], [1, 0, 3]), before)


def test_sizes_are_resolved_anew_for_each_matrix_and_reported():
    model = DenoisingMGCNN(state=8)
    assert model.settings["rank"] is None
    ranks = [mcdl.fit(model, matrix, max_steps=1).settings["rank"] for matrix in (TRAIN, TEST.split(0.5)[0])]
    assert ranks == [12, 4] and model.settings["state"] == 8 and model.clone().settings["rank"] is None


def test_an_assigned_setting_reaches_both_phases_and_the_checkpoint(path):
    assigned = Factors()
    assigned.lr, assigned.rank = 0.5, 2
    mcdl.fit(assigned, TRAIN).save(path)
    assert (
        assigned.selection == mcdl.fit(Factors(lr=0.5, rank=2), TRAIN).selection != mcdl.fit(Factors(), TRAIN).selection
    )
    assert mcdl.load(path).settings.items() >= {"lr": 0.5, "rank": 2}.items()


def test_a_setting_that_the_constructor_does_not_take_can_be_assigned(path):
    model = Narrow()
    model.budget = 7
    mcdl.fit(model, TRAIN).save(path)
    assert model.selection["step"] == mcdl.load(path).budget == 7


@pytest.mark.parametrize(
    ("name", "value"), [("activation", "tanh"), ("hidden", [4]), ("rescale", False), ("clip", False)]
)
def test_a_setting_that_is_assigned_after_a_fit_is_saved_with_the_effect_that_it_has(name, value, path):
    model = mcdl.fit(Autoencoder([8]), TRAIN, max_steps=20)
    setattr(model, name, value)
    model.save(path)
    assert mcdl.load(path).settings[name] == value
    np.testing.assert_allclose(predictions(mcdl.load(path), TEST), predictions(model, TEST), atol=1e-6)


@pytest.mark.parametrize(("name", "value"), [("schedule", "cosin"), ("budget", 0), ("scaling", "colums"), ("beta", 4)])
def test_an_assigned_value_is_checked_like_a_given_one(name, value):
    model = VAE()
    setattr(model, name, value)
    with pytest.raises(mcdl.InputError, match=name):
        mcdl.fit(model, TRAIN)


def test_the_seed_decides_the_constructors_layers_in_every_fit():
    class Headed(Factors):
        def __init__(model, width=4):
            super().__init__(budget=3)
            model.width, model.head = width, nn.Linear(width, 1)

        def forward(self, rows, cols):
            return self.head(self.u[rows] * self.v[cols])[:, 0]

    model = Headed()
    first, again, other = (predictions(mcdl.fit(each, TRAIN), TEST) for each in (model, model, Headed()))
    assert np.array_equal(first, again) and np.array_equal(first, other)


def test_an_assignment_that_would_have_no_effect_is_refused():
    with pytest.raises(mcdl.InputError, match=r"clone\(squash="):
        Child().squash = "relu"


@pytest.mark.parametrize(
    "layer",
    [nn.GELU, nn.PReLU(), Gain(2.0), nn.Sequential(nn.Linear(4, 3, bias=False), nn.LeakyReLU(0.3), nn.LayerNorm(3))],
)
def test_a_layer_as_a_setting_is_saved_and_starts_afresh_in_each_fit(layer, path):
    model = WithLayer(layer, budget=5)
    first = predictions(mcdl.fit(model, TRAIN), TEST)
    model.save(path)
    np.testing.assert_array_equal(predictions(mcdl.load(path), TEST), first)
    np.testing.assert_array_equal(predictions(mcdl.fit(model, TRAIN), TEST), first)


@pytest.mark.parametrize("layer", [lambda x: x, Gain(2.0, kept=False)])
def test_a_setting_that_cannot_be_saved_is_refused_before_training(layer):
    model = WithLayer(layer)
    with pytest.raises(mcdl.InputError, match=r"setting layer=.* cannot be saved"):
        mcdl.fit(model, TRAIN, validation=0)
    assert not model.is_built


def test_a_checkpoint_cannot_make_another_librarys_module(path):
    mcdl.fit(WithLayer(nn.GELU(), budget=1), TRAIN).save(path)
    contents = torch.load(path)
    contents["mcdl"]["model"]["init_args"]["layer"]["layer"] = "torchmetrics.regression.mse.MeanSquaredError"
    torch.save(contents, path)
    with pytest.raises(mcdl.InputError, match="allow the import"):
        mcdl.load(path)


@pytest.mark.parametrize("setting", ["alpha", "beta", "pretrain"])
def test_the_vae_refuses_what_it_would_ignore(setting):
    with pytest.raises(mcdl.InputError, match=setting):
        VAE(**{setting: 2})


def test_load_from_checkpoint_takes_lightnings_arguments(path):
    model = mcdl.fit(Factors(), TRAIN)
    model.save(path)
    assert type(mcdl.Completer.load_from_checkpoint(path)) is Factors
    assert Factors.load_from_checkpoint(path, map_location="cpu", lr=0.5).settings["lr"] == 0.5
    with pytest.raises(mcdl.InputError, match="extra"):
        Extended.load_from_checkpoint(path)
    extended = Extended.load_from_checkpoint(path, strict=False)
    assert type(extended) is Extended
    np.testing.assert_array_equal(predictions(extended, TEST), predictions(model, TEST))


def test_an_unrelated_classs_checkpoint_is_refused_unless_not_strict(path):
    mcdl.fit(GMC(), TRAIN, max_steps=1).save(path)
    with pytest.raises(mcdl.InputError, match="holds a GMC, not a GRALS"):
        GRALS.load_from_checkpoint(path)
    assert type(GRALS.load_from_checkpoint(path, strict=False)) is GRALS
