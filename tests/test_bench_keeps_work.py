"""No command replaces a file that mcdl did not write, or a run on other data."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from bench_helpers import builds, mcdl, project, write_ratings  # noqa: F401

from mcdl import InputError, bench

pytestmark = pytest.mark.usefixtures("project")
BENCH = "bench own.Small --models own.Factors --no-baselines --max-steps 1"
TUNE = "tune own.Small --model own.Factors --max-steps 1 --out best.yaml --trials"
VIEWS = "report.html", "table.md", "table.tex", "results.csv"
RUN = "predictions/own.Small/own.Factors-0.csv", "runs/own.Small/own.Factors-0.json"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("mcdl.bench.report.figures", lambda runs: {})


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refused(command):
    """Whether the command fails before it trains or writes anything."""
    builds()
    before = contents()
    return mcdl(command) == 1 and contents() == before


@pytest.mark.parametrize("name", VIEWS + RUN)
@pytest.mark.parametrize("text", ["mine", "dataset,model,seed,rmse,mae,seconds\n", "row,col,value,prediction\n1,1,1,1"])
def test_a_user_s_file_stops_the_benchmark_before_it_trains(name, text, capsys):
    Path("results/runs").mkdir(parents=True)  # as TensorBoard leaves it
    Path("results", name).parent.mkdir(parents=True, exist_ok=True)
    Path("results", name).write_text(text)
    assert refused(BENCH) and Path(name).name in capsys.readouterr().err


@pytest.mark.parametrize("name", VIEWS)
def test_a_table_that_was_edited_is_kept(name):
    assert mcdl(BENCH) == mcdl(BENCH) == mcdl("report results --out merged") == 0
    for folder in "results", "merged":
        with Path(folder, name).open("a") as file:
            file.write("my remark")
    assert refused(f"{BENCH} --seeds 2") and refused("report results --out merged")
    assert not Path("results/superseded").exists()


def test_a_file_of_the_same_name_in_another_folder_is_other_data(capsys):
    for shift, month in enumerate(["jan", "feb"]):
        Path(month).mkdir()
        write_ratings(f"{month}/ratings.csv", shift)
    for command in "bench {} --models mean", "bench {} --export-splits", "tune {} --model mean":
        assert mcdl(command.format("jan/ratings.csv")) == mcdl(command.format("jan/ratings.csv")) == 0
        assert refused(command.format("feb/ratings.csv")) and "other data" in capsys.readouterr().err
    assert refused("bench jan/ratings.csv feb/ratings.csv --export-splits --out both")
    shutil.move("jan", "archive")
    assert mcdl("bench archive/ratings.csv --models mean") == 0
    assert "from an earlier run" in capsys.readouterr().err


def test_the_runs_on_a_file_that_has_changed_are_kept_apart():
    write_ratings()
    first = bench.run("ratings.csv", "bias", out="out")
    write_ratings(shift=1)
    second = bench.run("ratings.csv", "bias", out="out")
    assert bench.read("out").checksum.tolist() == second.checksum.tolist() != first.checksum.tolist()
    assert bench.read("out/superseded").checksum.tolist() == first.checksum.tolist()
    assert len(list(Path("out/superseded").glob("*/predictions/ratings/bias-0.csv"))) == 1


def test_validation_and_test_runs_do_not_erase_each_other():
    assert mcdl(f"{BENCH} --validation --out results") == mcdl(BENCH) == 0
    assert bench.read("results/superseded").part.tolist() == ["validation"]
    assert refused(f"{BENCH} --validation --out results")


@pytest.mark.parametrize("size", [0, 10, 500, -3])
def test_predictions_that_were_cut_short_are_made_again(size):
    bench.run("own.Small", "bias", out="out")
    path = Path("out/predictions/own.Small/bias-0.csv")
    path.write_bytes((whole := path.read_bytes())[:size])
    bench.run("own.Small", "bias", out="out")
    assert path.read_bytes() == whole


def test_a_folder_of_the_first_release_takes_new_runs_and_loses_nothing():
    shutil.copytree(Path(__file__).parent / "released/7240382/results", "results")
    before = contents("results")
    assert mcdl("bench own.Small --models bias") == mcdl("report results") == 0
    assert set(before.values()) <= set(contents("results").values())
    assert sorted(pd.read_csv("results/results.csv").model) == ["bias", "mean"]


def test_a_report_passes_over_another_tool_s_runs_but_not_a_damaged_one(capsys):
    bench.run("own.Small", "bias", out="out")
    Path("out/runs/own.Small/args.json").write_text('{"lr": 1}')
    assert mcdl("report out") == 0
    Path("out/runs/own.Small/bias-0.json").write_text("")
    assert mcdl("report out") == 1 and "bias-0.json is damaged" in capsys.readouterr().err


def test_an_export_keeps_a_user_s_file():
    Path("results/splits/own.Small/0").mkdir(parents=True)
    Path("results/splits/own.Small/0/test.csv").write_text("mine")
    assert refused("bench own.Small --export-splits")


@pytest.mark.parametrize("name", ["best.yaml", "best.trials.jsonl"])
def test_tuning_keeps_a_user_s_file(name):
    Path(name).write_text("model: own.Factors")
    assert refused(f"{TUNE} 1")


def test_tuning_keeps_a_recipe_that_was_edited():
    assert mcdl(f"{TUNE} 2") == mcdl(f"{TUNE} 1 --seed 1") == mcdl(f"{TUNE} 1 --max-steps 2") == 0

    def edit(study, trial):
        Path("best.yaml").write_text(Path("best.yaml").read_text() + "# my remark")

    with pytest.raises(InputError, match="changed since"):
        bench.tune("own.Small", "own.Factors", "best.yaml", 3, on_trial=edit, max_steps=1)
    assert "my remark" in Path("best.yaml").read_text() and refused(f"{TUNE} 4")


@pytest.mark.parametrize("tail", [b'{"op_code":4,"wor', b'{"op_code":4,"wor{"op_code":0}\n{"op_code":0}\n'])
def test_tuning_goes_on_after_a_full_disk_and_needs_no_symbolic_link(tail, monkeypatch):
    monkeypatch.delattr(os, "symlink")
    assert mcdl(f"{TUNE} 2") == 0 and builds() == 2
    with Path("best.trials.jsonl").open("ab") as journal:
        journal.write(tail)
    assert mcdl(f"{TUNE} 3") == 0 and builds() == 1


def test_a_console_without_greek_letters_gets_the_help():
    command = [sys.executable, "-m", "mcdl", "fit", "--model.help", "mcdl.models.GMC"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and b"--model.budget" in done.stdout
