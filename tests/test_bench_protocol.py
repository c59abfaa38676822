"""Benchmarks follow the model's or the dataset's metric, its validation entries, and its times."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from bench_helpers import builds, mcdl, project, write_ratings  # noqa: F401

from mcdl import bench, load, plots
from mcdl.bench import formats, tables

MORE = """

class Worst(torchmetrics.MeanAbsoluteError):
    higher_is_better = True  # so that following it cannot be mistaken for following the RMSE


class Contrary(Factors):
    monitor = "worst"

    def configure_metrics(self):
        return {"worst": Worst()}


class Upside(Small):
    monitor = "worst"

    def configure_metrics(self):
        return torchmetrics.MetricCollection({"worst": Worst()})


class OwnValidation(Small):
    @property
    def val(self):
        return self.given.select(self.given.cols < 4)


class Clock(mcdl.Completer):
    def __init__(self):
        super().__init__(budget=1, clip=False)

    def build(self, matrix):
        Path("saw.txt").write_text(str(matrix.times is not None))
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, rows, cols, times=None):
        if times is None:
            return 0 * self.weight.expand(len(rows))
        return self.likelihood.standardize(times, rows, cols) + 0 * self.weight


class Timed(Small):
    def splits(self):
        return [replace(part, times=part.values.clone()) for part in super().splits()]
"""


@pytest.fixture(autouse=True)
def more(project):  # noqa: F811
    with Path("own.py").open("a") as file:
        file.write(MORE)


def errors(model, dataset, folder="out"):
    written = pd.read_csv(f"{folder}/predictions/{dataset}/{model}-0.csv")
    return written.prediction - written.value


def test_a_table_follows_the_dataset_s_metric_upwards():
    results = bench.run("own.Upside", ["bias", "mean", "own.Factors"], out="out", validation=True)
    expected = pd.Series({model: errors(model, "own.Upside").abs().mean() for model in results.model})
    table = bench.summary(results).set_index("model")
    assert table.worst.to_dict() == pytest.approx(expected.to_dict())
    assert list(table.index) == list(expected.sort_values(ascending=False).index)
    assert table.difference.iloc[-1] == pytest.approx(expected.min() - expected.max())
    assert "| model | worst | vs " in formats.markdown(tables.sections(results))
    [own] = results.query("model == 'own.Factors'").to_dict("records")
    assert own["worst"] == pytest.approx(max(value for _, value in own["curves"]["val/worst"]))
    line = plots.learning_curves(results).axes[0].lines[-1]
    assert line.get_ydata()[line.get_markevery()] == pytest.approx(own["worst"])
    assert plots.rmse_against_time(results).axes[0].get_ylabel() == "worst"
    released = list(pd.read_csv(Path(__file__).parent / "released/7240382/results/results.csv"))
    columns = list(pd.read_csv("out/results.csv"))
    assert columns[: len(released)] == released and "worst" in columns


def test_a_model_s_metric_scores_the_others_without_training_them_again():
    bench.run("own.Small", "own.Factors", out="out")
    one_run = builds()
    results = bench.run("own.Small", ["own.Factors", "own.Contrary", "mean"], out="out")
    assert builds() == one_run and results.worst.tolist() == pytest.approx(results.mae.tolist())
    table = bench.summary(bench.read("out"))
    assert set(table.monitor) == {"worst"} and table.worst.is_monotonic_decreasing and table.low[1:].notna().all()
    assert pd.read_csv("out/results.csv").worst.notna().all()
    assert set(bench.summary(bench.run("own.Correlated", "own.Contrary")).monitor) == {"pearson"}


def test_tuning_and_the_best_checkpoint_follow_the_monitor():
    study = bench.tune("own.Upside", "own.Factors", "best.yaml", trials=3)
    assert study.best_value == max(trial.value for trial in study.trials)
    assert "validation worst" in Path("best.yaml").read_text()
    assert bench.run("own.Upside", "best.yaml", validation=True).mae[0] == pytest.approx(study.best_value)
    assert mcdl("fit --model own.Contrary --data own.Small --trainer.enable_progress_bar false") == 0
    logged = pd.read_csv("lightning_logs/version_0/metrics.csv")
    assert (
        load("lightning_logs/version_0/checkpoints/best.ckpt").step_count == 1 + logged.step[logged["val/mae"].idxmax()]
    )


def test_quoted_figures_stand_under_their_metrics(monkeypatch):
    quoted = bench.published("ml-100k")[:3].assign(method=list("aba"), source="s", metric=["worst", "worst", "mae"])
    quoted = quoted.assign(value=[1, 2, 3], as_quoted=list("123"), kind="authors", side_information="none")
    monkeypatch.setattr(tables, "published", lambda name: quoted)
    [section] = tables.sections(bench.run("own.Upside", "mean"))
    assert section.cited[["method", "worst", "MAE"]].to_numpy().tolist() == [["b", "2", ""], ["a", "1", "3"]]


@pytest.mark.parametrize("fraction", [1, 0.9])
def test_a_test_run_chooses_its_step_on_the_dataset_s_own_validation_entries(fraction):
    both = [bench.run("own.OwnValidation", "own.Factors", validation=v, fractions=[fraction]) for v in (False, True)]
    assert both[0].curves[0]["val/rmse"] == both[1].curves[0]["val/rmse"]
    assert both[1].entries[0] == (bench.dataset("own.Small").given.cols < 4).sum()


def test_logged_settings_are_the_resolved_ones():
    [settings] = bench.run("own.Small", "dmgcnn", max_steps=1).settings
    assert None not in [settings["init_args"][name] for name in ("rank", "budget", "scaling")]


@pytest.mark.parametrize("options", ["", "--validation", "--folds 2 --seeds 1", "--by-time", "--fractions 0.5"])
@pytest.mark.parametrize("dataset", ["own.Timed", "timed.csv"])
def test_models_see_times_only_on_request(dataset, options, monkeypatch, capsys):
    """Each value is its own time, so a model that gets a scored entry's time is exact."""
    monkeypatch.setattr("mcdl.bench.report.figures", lambda runs: {})
    frame = write_ratings().assign(value=lambda frame: frame.time)
    frame.to_csv("timed.csv", index=False)
    for times in "", "--times":
        assert mcdl(f"bench {dataset} --models own.Clock --no-baselines --out out {options} {times}") == 0
        assert Path("saw.txt").read_text() == str(bool(times))
    results = bench.read("out").set_index("times")
    assert results.rmse[True] < 1e-4 and results.rmse[False] > 0.1
    assert results.side_information[True].endswith("times") and "times" not in results.side_information[False]
    assert Path("out/table.md").read_text().count("entries: measured") == 2
    assert " with times, " in capsys.readouterr().out


def test_times_that_a_dataset_lacks_are_refused(capsys):
    assert mcdl("bench own.Small --models mean --times") == 1
    assert "need a time column" in capsys.readouterr().err


def test_a_split_by_time_validates_on_the_latest_training_entries():
    write_ratings()
    data, blind = (bench.dataset("ratings.csv", by_time=True, times=times) for times in (True, False))
    assert data.train.times.max() <= data.val.times.min() and data.val.times.max() < data.test.times.min()
    assert len(data.val) == round(len(data.given) / 10) == len(data.given) - len(data.train)
    assert torch.equal(blind.val.values, data.val.values) and blind.val.times is blind.test.times is None
    both = [bench.run("ratings.csv", "own.Factors", validation=v, by_time=True).curves[0] for v in (False, True)]
    np.testing.assert_array_equal(both[0]["val/rmse"], both[1]["val/rmse"])


def test_a_model_object_runs_with_its_assigned_settings_and_its_layer_s_code_is_watched():
    Path("layer.py").write_text("import torch\nclass Mine(torch.nn.Tanh): pass\n")
    bench.dataset("own.Small")  # the working folder can now be imported from
    layer, own = (importlib.import_module(name) for name in ("layer", "own"))
    model = own.Factors(widths=layer.Mine())
    model.budget = 3
    assert bench.run("own.Small", {"mine": model}, out="out").steps[0] == 3 and builds()
    bench.run("own.Small", {"mine": model}, out="out")
    assert not builds()
    Path("layer.py").write_text("import torch\nclass Mine(torch.nn.ReLU): pass\n")
    bench.run("own.Small", {"mine": model}, out="out")
    assert builds()
    del sys.modules["layer"]
