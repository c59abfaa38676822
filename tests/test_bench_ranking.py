"""`bench`, `tune` and `fit` on one-class data, and on values with a ranking metric."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bench_helpers import builds, mcdl, project, write_ratings  # noqa: F401
from scipy import stats

from mcdl import bench, load
from mcdl.bench import metrics, runner
from mcdl.bench.runner import FailedRuns
from mcdl.bench.sources import SPLITS

pytestmark = pytest.mark.usefixtures("project")
PAIRWISE = '''

class Pairwise(Factors):
    """A model of values that learns only to rank, so its RMSE is at its best before it has learned anything."""

    def __init__(self, budget=60, **kwargs):
        super().__init__(budget=budget, patience=None, clip=False, **kwargs)

    def loss(self, batch):
        margins = batch.sample(self.u, self.v) * batch.values
        return torch.nn.functional.softplus(-margins / 10).mean()


class Asks(Pairwise):
    monitor = "recall@3"
'''


@pytest.fixture(autouse=True)
def quick(project, monkeypatch):  # noqa: F811
    monkeypatch.setattr("mcdl.bench.report.figures", lambda runs: {})
    with Path("own.py").open("a") as file:
        file.write(PAIRWISE)


def recall(lists, held_out, k):
    listed = lists[lists["rank"] <= k].groupby("row").col.agg(set)
    return np.mean([cols.isin(listed[row]).mean() for row, cols in held_out.to_frame().groupby("row").col])


def test_implicit_scores_the_saved_lists_at_every_k(capsys):
    assert mcdl("bench synthetic --implicit --models ials --ranking 5 50 --seeds 2") == 0
    results, data = pd.read_csv("results/results.csv"), bench.dataset("synthetic", implicit=True)
    assert set(results.model) == {"popular", "ials"} and results.rmse.isna().all() and results["ndcg@20"].gt(0).all()
    lists = pd.read_csv("results/predictions/synthetic@implicit/ials-0.csv")
    assert lists.merge(data.given.to_frame(), on=["row", "col"]).empty and lists["rank"].max() == 50
    [run] = bench.read("results").query("model == 'ials' and seed == 0").to_dict("records")
    assert [run[f"recall@{k}"] for k in (5, 20, 50)] == pytest.approx(
        [recall(lists, data.test, k) for k in (5, 20, 50)]
    )
    assert (
        run["steps"] == max(run["curves"]["val/ndcg@5"], key=lambda point: point[1])[0]
        and run["curves"]["val/recall@50"]
    )
    printed = capsys.readouterr().out
    assert "NDCG@5" in printed and "Recall@20" in printed and "RMSE" not in printed
    assert mcdl("bench synthetic --implicit --models ials --ranking 5 50 --seeds 2") == 0
    assert capsys.readouterr().err.count("from an earlier run") == 4


def test_equal_values_are_one_class_and_get_their_own_default_models(monkeypatch):
    monkeypatch.setitem(runner.DEFAULT_MODELS, True, ["itemknn"])
    monkeypatch.setitem(runner.DEFAULT_MODELS, False, ["bias"])
    write_ratings()[["row", "col"]].assign(value=0.1).to_csv("ones.csv", index=False)
    results = bench.run(["ones.csv", "ratings.csv"], baselines=True, out="out")
    assert results.groupby("dataset").model.agg(set).to_dict() == {
        "ones": {"popular", "itemknn"},
        "ratings": {"mean", "bias"},
    }
    assert results["recall@20"][1] == bench.run("ratings.csv", "itemknn", implicit=True)["recall@20"][0]
    assert list(bench.leaderboard(results, seconds=False)) == ["model", "ones NDCG@20 ↑", "ratings RMSE ↓"]
    with pytest.raises(FailedRuns, match="predicts values"):
        bench.run("ones.csv", "bias")
    with pytest.raises(FailedRuns, match="--implicit"):
        bench.run("ratings.csv", "ease")


@pytest.mark.parametrize("split", ["", "--by-time", "--split leave-last-out"])
def test_a_log_with_repeats_scores_as_the_clean_file_does(split):
    frame = write_ratings()
    frame[["row", "col", "time"]].to_csv("clean.csv", index=False)
    pd.concat([frame, frame[::3].assign(value=7.0, time=0)]).to_csv("log.csv", index=False)
    assert (
        mcdl(f"bench clean.csv --models popular {split}")
        == mcdl(f"bench log.csv --implicit --models popular {split}")
        == 0
    )
    results = pd.read_csv("results/results.csv")
    assert len(results) == 2 and results["ndcg@20"].nunique() == results.scored.nunique() == 1


def test_auto_is_benchmarked_tuned_and_fitted_as_its_ranking_model():
    [run] = bench.run("own.Clicks", "auto", max_steps=2).to_dict("records")
    bench.tune("own.Clicks", "auto", "best.yaml", trials=1, max_steps=2)
    assert run["settings"]["class_path"] in Path("best.yaml").read_text() and run["recall@20"] > 0.5
    assert mcdl("fit --config auto --data own.Clicks --trainer.max_steps 2 --trainer.enable_progress_bar false") == 0
    assert load("lightning_logs/version_0/checkpoints/last.ckpt").one_class


@pytest.mark.parametrize("split", [None, *SPLITS])
def test_relevant_keeps_only_the_higher_values_under_any_split(split):
    frame = write_ratings()
    data = bench.dataset("ratings.csv", implicit=True, relevant=0.0, split=split)
    parts = [data.train, data.val, data.test]
    kept = pd.concat(part.to_frame() for part in parts).merge(frame, on=["row", "col"])
    assert all(part.one_class for part in parts) and len(kept) == (frame.value >= 0).sum() and kept.value_y.min() >= 0


def test_the_interval_is_the_paired_one_over_users():
    rng = np.random.default_rng(0)
    first = rng.random(3000)
    second = first + rng.normal(0.01, 0.2, 3000)
    runs = [
        pd.DataFrame([metrics.list_scores(pd.DataFrame({"ndcg@20": own})) | {"seed": 0, "scored": ""}])
        for own in (first, second)
    ]
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert bench.compare(*runs, "ndcg@20")[1:] == pytest.approx(tuple(expected), abs=1e-3)


def test_a_model_of_values_is_selected_and_tuned_on_the_ranking():
    by_rmse, by_ndcg = (
        bench.run("own.Small", "own.Pairwise", validation=True, ranking=5, monitor=m) for m in ("rmse", None)
    )
    curve = dict(by_ndcg.curves[0]["val/ndcg@5"])
    assert by_ndcg.steps[0] == max(curve, key=curve.get) > by_rmse.steps[0]
    assert by_ndcg["ndcg@5"][0] == pytest.approx(max(curve.values())) and by_ndcg.rmse[0] > by_rmse.rmse[0]
    study = bench.tune("own.Small", "own.Pairwise", "best.yaml", trials=2, ranking=5)
    assert study.direction.name == "MAXIMIZE" and study.trials[0].value == pytest.approx(by_ndcg["ndcg@5"][0])


def test_a_model_that_monitors_lists_has_the_others_scored_by_them():
    table = bench.summary(bench.run("own.Small", ["bias", "own.Asks"], max_steps=10))
    assert set(table.monitor) == {"recall@3"} and table["recall@3"].notna().all() and table.low[1:].notna().all()


def test_rankers_and_models_of_values_are_paired_on_the_relevant_entries():
    results = bench.run("own.Small", ["ials", "bias"], out="out", ranking=5, relevant=0.5)
    test = bench.dataset("own.Small").test
    lists = pd.read_csv("out/predictions/own.Small/ials-0.csv")
    assert results["recall@5"][0] == pytest.approx(recall(lists, test.select(test.values >= 0.5), 5))
    assert results.users.nunique() == 1 and bench.summary(results).low[1:].notna().all()


def test_tuning_a_ranker_gives_a_recipe_that_scores_as_its_best_trial():
    assert mcdl("tune own.Clicks --model itemknn --trials 4 --monitor recall@5 --out best.yaml") == 0
    run = bench.run("own.Clicks", "best.yaml", validation=True, ranking=5)
    assert f"Recall@5 of {run['recall@5'][0]:.5g}" in Path("best.yaml").read_text()


def test_another_library_s_lists_are_scored_like_our_own():
    own = bench.run("own.Clicks", "ease", out="out")
    lists, data = pd.read_csv("out/predictions/own.Clicks/ease-0.csv"), bench.dataset("own.Clicks")
    seen = data.given.to_frame().assign(prediction=9.0)
    pd.concat([lists, seen])[["row", "col", "prediction"]].sample(frac=1, random_state=0).to_csv("p.csv", index=False)
    assert bench.run("own.Clicks", [], outside={"theirs": "p.csv"})["ndcg@20"][0] == pytest.approx(own["ndcg@20"][0])
    only_hits = data.test.to_frame().rename(columns={"value": "prediction"})
    for table, message in (only_hits, "only the scored entries"), (lists[20:], "no unseen column for 1 rows"):
        table.to_csv("p.csv", index=False)
        with pytest.raises(FailedRuns, match=message):
            bench.run("own.Clicks", [], outside={"theirs": "p.csv"})


def test_fit_and_test_take_implicit_too(capsys):
    assert mcdl("fit --config ials --data own.Small --implicit --trainer.enable_progress_bar false") == 0
    assert load(best := "lightning_logs/version_0/checkpoints/best.ckpt").matrix.one_class
    assert mcdl(f"test --ckpt_path {best} --data own.Small --implicit") == 0
    assert "test/recall@20" in capsys.readouterr().out
