from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import mcdl
from mcdl.data import InMemory
from mcdl.models import BayesianFactors, Bias, GaussianProcess, SoftImpute
from mcdl.models.base import top_k
from mcdl.refine import neighbourhood
from mcdl.refine.neighbourhood import Neighbourhood, Surroundings, Timeline
from mcdl.testing import CompleterContract, predictions, ratings, rmse
from mcdl.training import crossfit


class TestRefined(CompleterContract):
    def model(self):
        return mcdl.Refined(Bias(budget=3), folds=4, network_steps=30)


def twins(seed=0, noise=0.1):
    """Columns come in threes that are nearly equal, which offsets cannot see."""
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(80, 30)).repeat(3, 1) + noise * rng.normal(size=(80, 90))
    return mcdl.PartialMatrix.from_dense(cells[:, rng.permutation(90)]).split(0.15)


def moods():
    """Each row rates in a few sittings, each with its own offset."""
    rng = np.random.default_rng(0)
    rows, cols = np.nonzero(rng.random((100, 120)) < 0.5)
    sitting = rng.integers(5, size=len(rows))
    values = rng.normal(size=(100, 5))[rows, sitting] + 0.3 * rng.normal(size=len(rows))
    times = 1.7e9 + 86_400 * sitting + rng.integers(600, size=len(rows))
    return mcdl.PartialMatrix.from_entries(rows, cols, values, times=times).split(0.2)


def refine(train, **settings):
    return mcdl.fit(mcdl.Refined(**{"members": "bias", "folds": 5, "network_steps": 100} | settings), train)


@pytest.fixture(scope="module")
def of_twins():
    return refine(twins()[0])


def test_it_finds_twins_and_knows_its_error(of_twins):
    test = twins()[1]
    assert rmse(of_twins, test) < 0.5 * rmse(of_twins.members[0], test)
    errors, std = of_twins.estimate(test.rows, test.cols) - test.values, of_twins.estimate_std(test.rows, test.cols)
    assert 0.86 < (errors.abs() < 1.645 * std).double().mean() < 0.96
    assert "second stage: 0." in of_twins.summary and of_twins.summary.endswith("kept")


def test_a_kept_stage_is_saved_ranks_and_leaves_unseen_labels_to_the_first(of_twins, tmp_path):
    of_twins.save(tmp_path / "model.ckpt")
    model, test = mcdl.load(tmp_path / "model.ckpt"), twins()[1]
    np.testing.assert_array_equal(predictions(model, test), predictions(of_twins, test))
    assert model.summary == of_twins.summary
    best = model.recommend([3], k=4)
    np.testing.assert_allclose(best["prediction"], model.predict(3, best["col"]), atol=1e-5)
    assert model.predict([3, "new"], [5, 5])[1] == pytest.approx(model.members[0].predict("new", 5)[0])


@pytest.mark.parametrize("scaling", ["global", "rows"])
def test_nothing_is_learned_from_noise(scaling):
    """Any leak of a held-out value into its own inputs would show as a gain."""
    rng = np.random.default_rng(0)
    noise = mcdl.PartialMatrix.from_dense(rng.normal(size=(400, 8)))
    train, test = replace(noise, times=torch.tensor(rng.random(len(noise)))).split(0.1)
    model = refine(train, scaling=scaling, sources=["rows", "columns", "order", "times"])
    assert not model.active and "left out" in model.summary
    np.testing.assert_allclose(predictions(model, test), predictions(model.members[0], test))


def test_times_help_and_a_query_without_one_gets_the_model_that_never_had_any():
    train, test = moods()
    timed, plain = refine(train), refine(replace(train, times=None))
    frame = test.to_frame()
    with_times = timed.predict(frame["row"], frame["col"], times=test.times)
    assert np.sqrt(np.mean((with_times - frame["value"]) ** 2)) < 0.6 * rmse(plain, test)
    assert timed.stage_rmse[1] == plain.stage_rmse[1]
    some = timed.predict(frame["row"], frame["col"], times=test.times.where(test.rows < 50, torch.nan))
    np.testing.assert_allclose(some, np.where(test.rows < 50, with_times, predictions(plain, test)), atol=1e-5)


def test_own_validation_entries_can_leave_the_second_stage_off():
    train, test = twins()
    unlike = replace(test, values=-test.values)
    model = mcdl.fit(mcdl.Refined("bias", folds=5, network_steps=100), train, validation=unlike)
    assert model.selection["step"] == 1 and not model.active


def test_a_datamodules_own_validation_entries_do_so_too():
    train, test = twins()
    data = InMemory(train, validation=replace(test, values=-test.values))
    assert not mcdl.fit(mcdl.Refined("bias", folds=5, network_steps=100), data).active


def test_a_large_column_of_noise_does_not_decide_for_the_others():
    train, test = twins()
    noisy = train.values.where(
        train.cols > 0, 1e6 * torch.randn(len(train), generator=torch.Generator().manual_seed(0))
    )
    model, test = refine(replace(train, values=noisy), scaling="columns"), test.select(test.cols > 0)
    assert rmse(model, test) < 0.5


def test_recommend_corrects_only_a_shortlist(of_twins, monkeypatch):
    whole = of_twins.recommend(k=3)
    monkeypatch.setattr(top_k, "SHORTLIST", 0)
    short = of_twins.recommend(k=3)
    np.testing.assert_allclose(short["prediction"], of_twins.predict(short["row"], short["col"]), atol=1e-5)
    assert (short["prediction"] <= whole["prediction"] + 1e-5).all() and (short["col"] != whole["col"]).any()


def test_a_member_that_needs_early_stopping_is_stopped():
    train, test = ratings()
    model = refine(train, members=SoftImpute(), folds=1)
    assert 0 < model.steps[0] <= model.members[0].budget and rmse(model, test) < 0.5


def test_every_fold_makes_the_choices_of_the_final_fit():
    made = []

    class Fickle(Bias):
        def defaults_for(self, stats):
            return {"scaling": "rows" if stats.entries == 1440 else "columns"}

        def build(self, matrix):
            made.append(self.scaling)
            super().build(matrix)

    refine(ratings()[0], members=Fickle(), folds=2, network_steps=0)
    assert made == ["rows"] * 4


@pytest.mark.parametrize("cells_per_entry", [0, 32])  # by search, and by table
def test_the_tokens_are_the_first_entries_along_each_list(cells_per_entry, monkeypatch):
    monkeypatch.setattr(neighbourhood, "CELLS_PER_ENTRY", cells_per_entry)
    train, test = ratings()
    train = replace(train, values=train.values.float())
    surroundings, cells = Surroundings(train, 40), train.to_dense()
    surroundings.fit(train, torch.zeros(len(Surroundings.cells(train)[0])))
    ones = torch.ones(len(test))
    tokens = Neighbourhood(train, surroundings, None).describe(
        ["rows", "columns"], test.rows, test.cols, None, 0 * ones, ones
    )[1]
    for query, (i, j) in enumerate(zip(test.rows.tolist(), test.cols.tolist(), strict=True)):
        along = cells[surroundings.sides[0].nearest[i], j], cells[i, surroundings.sides[1].nearest[j]]
        for found, wanted in zip(tokens, along, strict=True):
            np.testing.assert_allclose(found.features[found.queries == query, 1], wanted[~np.isnan(wanted)][:16], 1e-3)


def test_a_timeline_stays_in_its_row_and_skips_entries_without_a_time():
    line = Timeline(torch.tensor([0, 1, 1, 1, 1, 2]), torch.tensor([5, 9, 1, torch.nan, 4, 5]).double())
    entries = line.around(torch.tensor([1, 1, 3]), torch.tensor([5, 99, 5]).double(), 4)[0]
    assert entries.tolist() == [[2, 4, 1, -1], [4, 1, -1, -1], [-1] * 4]


def test_folds_are_disjoint_tenths():
    masks = torch.stack(crossfit.folds(ratings()[0], 10, 0))
    assert (masks.sum(0) == 1).all() and (masks.sum(1) == 144).all()


def test_the_first_member_stays_alone_unless_another_clearly_gains():
    errors = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0)).double()
    assert crossfit.proven_weights(errors[:, :1] + 0.01 * errors[:, 1:] * torch.tensor([1, 0])).tolist() == [1, 0]
    assert crossfit.proven_weights(errors).tolist() == pytest.approx([0.5, 0.5], abs=0.05)
    assert crossfit.proven_weights(errors * torch.tensor([20, 1])).tolist() == [0, 1]


def test_a_steady_gain_counts_beside_a_few_large_errors():
    before = torch.ones(2000).index_fill(0, torch.arange(4), 30)
    after = (0.8 * before).index_copy(0, torch.arange(4), torch.tensor([5.0, 5, 40, 42]))
    assert crossfit.gains(before, after) and not crossfit.gains(before, after.index_fill(0, torch.tensor(0), 50))


def test_one_outlier_does_not_weed_out_the_first_member():
    errors = torch.randn(500, 3, generator=torch.Generator().manual_seed(0)).double() * torch.tensor([1, 1, 30])
    errors[0, 0] = 500
    assert crossfit.contenders(errors) == [0, 1] and crossfit.contenders(errors.flip(1)) == [1]


def small_auto(**settings):
    sampler = BayesianFactors(rank=3, width=4, landmarks=4, draws=4, budget=20)
    members = [
        sampler,
        sampler.clone(link="identity"),
        sampler.clone(link="ordinal"),
        GaussianProcess(budget=6),
        GaussianProcess(folded=False, budget=6),
        Bias(budget=3),
    ]
    return mcdl.Auto(members, **{"folds": 1} | settings)


class TestAuto(CompleterContract):
    def model(self):
        return small_auto()


def test_auto_takes_the_gaussian_process_for_sensors_only():
    rng, hours = np.random.default_rng(0), np.arange(240)
    cells = 3 * np.sin(hours * np.pi / 12 + rng.random((10, 1))) + 0.2 * rng.normal(size=(10, 240)).cumsum(1)
    frame = pd.DataFrame(cells, columns=pd.date_range("2024-01-01", periods=240, freq="h"))
    train, test = mcdl.PartialMatrix.from_dense(frame).split(0.3)
    model = mcdl.fit(small_auto(), train)
    assert model.tried == ["bayes", "gp", "gp (not folded)", "bias"] and model.weights[1:3].sum() > 0.7
    assert rmse(model, test) < 0.4 and "gp: 0." in model.summary
    assert mcdl.fit(small_auto(), ratings()[0]).tried == ["bayes", "bias"]
    stars = replace(ratings()[0], values=ratings()[0].values.mul(2).round())
    assert mcdl.fit(small_auto(), stars, max_steps=1).tried == ["bayes", "bayes (ordinal link)", "bias"]


def test_auto_folds_in_new_rows_even_if_only_the_offsets_have_a_weight():
    train, test = ratings()
    model = mcdl.fit(small_auto(), train)
    wanted = model.members[0].fold_in(test)
    model.weights.copy_(torch.tensor([0, 1]))
    assert model.needed() == [1, 0]
    np.testing.assert_allclose(model.fold_in(test), wanted, atol=1e-4)
