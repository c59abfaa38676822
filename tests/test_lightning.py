"""A Completer is an ordinary LightningModule."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import mcdl
from mcdl.data import InMemory
from mcdl.testing import CompleterContract, plain_trainer, predictions, ratings, rmse

TRAIN, TEST = ratings()


class Factors(mcdl.Completer):
    def __init__(self, rank=4, lr=0.05, budget=30, **kwargs):
        super().__init__(lr=lr, budget=budget, **kwargs)
        self.rank, self.seen = rank, []

    def build(self, matrix):
        self.u, self.v = (nn.Parameter(0.1 * torch.randn(size, self.rank)) for size in matrix.shape)

    def forward(self, rows, cols):
        return (self.u[rows] * self.v[cols]).sum(1)


class OwnHooks(Factors):
    """Overrides hooks without calling the base's."""

    def training_step(self, batch, batch_idx):
        self.seen.append((float(batch.values.sum()), float(torch.rand(()))))
        return F.mse_loss(self(batch.rows, batch.cols), batch.values)

    def validation_step(self, batch, batch_idx):
        self.log("val/size", len(batch[0]), batch_size=1)

    def on_train_batch_end(self, *args):
        pass

    on_train_start = on_fit_start = on_train_epoch_end = on_validation_epoch_end = on_train_batch_end


class TwoOptimisers(Factors):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.automatic_optimization = False

    def configure_optimizers(self):
        return [torch.optim.Adam([factor], self.lr) for factor in (self.u, self.v)]

    def training_step(self, batch, batch_idx):
        self.seen.append((float(batch.values.sum()), float(torch.rand(()))))
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()


class OwnLoader(Factors):
    def configure_sampler(self):
        entries = self.entries
        return DataLoader(TensorDataset(entries.rows, entries.cols, entries.values), batch_size=300, shuffle=True)

    def loss(self, batch):
        rows, cols, values = batch
        return F.mse_loss(self(rows, cols), values)


class OwnGenerator(OwnLoader):
    def configure_sampler(self):
        for chosen in torch.randperm(len(self.entries)).split(300):
            chosen = chosen[torch.rand(len(chosen)) < 0.9]
            yield self.entries.rows[chosen], self.entries.cols[chosen], self.entries.values[chosen]


class TestOwnLoader(CompleterContract):
    def model(self):
        return OwnLoader()


class TestOwnGenerator(CompleterContract):
    def model(self):
        return OwnGenerator()


@pytest.mark.parametrize("cls", [OwnHooks, TwoOptimisers])
def test_an_own_training_step_gets_new_batches_and_noise_and_stops_at_the_budget(cls):
    model = cls(batch_size=400)
    plain_trainer().fit(model, InMemory(TRAIN))
    assert len(model.seen) == model.step_count == 30
    assert [len(set(column)) for column in zip(*model.seen, strict=True)] == [30, 30]
    assert mcdl.fit(model, TRAIN).selection["rmse"] < 0.8 * TEST.values.std()


def test_a_step_of_lbfgs_is_one_step_with_one_draw_of_noise():
    class Quasi(OwnHooks):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), max_iter=5, line_search_fn="strong_wolfe")

    model, trainer = Quasi(budget=6), plain_trainer()
    trainer.fit(model, InMemory(TRAIN))
    assert trainer.global_step == model.step_count == len({noise for _, noise in model.seen}) == 6 < len(model.seen)


def test_accumulated_batches_make_one_step_of_the_budget_and_the_schedule():
    def run(per_step):
        model, rates = OwnHooks(batch_size=100, schedule="cosine"), []
        note = LambdaCallback(
            on_before_optimizer_step=lambda t, m, optimizer: rates.append(optimizer.param_groups[0]["lr"])
        )
        mcdl.fit(model, TRAIN, validation=0, accumulate_grad_batches=per_step, callbacks=note)
        return rates, len(set(model.seen))

    (plain, batches), (accumulated, more_batches) = run(1), run(4)
    assert accumulated == plain and (batches, more_batches) == (30, 120)


def test_an_own_train_dataloader_has_lightnings_epochs():
    class Passes(OwnLoader):
        train_dataloader = OwnLoader.configure_sampler

    model = Passes()
    plain_trainer(max_epochs=2).fit(model, InMemory(TRAIN, validation=0))
    assert model.step_count == 2 * 5


def test_a_sampler_without_batches_is_refused():
    class Empty(Factors):
        def configure_sampler(self):
            return []

    with pytest.raises(mcdl.InputError, match="gives no batch"):
        mcdl.fit(Empty(), TRAIN)


def test_the_evaluation_batch_is_limited_everywhere():
    class Measured(Factors):
        def forward(self, rows, cols):
            if not self.training:
                sizes.add(len(rows))
            return super().forward(rows, cols)

    sizes = set()
    model = mcdl.fit(Measured(eval_batch_size=50), TRAIN)
    predictions(model, TEST)
    model.recommend()
    assert max(sizes) == 50


def test_the_learning_rate_finder_sets_a_rate_that_the_fit_and_the_checkpoint_keep(tmp_path):
    torch.manual_seed(2)
    model, data = OwnHooks(lr=1e-6, batch_size=400), InMemory(TRAIN)
    trainer = plain_trainer(default_root_dir=tmp_path)
    found = Tuner(trainer).lr_find(model, datamodule=data, min_lr=1e-3, max_lr=0.3, num_training=40)
    assert model.lr == found.suggestion() > 1e-3 and model.step_count == 0
    assert len({total for total, _ in model.seen}) == 40
    trainer.fit(model, data)
    assert model.step_count == 30 and rmse(model, TEST) < 0.8 * TEST.values.std()
    model.save(tmp_path / "model.ckpt")
    assert mcdl.load(tmp_path / "model.ckpt").lr == model.lr


@pytest.mark.parametrize("batch_size", [None, 10])
def test_the_batch_size_finder_sets_a_size_that_the_fit_uses(batch_size, tmp_path):
    sizes = []
    note = LambdaCallback(on_train_batch_start=lambda t, m, batch, index: sizes.append(len(batch)))
    model, data = Factors(batch_size=batch_size), InMemory(TRAIN)
    trainer = plain_trainer(default_root_dir=tmp_path, callbacks=[note])
    assert Tuner(trainer).scale_batch_size(model, datamodule=data, init_val=81, max_trials=3) == model.batch_size == 324
    trainer.fit(model, data)
    assert sizes == [324] * 30


def test_a_fitted_model_predicts_a_loader_of_indices():
    model = mcdl.fit(Factors(), TRAIN)
    found = plain_trainer().predict(model, DataLoader(TensorDataset(TEST.rows, TEST.cols), batch_size=100))
    np.testing.assert_allclose(torch.cat(found), predictions(model, TEST))


@pytest.mark.parametrize("make", [Factors, lambda: mcdl.models.Autoencoder([8]), mcdl.models.Bias])
def test_a_compiled_model_trains_like_a_plain_one(make):
    torch.compiler.reset()
    plain = mcdl.fit(make(), TRAIN, max_steps=3)
    compiled = mcdl.fit(torch.compile(make(), backend="aot_eager"), TRAIN, max_steps=3)
    np.testing.assert_allclose(predictions(compiled, TEST), predictions(plain, TEST), atol=1e-4)
    model = make()
    plain_trainer(max_steps=3).fit(torch.compile(model, backend="aot_eager"), InMemory(TRAIN))
    assert model.step_count == 3 and np.isfinite(predictions(model, TEST)).all()


@pytest.mark.parametrize("make", [Factors, lambda: mcdl.models.BayesianFactors(rank=2)])
def test_a_further_fit_on_a_models_own_entries_goes_on_and_does_not_validate_on_them(make):
    model = mcdl.fit(make(), TRAIN, validation=0, max_steps=30)
    before, trainer = predictions(model, TEST), plain_trainer(max_steps=1)
    with pytest.warns(UserWarning, match="without validation"):
        trainer.fit(model, InMemory(TRAIN))
    assert model.step_count == 31 and "val/rmse" not in trainer.callback_metrics
    assert 0 < np.abs(predictions(model, TEST) - before).mean() < 0.2


def test_a_further_fit_has_a_budget_of_its_own():
    model, data = Factors(), InMemory(TRAIN)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*fitted on.*")
        for _ in range(2):
            plain_trainer().fit(model, data)
    assert model.step_count == 60


def test_a_fit_on_other_entries_says_that_it_starts_again():
    model = mcdl.fit(Factors(), TRAIN)
    with pytest.warns(UserWarning, match="starts again"):
        plain_trainer(max_steps=1).fit(model, InMemory(TEST))
    assert model.step_count == 1


def test_an_output_that_would_broadcast_is_refused():
    class Column(Factors):
        def forward(self, rows, cols):
            return super().forward(rows, cols)[:, None]

    with pytest.raises(mcdl.InputError, match=r"one number for each pair, but gave shape \(1296, 1\)"):
        mcdl.fit(Column(), TRAIN)


def test_a_solver_runs_under_a_gradient_scaler():
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    scaled, plain = mcdl.fit("bias", TRAIN, plugins=precision), mcdl.fit("bias", TRAIN)
    np.testing.assert_array_equal(predictions(scaled, TEST), predictions(plain, TEST))
