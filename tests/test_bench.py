import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bench_helpers import builds, forget_own_files, mcdl, project, write_ratings  # noqa: F401

from mcdl import InputError, bench, fit, recipes
from mcdl.bench.runner import FailedRuns
from mcdl.bench.sources import DATASETS
from mcdl.data import monti, movielens

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They are slow to draw, and test_report.py covers them."""
    monkeypatch.setattr("mcdl.bench.report.figures", lambda runs: {})


def cells(frame):
    return set(zip(frame["row"], frame["col"], strict=True))


def test_the_command_writes_its_files_and_adds_the_baselines(capsys):
    assert mcdl("bench own.Small --models own.Factors --seeds 2 --out out") == 0
    results = pd.read_csv("out/results.csv")
    assert list(results)[:6] == ["dataset", "model", "seed", "rmse", "mae", "seconds"]
    assert set(zip(results.model, results.seed, strict=True)) == {
        (model, seed) for model in ("mean", "bias", "own.Factors") for seed in (0, 1)
    }
    for run in results.itertuples():
        written = pd.read_csv(f"out/predictions/own.Small/{run.model}-{run.seed}.csv")
        assert list(written) == ["row", "col", "value", "prediction"]
        pd.testing.assert_frame_equal(written.iloc[:, :3], bench.dataset("own.Small", run.seed).test.to_frame())
        errors = written.prediction - written.value
        assert (run.rmse, run.mae) == pytest.approx((np.sqrt(np.mean(errors**2)), errors.abs().mean()))
    own = results[results.model == "own.Factors"].rmse
    assert f"{own.mean():.4f} ± {own.std():.4f}" in capsys.readouterr().out
    assert all(Path("out", name).exists() for name in ("report.html", "table.md", "table.tex"))


def test_a_run_is_mcdl_fit_and_keeps_its_curve():
    [run] = bench.run("own.Small", "own.Factors", seeds=[3], out="out").to_dict("records")
    data = bench.dataset("own.Small", 3)
    model = fit("own.Factors", data.given, seed=3)
    written = pd.read_csv("out/predictions/own.Small/own.Factors-3.csv")
    np.testing.assert_allclose(written.prediction, model.predict(written.row, written.col))
    np.testing.assert_allclose(run["curves"]["val/rmse"], model.selection["curve"], rtol=1e-6)


def test_validation_never_opens_the_test_part():
    assert mcdl("bench own.Sealed --models own.Factors --validation") == 0
    written = pd.read_csv("results-validation/predictions/own.Sealed/own.Factors-0.csv")
    assert cells(written) == cells(bench.dataset("own.Sealed").val.to_frame())
    [run] = bench.read("results-validation").query("model == 'own.Factors'").to_dict("records")
    assert run["rmse"] == pytest.approx(min(value for _, value in run["curves"]["val/rmse"]))
    assert mcdl("bench own.Sealed --models mean") == 1


def test_dropping_graphs_keeps_both_results_apart():
    for graphs in True, False:
        bench.run("own.Small", "grals", out="out", graphs=graphs, max_steps=1)
    table = bench.summary(bench.read("out")).set_index("model")["side_information"]
    assert table.to_dict() == {"grals": "graphs", "grals (no graphs)": "none"}
    assert bench.dataset("own.Small", graphs=False).given.row_graph is None


def test_a_recipe_s_benchmarks_section_applies():
    Path("r.yaml").write_text("model: {class_path: own.Factors}\nbenchmarks: {own.Small: {rank: 5}}")
    results = bench.run(["own.Small", "synthetic"], "r.yaml", max_steps=1)
    assert [settings["init_args"]["rank"] for settings in results.settings] == [5, 3]


def test_finished_runs_are_not_done_again():
    first = bench.run("own.Small", "own.Factors", 1, "out")
    one_run = builds()
    forget_own_files()
    second = bench.run("own.Small", "own.Factors", 2, "out")
    assert builds() == one_run
    assert second.seconds[0] == first.seconds[0]
    assert len(pd.read_csv("out/results.csv")) == 2


@pytest.mark.parametrize("change", ["setting", "code", "imported code", "data", "trainer", "record", "file"])
def test_a_stale_or_damaged_result_is_never_reused(change):
    write_ratings()
    Path("r.yaml").write_text("model: {class_path: own.Factors, init_args: {budget: 2}}")
    bench.run("ratings.csv", "r.yaml", out="out")
    builds()
    options = {"trainer": {"max_steps": 1}}.get(change, {})
    match change:
        case "setting":
            Path("r.yaml").write_text("model: {class_path: own.Factors, init_args: {budget: 3}}")
        case "code":
            Path("own.py").write_text(Path("own.py").read_text().replace("rank=3", "rank=2"))
        case "imported code":
            Path("own_settings.py").write_text("START = 0.2\n")
        case "data":
            write_ratings(shift=1)
        case "record":
            Path("out/runs/ratings/r-0.json").write_text("{")
        case "file":
            Path("out/predictions/ratings/r-0.csv").unlink()
    forget_own_files()
    bench.run("ratings.csv", "r.yaml", out="out", **options)
    assert builds()
    assert len(pd.read_csv("out/results.csv")) == 1


def test_code_that_was_edited_but_not_loaded_again_leaves_no_result_for_the_new_code():
    bench.run("own.Small", "own.Factors", out="out", max_steps=1)
    Path("own_settings.py").write_text("START = 0.5\n")
    stale = bench.run("own.Small", "own.Factors", out="out", max_steps=1)
    forget_own_files()
    assert bench.run("own.Small", "own.Factors", out="out", max_steps=1).rmse[0] != stale.rmse[0]


def test_a_blend_is_run_again_when_a_member_s_recipe_changes(monkeypatch):
    Path("b.yaml").write_text("model: {class_path: mcdl.Blend, init_args: {members: [member]}}")
    monkeypatch.setattr(recipes, "FOLDER", Path())
    for rank in 1, 2:
        Path("member.yaml").write_text(f"model: {{class_path: own.Factors, init_args: {{rank: {rank}}}}}")
        bench.run("own.Small", "b.yaml", out="out", max_steps=1)
        assert builds()


def test_watching_a_model_s_code_runs_none_of_it():
    Path("script.py").write_text("raise SystemExit('it ran')")
    with Path("own.py").open("a") as file:
        file.write("if __name__ == '__main__':\n    from script import main\n")
    assert len(bench.run("own.Small", "own.Factors", max_steps=1)) == 1


def test_seeds_with_different_settings_are_not_averaged():
    bench.run("own.Small", "own.Factors", [0], "out", max_steps=1)
    bench.run("own.Small", "own.Factors", [1], "out", max_steps=2)
    assert bench.summary(bench.read("out")).seeds.tolist() == [1, 1]


def test_failed_runs_do_not_lose_the_others(capsys):
    assert mcdl("bench own.Small --models own.Broken own.Diverges own.Factors") == 1
    assert set(pd.read_csv("results/results.csv").model) == {"mean", "bias", "own.Factors"}
    error = capsys.readouterr().err
    assert "2 of 5 runs failed" in error
    assert "ZeroDivisionError" in error and "own.py, line" in error and "diverged" in error


def test_a_failed_run_does_not_leave_its_older_result_in_the_table():
    bench.run("own.Small", {"mine": "own.Factors"}, out="out", max_steps=1)
    with pytest.raises(FailedRuns):
        bench.run("own.Small", {"mine": "own.Broken"}, out="out")
    assert pd.read_csv("out/results.csv").empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nope", "ml-100k-monti"),
        ("synthetic --models nope", "bias"),
        ("synthetic --models own.Nope", "cannot import"),
        ("own.Factors --models mean", "DataModule"),
        ("synthetic --models mean --seeds 0", "at least one seed"),
        ("synthetic --models mean --folds 1", "at least 2"),
        ("synthetic --models mean --fractions 2", "at most 1"),
        ("synthetic --models mean --precision 7", "Precision"),
        ("synthetic --models mean --by-time", "time column"),
        ("synthetic --models mean --out own.py", "cannot write"),
        ("synthetic --outside nope.csv", "no such file"),
        ("synthetic --models mean --jobs 2 --devices 2 --accelerator cpu", "not both"),
    ],
)
def test_bad_input_gets_a_message(arguments, message, capsys):
    assert mcdl(f"bench {arguments}") == 1
    assert message in capsys.readouterr().err
    assert not Path("results/results.csv").exists()


def test_test_entries_that_are_trained_on_are_refused_unless_declared(capsys, monkeypatch):
    frame = write_ratings()[["row", "col", "value"]]
    frame[:400].to_csv("train.csv", index=False)
    pd.concat([frame[397:], pd.DataFrame({"row": [0, 99], "col": [99, 0], "value": 1})]).to_csv("test.csv", index=False)
    Path("d.yaml").write_text("class_path: mcdl.data.EntriesFile\ninit_args: {path: train.csv, test_path: test.csv}")
    for option in "--models own.Factors", "--export-splits":
        assert mcdl(f"bench d.yaml {option}") == 1 and not builds()
        assert "3 of the 85 entries to score are also training entries" in capsys.readouterr().err
    monkeypatch.setattr("mcdl.data.EntriesFile.overlapping_splits", True, raising=False)
    assert mcdl("bench d.yaml --models mean --fractions 0.9 1") == 0
    unseen = 2 + (~frame[397:].row.isin(frame[:400].row)).sum()
    assert f"d: {unseen} of 85 test entries have a row or column label unseen" in capsys.readouterr().err


def test_a_split_by_tied_times_says_what_it_tests_on(capsys):
    frame = write_ratings()
    frame.assign(time=frame.index % 2).to_csv("tied.csv", index=False)
    assert mcdl("bench tied.csv --models mean --by-time") == 0
    assert "240 of 480 entries (50.0%), not a tenth, since the 240 entries tied" in capsys.readouterr().err


def test_help_and_unknown_names_need_no_torch():
    commands = ["bench -h", "tune -h", "report -h", "fit -h", "bench nope", "bench synthetic --models nope"]
    commands += ["tune synthetic --model nope", "fit --config nope", "test --data nope", "report nope"]
    script = f"""
import contextlib, sys
from mcdl.cli import main
for command in {commands}:
    with contextlib.suppress(SystemExit):
        assert main(command.split()) == 1
assert "torch" not in sys.modules and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_every_dataset_has_a_name_and_every_benchmarks_key_is_one():
    assert set(DATASETS) >= {"synthetic", *monti.SETS, *movielens.RELEASES}
    for name in recipes.names():
        assert set(recipes.load(recipes.FOLDER / f"{name}.yaml").get("benchmarks") or {}) <= set(DATASETS), name


def test_a_newer_format_is_refused():
    bench.run("own.Small", "mean", out="out")
    path = Path("out/runs/own.Small/mean-0.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="upgrade"):
        bench.read("out")


@pytest.mark.parametrize("name", ["own.Small", "ratings.csv"])
def test_folds_test_each_entry_once(name):
    write_ratings()
    standard = bench.dataset(name)
    everything = cells(standard.given.to_frame()) | cells(standard.test.to_frame())
    folds = [bench.dataset(name, seed, folds=3) for seed in range(3)]
    assert sorted(cell for fold in folds for cell in cells(fold.test.to_frame())) == sorted(everything)
    for fold in folds:
        assert cells(fold.given.to_frame()) == everything - cells(fold.test.to_frame())
    if standard.given.row_graph is not None:
        assert folds[1].given.row_graph.edge_index.equal(standard.given.row_graph.edge_index)
    assert bench.run(name, "mean", folds=3).seed.tolist() == [0, 1, 2]


def test_a_split_by_time_tests_on_the_future(capsys):
    frame = write_ratings()
    data = bench.dataset("ratings.csv", by_time=True)
    past, future = (part.to_frame().merge(frame, on=["row", "col"]).time for part in (data.given, data.test))
    assert past.max() < future.min()
    assert len(past) + len(future) == len(frame) and 0.05 < len(future) / len(frame) <= 0.1
    assert mcdl("bench ratings.csv --models mean --by-time") == 0
    out, err = capsys.readouterr()
    assert "ratings@time" in out and err.count("ratings.csv") == 1


def test_a_file_takes_the_reading_options():
    frame = write_ratings()
    pd.concat([frame, frame[:1].assign(value=9.0)]).set_axis(list("abcd"), axis=1).to_csv("odd.csv", index=False)
    Path("graph.csv").write_text("source,target\n0,1\n")
    options = "--columns a b c --duplicates last --row-graph graph.csv"
    assert mcdl(f"bench odd.csv --models grals --no-baselines --max-steps 1 {options}") == 0
    assert bench.read("results").side_information.tolist() == ["graphs"]
    assert mcdl(f"bench synthetic --models mean {options}") == 1


def test_fractions_are_nested_and_share_the_test_part():
    small, large = (bench.dataset("own.Small", fraction=fraction) for fraction in (0.25, 0.5))
    assert cells(small.given.to_frame()) < cells(large.given.to_frame())
    results = bench.run("own.Small", "mean", fractions=[0.25, 1])
    assert results.density.tolist() == pytest.approx([0.1, 0.4])
    assert results.scored.nunique() == 1


def test_rmse_by_degree():
    [run] = bench.run("own.Small", "bias", out="out", fractions=[0.15]).to_dict("records")
    written = pd.read_csv("out/predictions/own.Small@0.15/bias-0.csv")
    degrees = written.row.map(bench.dataset("own.Small", fraction=0.15).given.to_frame().row.value_counts()).fillna(0)
    assert run["by_degree"][0][0] == 0 and sum(size for *_, size in run["by_degree"]) == len(written)
    for low, rmse, _ in run["by_degree"]:
        errors = (written.prediction - written.value)[degrees.between(low, max(0, 2 * low - 1))]
        assert rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.parametrize("k", [3, 25])
def test_ranking_metrics_follow_their_definitions(k):
    [run] = bench.run("own.Small", "own.Factors", ranking=k, relevant=0.2).to_dict("records")
    data = bench.dataset("own.Small", ranking=k, relevant=0.2)
    model, known, gains = fit("own.Factors", data), data.given.to_dense(), 1 / np.log2(np.arange(k) + 2)
    expected = []
    for row, liked in data.test.to_frame().query("value >= 0.2").groupby("row").col:
        unseen = np.flatnonzero(np.isnan(known[row]))
        top = model.recommend([row], k).col
        assert set(top) <= set(unseen)
        hits = top.isin(liked).to_numpy()
        expected.append(
            [hits.sum() / k, hits.sum() / len(liked), gains[: len(hits)] @ hits / gains[: len(liked)].sum()]
        )
    found = [run[f"{name}@{k}"] for name in ("precision", "recall", "ndcg")]
    assert found == pytest.approx(np.mean(expected, 0), rel=1e-5)


def test_an_outside_method_is_scored_on_the_exported_splits():
    assert mcdl("bench own.Small --seeds 2 --export-splits") == 0
    for seed in 0, 1:
        folder, data = Path(f"results/splits/own.Small/{seed}"), bench.dataset("own.Small", seed)
        train, validation, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "validation", "test"))
        assert sorted([*cells(train), *cells(validation)]) == sorted(cells(data.given.to_frame()))
        assert 2 * len(pd.read_csv(folder / "row_graph.csv")) >= data.given.row_graph.edge_weight.numel()
        test.assign(prediction=test.value + 0.25).sample(frac=1, random_state=0).to_csv(f"p{seed}.csv", index=False)
    assert mcdl("bench own.Small --seeds 2 --outside theirs=p{seed}.csv") == 0
    table = bench.summary(bench.read("results")).set_index("model")
    assert table.rmse["theirs"] == pytest.approx(0.25) and table.seeds["theirs"] == 2
    assert table.low["bias"] < table.difference["bias"] == pytest.approx(table.rmse["bias"] - 0.25)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda test: test.assign(prediction=1.0)[1:], "no finite prediction for 1 of"),
        (lambda test: pd.concat([test.assign(prediction=1.0), test.assign(prediction=2.0)]), "two different"),
        (lambda test: test.assign(y_hat=1.0), "true values"),
    ],
)
def test_outside_predictions_must_cover_every_entry_once(spoil, message):
    spoil(bench.dataset("own.Small").test.to_frame()).to_csv("p.csv", index=False)
    with pytest.raises(FailedRuns, match=message):
        bench.run("own.Small", [], outside={"theirs": "p.csv"})
