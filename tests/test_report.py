import base64
import json
import re
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bench_helpers import mcdl, project  # noqa: F401
from markdown_it import MarkdownIt
from scipy import stats
from torchmetrics import SpearmanCorrCoef

from mcdl import InputError, PartialMatrix, bench, plots
from mcdl.bench import formats, intervals, metrics, tables
from mcdl.nn.metrics import Metrics

pytestmark = pytest.mark.usefixtures("project")
NAME = "=[bold]<script>|*a*_$x^$&%#\\input{b}~\x1b[2J"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name == "src"]

    def handle_data(self, data):
        self.texts.append(data)


def runs(predictions, matrix, seeds=(0,), own=None):
    found = metrics.scores(predictions, matrix, Metrics(own)) | metrics.breakdown(predictions, matrix, matrix)
    found |= {"monitor": "rmse", "dataset_monitor": None, "finished": ""}
    return pd.DataFrame({"seed": seed} | found for seed in seeds)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("rmse", lambda p, v: np.sqrt(np.mean((p - v) ** 2))),
        ("mae", lambda p, v: np.mean(np.abs(p - v))),
        ("rank", lambda p, v: stats.spearmanr(p, v).statistic),
    ],
)
def test_the_interval_matches_scipy_s_paired_bootstrap_over_entries(name, oracle):
    rng = np.random.default_rng(0)
    matrix = PartialMatrix.from_dense(rng.standard_normal((50, 40)))
    truth, own = matrix.values.numpy(), {"rank": SpearmanCorrCoef()} if name == "rank" else None
    shared = truth + rng.standard_normal(len(matrix))
    a, b = shared + 0.5 * rng.standard_normal(len(matrix)), shared + 0.1 * rng.standard_normal(len(matrix))

    def gap(x, y, values):
        return oracle(x, values) - oracle(y, values)

    np.random.seed(0)
    expected = stats.bootstrap((a, b, truth), gap, paired=True, n_resamples=500, method="percentile")
    found = bench.compare(runs(a, matrix, own=own), runs(b, matrix, own=own), name)
    assert found.difference == pytest.approx(gap(a, b, truth), abs=1e-5)
    assert found[1:] == pytest.approx(tuple(expected.confidence_interval), abs=0.5 * expected.standard_error)
    # More seeds on the same test entries are not more evidence about those entries.
    assert bench.compare(*(runs(p, matrix, range(5), own) for p in (a, b)), name) == pytest.approx(found)


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("noise", [(1, 0, 0), (0, 1, 0), (1, 0.5, 1), (1, 1, 10)], ids=str)
def test_equally_good_models_get_a_false_win_about_one_time_in_twenty(seeds, noise):
    """The noise of the entries, that of entries under one seed, and that of a seed as a whole."""
    rng, wins = np.random.default_rng(0), 0
    for _ in range(1000):
        blocks = noise[0] * rng.standard_normal(128) + noise[1] * rng.standard_normal((seeds, 128))
        blocks = blocks + noise[2] * rng.standard_normal((seeds, 1)) / 128**0.5
        shifts = (blocks.sum(1, keepdims=True) - blocks) / 127 - blocks.mean(1, keepdims=True)
        wins += intervals.Difference.of(blocks.mean(1), shifts).is_significant()
    assert 20 <= wins <= 70


def test_a_run_of_the_first_release_gets_the_interval_that_it_would_get_today():
    old = bench.read(Path(__file__).parent / "released/7240382/results").set_index("model", drop=False)
    truth, new = bench.dataset("own.Small").test, {}
    for name in "mean", "bias":
        saved = pd.read_csv(Path(__file__).parent / f"released/7240382/results/predictions/own.Small/{name}-0.csv")
        new[name] = runs(saved.prediction.to_numpy(), truth)
    expected = bench.compare(new["mean"], new["bias"])
    assert bench.compare(old.loc[["mean"]], old.loc[["bias"]]) == pytest.approx(expected, rel=1e-4)
    assert bench.compare(old.loc[["mean"]], new["bias"]) == pytest.approx(expected, rel=1e-4)
    record = json.loads((Path(__file__).parent / "released/7240382/results/runs/own.Small/bias-0.json").read_text())
    assert all(old.loc["bias", key] == value for key, value in record.items() if key not in ("format", "blocks"))


def test_runs_on_different_entries_are_not_paired():
    first, second = (PartialMatrix.from_dense(np.full((3, 3), value)) for value in (0.0, 1.0))
    with pytest.raises(InputError, match="same entries"):
        bench.compare(runs(np.ones(9), first), runs(np.ones(9), second))


def test_folders_merge_and_a_repeated_run_counts_once(capsys):
    bench.run("own.Small", ["mean", "bias"], [0], "all/a")
    bench.run("own.Small", ["mean", "bias"], [0, 1], "all/b")
    shutil.rmtree("all/b/predictions")
    assert mcdl("report all/a all/b --against mean") == 0
    assert len(pd.read_csv("report/results.csv")) == len(bench.read("all")) == 4
    printed = capsys.readouterr().out
    assert "vs mean" in printed and "no verdict" not in printed
    assert "one seed: no verdict" in formats.markdown(tables.sections(bench.read("all/a")))
    assert mcdl("report all --against nope") == mcdl("report report") == 1


def test_quoted_figures_stand_apart_and_only_beside_standard_test_runs():
    assert bench.published("ml-100k-monti").rmse.equals(bench.published("ml-100k").rmse)
    results = bench.run("own.Small", "mean").assign(dataset="ml-100k")
    measured, quoted = formats.markdown(tables.sections(results)).split("quoted from others")
    assert "GLocal-K" not in measured
    assert "| Nuclear norm | 0.973 | none | unconfirmed |" in quoted and "| MG-GAT | 0.890 |" in quoted
    for other in results.assign(part="validation"), results.assign(dataset="ml-100k@5fold"):
        assert "quoted" not in formats.markdown(tables.sections(other))


def test_a_user_s_file_does_not_borrow_a_benchmark_s_figures():
    bench.dataset("own.Small").given.to_frame().to_csv("douban.csv", index=False)
    assert not len(bench.published(bench.run("douban.csv", "mean").dataset[0]))


def test_names_stay_text_everywhere(capsys):
    results = bench.run("own.Small", {NAME: "own.Factors"}, out="out", baselines=True).assign(dataset=NAME)
    page = Page(bench.write_report(results, "out").read_text())
    assert "script" not in page.tags and NAME in page.texts
    assert len(page.sources) == 3
    for source in page.sources:
        assert ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))).tag

    shown = NAME.replace("\x1b", "\\x1b")
    formats.show(tables.sections(results))
    assert f"\n{shown} " in capsys.readouterr().out
    rendered = Page(MarkdownIt("commonmark").enable("table").render(Path("out/table.md").read_text()))
    assert shown in rendered.texts and rendered.tags == {"h3", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    line = next(line for line in Path("out/table.tex").read_text().splitlines() if line.startswith("="))
    name = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "", line.split(" & ")[0])
    assert not set(name) & set("\\&%$#_{}~^<>|")
    assert f"'{NAME}" in set(pd.read_csv("out/results.csv").model)
    assert len(list(Path("out/predictions/own.Small").iterdir())) == 3


def test_the_plots_show_the_results():
    results = bench.run("own.Small", ["bias", "own.Factors"], 2, "out", fractions=[0.5, 1], max_steps=20)
    own = results.query("model == 'own.Factors'")
    full = own.query("fraction == 1")
    point = plots.rmse_against_time(full).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(point, [[full.seconds.mean(), full.rmse.mean()]])
    [curve] = plots.learning_curves(results.query("fraction == 1")).axes[0].lines
    np.testing.assert_allclose(curve.get_xydata(), full.curves.iloc[0]["val/rmse"])
    [line] = plots.rmse_by(own, "density").axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), np.c_[[20, 40], own.groupby("fraction").rmse.mean()])
    [line] = plots.rmse_by(full[:1], "degree").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), [rmse for _, rmse, _ in full.by_degree.iloc[0]])
    written = pd.read_csv("out/predictions/own.Small/bias-0.csv")
    assert plots.predicted_against_true(written).axes[0].collections[0].get_array().sum() == len(written)


def test_without_the_option_wandb_and_optuna_are_not_imported(monkeypatch):
    for name in "wandb", "optuna":
        monkeypatch.setitem(sys.modules, name, None)
    for name in "mcdl.bench.tracking", "mcdl.bench.tuning":
        monkeypatch.setitem(sys.modules, name, None)
    assert mcdl("bench own.Small --models mean") == mcdl("fit --config mean --data own.Small") == 0


def test_a_plot_of_one_model_has_room_for_it():
    results = bench.run("own.Small", ["mean"], 2)
    for seconds in 0.042, 0.39, 0.5:
        low, high = plots.rmse_against_time(results.assign(seconds=seconds)).axes[0].get_xlim()
        assert low < seconds / 1.5 and high > seconds * 1.5
