"""The parts that a model or a dataset replaces: likelihood, metrics, validation entries and times."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from test_lightning import Factors
from torch import nn
from torchmetrics import MeanMetric, MetricCollection, R2Score
from torchmetrics.classification import BinaryAUROC

import mcdl
from mcdl.data import InMemory
from mcdl.testing import plain_trainer, predictions, ratings

TRAIN, TEST = ratings()


class Bernoulli(mcdl.nn.Likelihood):
    def loss(self, outputs, targets):
        return F.binary_cross_entropy_with_logits(outputs, targets)

    def mean(self, outputs, rows, cols):
        return outputs.sigmoid()


class Logistic(Factors):
    monitor = "auroc"

    def configure_likelihood(self):
        return Bernoulli()

    def configure_metrics(self):
        return MetricCollection({"auroc": BinaryAUROC()})


class Explained(InMemory):
    monitor = "r2"

    def configure_metrics(self):
        return {"r2": R2Score()}


class Drift(mcdl.Completer):
    def build(self, matrix):
        self.slope = nn.Parameter(torch.zeros(()))

    def forward(self, rows, cols, times=None):
        return self.slope * (torch.zeros(len(rows)) if times is None else times.float())


def test_a_likelihood_and_a_metric_of_ones_own(tmp_path):
    train, test = (replace(part, values=(part.values > 3.5).double()) for part in (TRAIN, TEST))
    model = mcdl.fit(Logistic(budget=80, validate_every=5), train)
    found, selection = predictions(model, test), model.selection
    assert 0 < found.min() < found.max() < 1 and roc_auc_score(test.values, found) > 0.8
    assert selection["monitor"] == "auroc" and selection["auroc"] == max(score for _, score in selection["curve"])
    logged = plain_trainer().test(model, InMemory(train, test), verbose=False)[0]
    assert logged["test/auroc"] == pytest.approx(roc_auc_score(test.values, found), abs=1e-6)
    assert model.predict("nobody", model.matrix.col_labels).mean() == pytest.approx(
        float(train.values.mean()), abs=0.03
    )
    top = model.recommend(["user1"], 3)
    np.testing.assert_allclose(top["prediction"], model.predict("user1", top["col"]), atol=1e-6)
    model.save(tmp_path / "model.ckpt")
    np.testing.assert_array_equal(predictions(mcdl.load(tmp_path / "model.ckpt"), test), found)


@pytest.mark.parametrize(("monitor", "followed", "best"), [(None, "r2", max), ("val/mae", "mae", min)])
def test_selection_follows_the_models_metric_or_else_the_datasets(monitor, followed, best):
    selection = mcdl.fit(Factors(30, 0.2, validate_every=1, monitor=monitor), Explained(TRAIN)).selection
    assert selection["monitor"] == followed and 1 < selection["step"] < 30
    assert selection[followed] == best(score for _, score in selection["curve"])


def test_a_monitor_must_be_a_metric_with_a_direction():
    class Vague(Factors):
        def configure_metrics(self):
            return {"vague": MeanMetric()}

    for monitor, message in ("rsme", "choose from: rmse, mae, vague"), ("vague", "higher_is_better"):
        with pytest.raises(mcdl.InputError, match=message):
            mcdl.fit(Vague(monitor=monitor), TRAIN)


def test_own_validation_entries_select_and_then_join_the_final_fit():
    frame = pd.concat([TEST.to_frame(), pd.DataFrame({"row": ["late"], "col": [99], "value": [5.0]})])
    own = mcdl.PartialMatrix.from_frame(frame)
    model = mcdl.fit(Factors(), TRAIN, validation=own)
    alone = mcdl.fit(Factors(), TRAIN, validation=0, max_steps=model.selection["step"])
    assert model.selection["mae"] == pytest.approx(np.abs(predictions(alone, own) - own.values.numpy()).mean())
    both = pd.concat([TRAIN.to_frame(), frame])
    assert sorted(model.matrix.to_frame().itertuples(index=False)) == sorted(both.itertuples(index=False))


def test_own_validation_entries_must_be_apart():
    with pytest.raises(mcdl.InputError, match="144 of the validation entries"):
        mcdl.fit("bias", TRAIN, validation=TRAIN.split(0.1)[1])


def test_a_data_modules_own_validation_entries_leave_its_training_entries():
    class LastColumns(InMemory):
        @property
        def val(self):
            return self.given.select((self.given.cols > 40) & (self.given.rows > 30))

    data = LastColumns(TRAIN)
    assert len(data.train) + len(data.val) == len(TRAIN) and not data.train.contains(data.val).any()
    assert mcdl.fit(Factors(), data).selection == mcdl.fit(Factors(), data.train, validation=data.val).selection


@pytest.mark.parametrize(
    "times",
    [
        [30, 10, 20, 40, None],
        pd.to_datetime([30, 10, 20, 40, None], unit="s"),
        pd.to_datetime([30, 10, 20, 40, None], unit="s", utc=True).tz_convert("Asia/Tokyo"),
        np.array([30, 10, 20, 40, "NaT"], "datetime64[s]"),
        [f"1970-01-01T00:00:{second}" for second in (30, 10, 20, 40)] + [None],
    ],
)
def test_times_stay_with_their_entries(times):
    frame = pd.DataFrame({"when": times, "user": [*"cabcd"], "item": 1, "rating": [3, 1, 2, 4, 5]})
    matrix = mcdl.PartialMatrix.from_frame(frame, times="when", duplicates="last")
    np.testing.assert_array_equal(matrix.times, [10, 20, 40, np.nan])
    np.testing.assert_array_equal(matrix.select(matrix.values % 2 == 0).times, [20, 40])
    assert mcdl.PartialMatrix.from_state(matrix.state()).equals(matrix)
    assert not replace(matrix, times=None).equals(matrix)


@pytest.mark.parametrize("times", [["01/02/2024", "x"], [1.0, np.inf], [1]])
def test_bad_times_are_refused(times):
    with pytest.raises(mcdl.InputError, match="times"):
        mcdl.PartialMatrix.from_entries([0, 1], [0, 0], [1, 2], times=times)


def test_a_model_reads_times_in_training_validation_and_prediction():
    times = torch.linspace(-1, 1, len(TRAIN)).double()[torch.randperm(len(TRAIN), generator=torch.manual_seed(0))]
    model = mcdl.fit(Drift(lr=0.1, budget=100, batch_size=500), replace(TRAIN, values=2 * times, times=times))
    assert model.selection["rmse"] < 0.05
    np.testing.assert_allclose(model.predict("user1", [1, 2], times=[-0.5, 0.5]), [-1, 1], atol=0.05)
    np.testing.assert_allclose(model.predict("user1", [1, 2]), 0, atol=0.05)


def test_pairs_with_no_known_label_are_refused_but_one_cold_pair_is_not():
    model = mcdl.fit("bias", TRAIN)
    with pytest.raises(mcdl.InputError, match="swapped"):
        model.predict([1, 2], ["user1", "user2"])
    assert model.predict("nobody", 999) == pytest.approx(float(TRAIN.values.mean()), abs=0.1)
