"""`mcdl.fit`: selection on validation entries, then a fit on all of them."""

import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn

import mcdl
from mcdl.data import InMemory
from mcdl.testing import predictions, ratings, rmse
from mcdl.training import select

TRAIN, TEST = ratings()


class Factors(mcdl.Completer):
    """Wide enough to overfit within its budget."""

    def __init__(self, rank=30, lr=0.1, budget=60, validate_every=2, **kwargs):
        super().__init__(lr=lr, budget=budget, validate_every=validate_every, **kwargs)
        self.rank = rank

    def build(self, matrix):
        self.u, self.v = (nn.Parameter(0.1 * torch.randn(size, self.rank)) for size in matrix.shape)

    def factors(self):
        return self.u, self.v


class Scripted(mcdl.Solver):
    """Predicts the mean after seven sweeps, and is further off the more sweeps there are between."""

    def build(self, matrix):
        self.register_buffer("error", torch.tensor(-7.0))

    def sweep(self, entries):
        self.error += 1

    def forward(self, rows, cols):
        return self.error.expand(len(rows))


@pytest.fixture
def log():
    """A callback, and for each phase the number of entries and every step's learning rate."""
    phases = []

    class Log(Callback):
        def on_train_start(self, trainer, model):
            phases.append((len(model.entries), []))

        def on_train_batch_start(self, trainer, *args):
            phases[-1][1].append(trainer.optimizers[0].param_groups[0]["lr"])

    return Log(), phases


def test_refits_on_all_entries_up_to_the_best_step(log):
    model = mcdl.fit(Scripted(validate_every=1, patience=3, clip=False), TRAIN, callbacks=log[0])
    assert [(size, len(rates)) for size, rates in log[1]] == [(1296, 10), (1440, 7)]
    assert model.selection["step"] == model.step_count == 7
    assert model.selection["rmse"] == min(error for _, error in model.selection["curve"])
    assert predictions(model, TEST) == pytest.approx(float(TRAIN.values.mean()))


def test_no_patience_runs_the_whole_budget():
    model = mcdl.fit(Scripted(budget=20, validate_every=1, patience=None, clip=False), TRAIN)
    assert [step for step, _ in model.selection["curve"]] == list(range(1, 21))


def test_the_refit_keeps_the_schedule(log):
    model = mcdl.fit(Factors(schedule="cosine", patience=None), TRAIN, callbacks=log[0])
    (_, first), (_, second) = log[1]
    assert len(second) == model.selection["step"] < len(first) == 60
    assert second == first[: len(second)]
    assert first[0] < max(first) > 10 * first[-1]


def test_max_steps_caps_each_phase_and_the_last_step_is_validated(log):
    model = mcdl.fit(Scripted(validate_every=3, clip=False), TRAIN, max_steps=5, callbacks=log[0])
    assert [step for step, _ in model.selection["curve"]] == [3, 5]
    assert [len(rates) for _, rates in log[1]] == [5, 5]


def test_a_budget_that_ends_within_an_epoch_is_validated():
    assert mcdl.fit(Scripted(budget=7, validate_every=5, clip=False), TRAIN).selection["step"] == 7


@pytest.mark.parametrize(("size", "options"), [(100, {}), (1440, {"validation": 0})])
def test_a_tiny_matrix_or_no_validation_means_one_fit(size, options, log):
    model = mcdl.fit(Scripted(budget=9), TRAIN.select(torch.arange(1440) < size), callbacks=log[0], **options)
    assert [(entries, len(rates)) for entries, rates in log[1]] == [(size, 9)]
    assert model.selection == {}


def test_select_reports_the_best_steps_predictions():
    data = InMemory(TRAIN)
    chosen = select(Factors(patience=3), data)
    assert chosen.step < chosen.curve[-1][0]
    assert float((chosen.predictions - data.val.values).square().mean().sqrt()) == pytest.approx(chosen.score, 1e-6)


def test_callbacks_that_watch_validation_run_in_the_first_phase_only(tmp_path):
    stopper, best = EarlyStopping("val/rmse", patience=1), ModelCheckpoint(tmp_path, "best", monitor="val/rmse")
    last = ModelCheckpoint(tmp_path / "last")
    model = Scripted(validate_every=1, patience=None, clip=False)
    mcdl.fit(model, TRAIN, callbacks=[stopper, best])
    assert len(model.selection["curve"]) == 8
    assert len(mcdl.load(best.best_model_path).matrix) == 1296
    mcdl.fit(model, TRAIN, max_steps=3, callbacks=last)
    assert len(mcdl.load(last.best_model_path).matrix) == 1440


@pytest.mark.parametrize("options", [{}, {"validation": 0}, {"validation": 0, "max_steps": 1}])
def test_divergence_raises(options):
    with pytest.raises(mcdl.DivergenceError, match="lower lr"):
        mcdl.fit(Factors(lr=1e30), TRAIN, **options)


def test_leaves_the_random_state_and_the_working_folder_alone(tmp_path, monkeypatch, capfd):
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    monkeypatch.chdir(tmp_path)
    before = state()
    mcdl.fit(Factors(budget=4, batch_size=100), TRAIN)
    assert state() == before
    assert list(tmp_path.iterdir()) == [] and capfd.readouterr() == ("", "")


def test_a_model_is_fitted_afresh_and_the_seed_alone_decides_the_result():
    model = Factors(budget=4)
    first, other, again = (predictions(mcdl.fit(model, TRAIN, seed), TEST) for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e12), (1e-30, 0), (-1e30, 0)])
def test_the_units_of_the_values_do_not_matter(scale, offset):
    moved = [replace(part, values=scale * part.values + offset) for part in (TRAIN, TEST)]
    plain, other = (mcdl.fit(mcdl.models.Bias(), matrix, validation=0.1) for matrix in (TRAIN, moved[0]))
    assert rmse(other, moved[1]) / abs(scale) == pytest.approx(rmse(plain, TEST), 1e-3)
    assert other.selection["rmse"] / abs(scale) == pytest.approx(plain.selection["rmse"], 1e-3)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_selection_works_beyond_the_range_of_float32(scale):
    model = mcdl.fit(Scripted(validate_every=1, clip=False), replace(TRAIN, values=scale * TRAIN.values))
    assert model.selection["step"] == 7


def test_numpy_scalars_serve_as_settings(tmp_path):
    model = Factors(rank=np.int64(3), lr=np.float32(0.5), budget=np.int64(4), batch_size=np.int32(99))
    mcdl.fit(model, TRAIN, validation=np.float64(0.2)).save(tmp_path / "model.ckpt")
    loaded = mcdl.load(tmp_path / "model.ckpt")
    assert loaded.settings.items() >= {"rank": 3, "lr": 0.5, "budget": 4, "batch_size": 99}.items()
    assert np.array_equal(predictions(loaded, TEST), predictions(model, TEST))


def test_a_numpy_integer_serves_as_the_seed(tmp_path):
    mcdl.fit(Factors(budget=4), TRAIN, np.int64(3)).save(tmp_path / "model.ckpt")
    expected = predictions(mcdl.fit(Factors(budget=4), TRAIN, 3), TEST)
    assert np.array_equal(predictions(mcdl.load(tmp_path / "model.ckpt"), TEST), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bias", np.eye(3)), "from_entries"),
        (("bais", TRAIN), "bias"),
        (("bias", TRAIN, -1), "seed"),
        (("bias", TRAIN, 0.5), "seed"),
        (("bias", TRAIN, 0, 1.5), "validation"),
    ],
)
def test_names_a_bad_argument(arguments, message):
    with pytest.raises(mcdl.InputError, match=message):
        mcdl.fit(*arguments)


@pytest.mark.parametrize(("name", "density"), [("dae", 0.34), ("dmgcnn", 0.21)])
def test_just_above_a_threshold_of_size_both_phases_fit_the_same_model(name, density, tmp_path):
    matrix = mcdl.data.Synthetic(100, 100, density=density).given
    best = ModelCheckpoint(tmp_path, monitor="val/rmse")
    final = mcdl.fit(name, matrix, max_steps=2, callbacks=[best])
    first = mcdl.load(best.best_model_path)
    assert len(first.matrix) < len(final.matrix)
    assert first.feed == final.feed
    assert [weight.shape for weight in first.parameters()] == [weight.shape for weight in final.parameters()]


def test_the_first_phase_of_a_large_fit_is_freed_before_the_second(monkeypatch):
    class Watch(Callback):
        models, alive = [], []

        def on_train_start(self, trainer, model):
            self.alive.append([earlier() is not None for earlier in self.models])
            self.models.append(weakref.ref(model))

    monkeypatch.setattr("mcdl.training.phases.LARGE", 0)
    mcdl.fit("dae", mcdl.data.Synthetic().given, max_steps=1, callbacks=[Watch()])
    assert Watch.alive == [[], [False]]
