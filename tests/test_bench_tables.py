"""The table for a paper: verdicts, the models × datasets table, grids, and the side information."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bench_helpers import mcdl, project  # noqa: F401

from mcdl import InputError, bench, plots
from mcdl.bench import intervals, metrics, tables
from mcdl.nn.metrics import Metrics

pytestmark = pytest.mark.usefixtures("project")
READERS = """

class ReadsGraph(Factors):
    def loss(self, batch):
        return super().loss(batch) + 0 * self.matrix.col_graph.edge_weight.sum()


class Featured(Small):
    def splits(self):
        return [replace(part, row_features=torch.eye(40)) for part in super().splits()]


class ReadsFeatures(Factors):
    def build(self, matrix):
        super().build(matrix)
        self.features = matrix.select(matrix.rows > 0).row_features
"""


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("mcdl.bench.report.figures", lambda runs: {})


def made_up(scores, shifts):
    """A results table from (models, seeds) scores, and their jackknife shifts."""
    same = {"dataset": "d", "part": "test", "graphs": True, "times": False, "family": "d", "source": "s", "recipe": "r"}
    same |= {"scored": "", "monitor": "rmse", "dataset_monitor": None, "finished": "", "side_information": "none"}
    return pd.DataFrame(
        same
        | {"model": f"m{k}", "seed": seed, "rmse": score, "mae": score, "seconds": 1.0, "grid": None}
        | {"metrics": {"rmse": {"higher_is_better": False, "jackknife": list(shifts[k, seed])}}}
        for (k, seed), score in np.ndenumerate(scores)
    )


def noise(rng, models, seeds):
    blocks = rng.standard_normal((models, 1, 128)) + 0.1 * rng.standard_normal((models, seeds, 128))
    return blocks.mean(2), (blocks.sum(2, keepdims=True) - blocks) / 127 - blocks.mean(2, keepdims=True)


def test_a_table_of_equal_models_seldom_holds_any_win():
    rng, corrected, uncorrected = np.random.default_rng(0), 0, 0
    for _ in range(60):
        results = made_up(*noise(rng, 6, 3))
        table = bench.summary(results)
        assert table.significant.equals(table.low > 0)
        corrected += table.significant.any()
        uncorrected += bench.compare(*(results[results.model == name] for name in table.model.iloc[[-1, 0]])).low > 0
    assert corrected <= 6 and uncorrected >= 15


@pytest.mark.parametrize("seeds", [2, 3])
def test_seeds_that_agree_by_chance_give_no_false_win_among_many(seeds):
    rng, wins = np.random.default_rng(0), 0
    for _ in range(300):
        blocks = rng.standard_normal((6, seeds, 128)) + rng.standard_normal((6, seeds, 1)) / 128**0.5
        scores, shifts = blocks.mean(2), (blocks.mean(2, keepdims=True) - blocks) / 127
        pairs = combinations(range(6), 2)
        family = [intervals.Difference.of(scores[i] - scores[j], shifts[i] - shifts[j]) for i, j in pairs]
        alpha = intervals.holm(family)
        wins += any(gap.is_significant(alpha) for gap in family)
    assert wins <= 21


def test_the_verdicts_are_those_of_holm_s_sorted_p_values():
    from scipy import stats

    rng = np.random.default_rng(0)
    for _ in range(50):
        means = rng.normal(2.5, 1, 6)
        family = [intervals.Difference(mean, np.array([1.0, 0]), np.array([20, 2]), 3) for mean in means]
        p = np.sort(2 * stats.t.sf(abs(means), 20))
        alpha = intervals.holm(family)
        assert sum(one.is_significant(alpha) for one in family) == np.cumprod(p < 0.05 / np.arange(6, 0, -1)).sum()


def test_briefly_trained_factorisations_that_differ_in_their_start_seldom_win():
    data, rng, runs = bench.dataset("synthetic"), np.random.default_rng(0), []
    cells, test = np.nan_to_num(data.given.to_dense()), data.test
    for _ in range(30):
        basis = np.linalg.qr(cells @ (cells.T @ (cells @ rng.standard_normal((cells.shape[1], 8)))))[0]
        found = metrics.scores(3 * (basis @ basis.T @ cells)[test.rows, test.cols], test, Metrics())
        runs.append((found["rmse"], np.array(found["metrics"]["rmse"]["jackknife"])))
    draws = [rng.permutation(30)[:6].reshape(2, 3) for _ in range(500)]
    gaps = [intervals.paired(*({seed: runs[k] for seed, k in enumerate(own)} for own in two)) for two in draws]
    assert np.mean([gap.is_significant() for gap in gaps]) < 0.07


def test_one_seed_gives_no_verdict():
    scores, shifts = noise(np.random.default_rng(0), 2, 2)
    results = made_up(scores + np.c_[[1, 9]], shifts)
    assert bench.summary(results).significant.tolist() == [False, True]
    assert not bench.summary(results[results.seed == 0]).significant.any()
    assert "†" not in bench.leaderboard(results[results.seed == 0]).to_string()


def test_one_table_has_all_models_and_datasets_in_every_format(capsys):
    assert mcdl("bench synthetic own.Correlated --models grals --seeds 3 --max-steps 3") == 0
    assert "synthetic RMSE ↓" in capsys.readouterr().out
    head, _, *body = Path("results/table.md").read_text().split("\n\n")[1].splitlines()
    cells = pd.DataFrame([line[2:-2].split(" | ") for line in body], columns=head[2:-2].split(" | ")).set_index("model")
    assert set(cells) == {"synthetic RMSE ↓", "own.Correlated pearson ↑"} and set(cells.index) == {
        "mean",
        "bias",
        "grals",
    }
    own = pd.read_csv("results/results.csv").query("dataset == 'synthetic' and model == 'grals'").rmse
    best = f"{own.mean():.4f} ± {own.std():.4f}"
    assert cells["synthetic RMSE ↓"]["grals"] == f"**{best}**" and cells["synthetic RMSE ↓"]["mean"].endswith("†")
    assert cells["own.Correlated pearson ↑"].str.startswith("**").to_dict() == {"mean": 0, "bias": 0, "grals": 1}
    latex = Path("results/table.tex").read_text()
    assert rf"\textbf{{{best}}}".replace("±", r"$\pm$") in latex and r"$^\dagger$ " in latex and latex.isascii()
    assert f"<b>{best}</b>" in Path("results/report.html").read_text()


def test_a_leaderboard_has_each_recipe_beside_its_quoted_figure_and_its_time():
    results = bench.run("own.Small", {"mean": "mean", "gmc-paper": "bias"}).assign(dataset="ml-100k", seconds=12.0)
    table = bench.leaderboard(results).set_index("model")
    assert table["ml-100k quoted"].to_dict() == {"mean": "", "gmc-paper": "0.996"}
    assert table["ml-100k seconds"].tolist() == ["12", "12"]
    assert not bench.leaderboard(results.assign(part="validation")).filter(like="quoted").size


def test_a_grid_gives_an_ablation_table_and_a_sensitivity_plot():
    assert mcdl("bench own.Small --models own.Factors --grid rank=1,2 lr=1e-3,0.1 --seeds 2 --max-steps 5") == 0
    results = bench.read("results")
    [section] = tables.sections(results)
    table = section.measured.set_index(["model", "model.rank", "model.lr"])
    assert len(table) == 6 and ("bias", "", "") in table.index
    Path("r.yaml").write_text("model: {class_path: own.Factors, init_args: {rank: 2, lr: 0.1}}")
    alone = bench.run("own.Small", "r.yaml", 2, max_steps=5).rmse.mean()
    assert float(table.RMSE["own.Factors", "2", "0.1"].split()[0]) == pytest.approx(alone, abs=1e-3)
    by_rank, by_lr = plots.sensitivity(results).axes
    lines = {bars.get_label().strip(): bars.lines[0].get_xydata() for bars in by_lr.containers}
    assert lines["own.Factors, rank=2"][1] == pytest.approx([0.1, alone])
    assert (by_rank.get_xscale(), by_lr.get_xscale()) == ("linear", "log")
    assert Path("results/sensitivity.pdf").read_bytes().startswith(b"%PDF")


def test_a_grid_takes_any_values_and_refuses_unknown_settings(capsys):
    assert mcdl("bench own.Small --models own.Factors --grid widths=[1,2],[3] clip=true,false --max-steps 1") == 0
    ticks = [
        [tick.get_text() for tick in axes.get_xticklabels()] for axes in plots.sensitivity(bench.read("results")).axes
    ]
    assert [set(own) for own in ticks] == [{"[1, 2]", "[3]"}, {"True", "False"}]
    for grid, message in ("rnak=1,2", "has a setting 'rnak'"), ("rank", "NAME=A,B"), ("rank=[1", "cannot read"):
        assert mcdl(f"bench own.Small --models own.Factors --grid {grid}") == 1
        assert re.search(message, capsys.readouterr().err)
    with pytest.raises(InputError, match="lr must be positive"):
        bench.run("own.Small", "own.Factors", grid={"lr": [0.1, -1]})


def test_side_information_is_what_the_model_read():
    with Path("own.py").open("a") as file:
        file.write(READERS)
    expected = {"own.ReadsGraph": "graphs", "own.Factors": "none", "own.ReadsFeatures": "features", "bias": "none"}
    expected |= {"grals": "graphs", "bayes": "graphs+features", "dae": "none"}
    results = bench.run("own.Featured", list(expected), max_steps=1, checkpoints=True)
    assert results.set_index("model").side_information.to_dict() == expected
