"""`mcdl complete`, `recommend` and `impute`, from file to file."""

import csv
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

import mcdl
from mcdl.cli import complete, main
from mcdl.io.reader import read_entries

INPUTS = Path(__file__).parent / "inputs"
CLEAN = INPUTS / "clean.csv"
QUICK = "model: {class_path: mcdl.models.BayesianFactors, init_args: {budget: 20}}"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Run a command in an empty folder, and return its output's lines; `run.said` is what it told the user."""
    monkeypatch.chdir(tmp_path)
    Path("quick.yaml").write_text(QUICK)

    def run(*args, out="out.csv", status=0):
        found = main([*map(str, args), "--out", out])
        run.said = capsys.readouterr().err
        assert found == status, run.said
        if status == 0 and out.endswith(".csv"):
            with Path(out).open(encoding="utf-8", newline="") as file:
                return list(csv.reader(file))

    return run


@pytest.fixture
def ratings(run):
    """A file of rank 2, with a third of its cells missing, and the whole matrix."""
    rng = np.random.default_rng(0)
    truth = 3 + rng.normal(size=(60, 2)) @ rng.normal(size=(2, 25)) / 2
    rows, cols = np.nonzero(rng.random(truth.shape) < 2 / 3)
    frame = pd.DataFrame({"user": rows, "item": cols, "rating": truth[rows, cols] + 0.05 * rng.normal(size=len(rows))})
    frame.to_csv("all.csv", index=False)
    frame[frame["user"] < 50].to_csv("early.csv", index=False)
    frame[frame["user"] >= 50].to_csv("late.csv", index=False)
    return frame, truth


def error(lines, truth):
    rows, cols, values = np.array([line[:3] for line in lines[1:]], dtype=float).T
    return np.sqrt(np.mean((values - truth[rows.astype(int), cols.astype(int)]) ** 2))


def test_auto_is_fitted_once_and_reports_its_own_fold(run, ratings, monkeypatch):
    Path("auto.yaml").write_text("model: {class_path: mcdl.Auto, init_args: {folds: 1}}\ntrainer: {max_steps: 20}")
    sizes, fit = [], mcdl.Auto.cross_fit
    monkeypatch.setattr(mcdl.Auto, "cross_fit", lambda model: sizes.append(len(model.matrix)) or fit(model))
    found = error(run("complete", "all.csv", "--model", "auto.yaml"), ratings[1])
    assert sizes == [len(ratings[0])] and "bayes: 0." in run.said
    ours, bias = map(float, re.search(r"held-out RMSE on \d+ entries: auto.yaml (.*), bias (.*)", run.said).groups())
    assert found < ours < 0.3 < bias


def test_the_default_model_predicts_cold_pairs_in_order_with_a_std(run):
    lines = run("complete", CLEAN, "--pairs", INPUTS / "cold-pairs.csv")
    assert lines[0] == ["row", "col", "prediction", "std"]
    assert [",".join(line[:2]) for line in lines[1:]] == (INPUTS / "cold-pairs.csv").read_text("utf-8").split()[1:]
    assert all(0.5 <= float(line[2]) <= 5 and 0 < float(line[3]) < 10 for line in lines[1:])
    assert "3 had an unseen label" in run.said and "too few entries" in run.said


def test_every_missing_cell_is_written_and_the_error_is_reported(run, ratings, monkeypatch):
    frame, truth = ratings
    monkeypatch.setattr("mcdl.cli.serving.CELLS_PER_BLOCK", 200)
    lines = run("complete", "all.csv", "--model", "quick.yaml", "--save", "m.ckpt")
    missing = sorted({*np.ndindex(truth.shape)} - {*zip(frame["user"], frame["item"], strict=True)})
    assert [(int(line[0]), int(line[1])) for line in lines[1:]] == missing
    ours, bias = map(float, re.search(r"quick.yaml ([\d.]+), bias ([\d.]+)", run.said).groups())
    assert error(lines, truth) < 0.2 and ours < bias / 2
    matrix = mcdl.PartialMatrix.from_frame(frame)
    assert bias == pytest.approx(mcdl.fit("bias", matrix, validation=0.1).selection["rmse"], rel=1e-3)
    Path("all.csv").unlink()
    assert run("complete", "--load", "m.ckpt") == run("complete", "--model", "m.ckpt") == lines


def test_new_rows_are_folded_into_a_saved_model(run, ratings, monkeypatch):
    frame, truth = ratings
    monkeypatch.setattr("mcdl.cli.serving.CELLS_PER_BLOCK", 75)
    old = run("complete", "early.csv", "--model", "quick.yaml", "--validation", 0, "--save", "m.ckpt")
    lines = run("complete", "late.csv", "--load", "m.ckpt")
    assert len(lines) - 1 == 250 - (frame["user"] >= 50).sum() and error(lines, truth) < 0.25
    assert "10 rows with new entries" in run.said

    wanted = [lines[-1], old[1], lines[1]]
    Path("pairs.csv").write_text("".join(f"{line[0]},{line[1]}\n" for line in wanted))
    mixed = run("complete", "all.csv", "--load", "m.ckpt", "--pairs", "pairs.csv")
    assert [float(line[2]) for line in mixed[1:]] == pytest.approx([float(line[2]) for line in wanted], abs=1e-4)

    best = pd.DataFrame(run("recommend", "all.csv", "--load", "m.ckpt", "-k", 1)[1:], dtype=float)
    expected = pd.DataFrame([line[:3] for line in old[1:] + lines[1:]], dtype=float).groupby(0)[2].max()
    assert best[0].tolist() == list(range(60)) and best[3].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_saved_model_matches_new_entries_that_lost_their_zeros(run):
    Path("old.csv").write_text("user,item,rating\na,007,1\na,008,2\nb,007,3\nb,009,4\n")
    Path("new.csv").write_text("c;7;5\nc;9;1\n")
    run("complete", "old.csv", "--model", "quick.yaml", "--save", "m.ckpt")
    assert [line[:2] for line in run("complete", "new.csv", "--load", "m.ckpt")[1:]] == [["c", "008"]]


def test_a_full_matrix_gives_a_header_alone(run):
    assert run("complete", INPUTS / "labels.csv", "--model", "mean") == [["row", "col", "prediction"]]


def test_a_known_row_keeps_its_old_entries_when_it_gets_a_new_one(run, ratings):
    old = run("complete", "all.csv", "--model", "quick.yaml", "--validation", 0, "--save", "m.ckpt")
    Path("more.csv").write_text(f"{','.join(old[1][:3])}\n0,unknown,3\n")
    lines = run("complete", "more.csv", "--load", "m.ckpt")
    assert [line[:2] for line in lines[1:]] == [line[:2] for line in old[2:] if line[0] == "0"]
    assert error(lines, ratings[1]) < 0.25 and "1 entries in columns that the model lacks" in run.said


def test_a_model_that_cannot_fold_in_says_so(run, ratings):
    lines = run("complete", "early.csv", "--model", "softimpute", "--save", "m.ckpt")
    assert run("complete", "early.csv", "--load", "m.ckpt") == lines
    run("complete", "late.csv", "--load", "m.ckpt", status=1)
    assert "cannot predict new rows" in run.said


def test_labels_come_back_as_typed(run):
    path = INPUTS / "labels.csv"
    typed = [line.split(",")[0] for line in path.read_text().split()[1:]]
    lines = run("complete", path, "--pairs", path, "--model", "bias")
    assert [line[0] for line in lines[1:]] == [label.replace("=", "'=") for label in typed]
    assert read_entries("out.csv").frame["row"].tolist() == typed
    run("complete", path, "--pairs", path, "--model", "bias", out="out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(label, "s") for label in typed]


def test_zero_is_a_value_and_no_scale_is_assumed(run):
    lines = run("complete", INPUTS / "zeros.csv", "--model", "mean")
    assert [float(line[2]) for line in lines[1:]] == pytest.approx([-5.25 / 6] * 3)


def test_a_node_with_no_entries_becomes_a_row(run):
    lines = run("complete", CLEAN, "--row-graph", INPUTS / "graph.csv", "--model", "quick.yaml")
    assert [line[1] for line in lines if line[0] == "u9"] == ["Amélie", "Heat", "Up"]


@pytest.mark.parametrize(("rule", "value"), [("last", 5), ("mean", 4.5)])
def test_duplicates_follow_the_rule(run, rule, value):
    run("complete", INPUTS / "duplicate.csv", "--duplicates", rule, "--model", "mean", "--save", "m.ckpt")
    assert mcdl.load("m.ckpt").matrix.values.tolist() == [value, 3, 2]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["complete", INPUTS / "duplicate.csv"], "lines 2 and 5: row 'u1', column 'a' has two values.*--duplicates"),
        (["complete", INPUTS / "bad-value.csv"], "line 3: 'four'"),
        (["complete", INPUTS / "table.csv"], "mcdl impute"),
        (["complete", "absent.csv"], "absent.csv: no such file"),
        (["complete", "."], "is a folder"),
        (["complete"], "give a file of entries"),
        (["complete", CLEAN, "--model", "bais"], "unknown model 'bais'.*bias"),
        (["complete", CLEAN, "--pairs", INPUTS / "labels.csv"], "none of its labels is known"),
        (["complete", CLEAN, "--col-graph", INPUTS / "graph.csv"], "none of its labels is on that side"),
        (["complete", CLEAN, "--pairs", "out.csv"], "also reads or writes"),
        (["complete", CLEAN, "--save", "./out.csv"], "also reads or writes"),
        (["complete", CLEAN, "--save", "out.csv/m.ckpt"], "cannot write"),
        (["complete", "--load", CLEAN], "not an mcdl checkpoint"),
        (["complete", "--load", CLEAN, "--model", "bias"], "does not train"),
        (["recommend", CLEAN, "-k", 0], "at least 1"),
        (["impute", "out.csv"], "also reads or writes"),
        (["impute", INPUTS / "cold-pairs.csv", "--keep", "item"], "no numeric column"),
        (["impute", INPUTS / "table.csv", "--keep", "hieght"], "no column 'hieght'"),
    ],
)
def test_bad_input_is_refused_before_training_and_overwrites_nothing(run, monkeypatch, args, message):
    monkeypatch.setattr("mcdl.training.phases._train", lambda *_: pytest.fail("training started"))
    Path("out.csv").write_text("precious")
    run(*args, status=1)
    assert re.search(message, run.said) and Path("out.csv").read_text() == "precious"


def test_too_many_cells_need_pairs(run, monkeypatch):
    monkeypatch.setattr(complete, "MAX_CELLS", 11)
    run("complete", CLEAN, status=1)
    assert "12 cells" in run.said and "--pairs" in run.said and not Path("out.csv").exists()


def test_control_characters_do_not_reach_the_terminal(run):
    Path("in.csv").write_text("user,item,rating\n\x1b[2Ju,a,1\n\x1b[2Ju,a,2\n")
    run("complete", "in.csv", status=1)
    assert "\x1b" not in run.said and r"\x1b[2Ju" in run.said


def test_recommend_lists_the_rows_asked_for(run):
    Path("rows.txt").write_text("u4\nstranger\nZoë\n", "utf-8")
    lines = run("recommend", CLEAN, "--model", "bias", "--rows", "rows.txt", "-k", 2)
    expected = [["u4", "1", "Up"], ["stranger", "1", "Up"], ["stranger", "2", "Amélie"]]
    assert [line[:3] for line in lines] == [["row", "rank", "col"], *expected]


@pytest.mark.parametrize("out", ["out.tsv", "out.csv.gz", "out.parquet"])
def test_the_name_chooses_the_format(run, out):
    run("complete", CLEAN, "--model", "mean", out=out)
    frame = pd.read_parquet(out) if "parquet" in out else pd.read_csv(out, sep="\t" if "tsv" in out else ",")
    assert frame["col"].tolist() == ["Heat", "Amélie", "Up"] and frame["prediction"].tolist() == pytest.approx(
        [28 / 9] * 3
    )


def test_impute_fills_only_the_gaps(run):
    before = list(csv.reader((INPUTS / "table.csv").read_text().splitlines()))
    after = run("impute", INPUTS / "table.csv")
    for i, k in (2, 1), (3, 1), (3, 2), (4, 2):
        assert [165, 58][k - 1] <= float(after[i][k]) <= [182, 80][k - 1]
        after[i][k] = before[i][k]
    assert after[3].pop() in ("north", "south") and not before[3].pop()
    assert after == before and re.search("left empty.*'never'", run.said)


def test_impute_writes_a_table_as_it_was_saved(run):
    Path("in.csv").write_text("Größe;Code;Notiz\n1,50;007;'=a\n;012;=b\n3,00;;-\n", "cp1252")
    run("impute", "in.csv", "--model", "mean", "--encoding", "cp1252")
    assert Path("out.csv").read_text("utf-8") == "\ufeffGröße;Code;Notiz\n1,50;007;'=a\n2,25;012;'=b\n3,00;;-\n"
    Path("bare.csv").write_text("1,\n3,4\n,6\n")
    assert run("impute", "bare.csv", "--model", "mean") == [["1", "5"], ["3", "4"], ["2", "6"]]


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_impute_keeps_the_types_of_a_typed_file(run, kind):
    frame = pd.DataFrame({"name": ["007", "b", None], "x": [1.125, None, 3], "n": [1, 2, 3], "id": [7, 8, 9]})
    frame["day"] = pd.to_datetime(["2024-01-31", None, "2024-02-01"])
    frame.to_parquet("in.parquet") if kind == "parquet" else frame.to_excel("in.xlsx", index=False)
    run("impute", f"in.{kind}", "--model", "mean", out=f"out.{kind}")
    found = pd.read_parquet("out.parquet") if kind == "parquet" else pd.read_excel("out.xlsx")
    pd.testing.assert_frame_equal(found, frame.fillna({"x": 2.0625}))


def test_impute_invents_no_key_unless_it_is_told_to(run):
    lines = run("impute", INPUTS / "keys.csv", "--model", "mean")
    assert lines[2:5] == [["102", "", "51", "80"], ["", "60614", "40", "70.2"], ["104", "30301", "29", "72.4"]]
    assert "numbers: 'weight'\ncounts: 'age'" in run.said and "keys, passed through: 'subject', 'zip'" in run.said
    lines = run("impute", INPUTS / "keys.csv", "--model", "mean", "--types", "subject=number", "weight=key")
    assert (lines[3][0], lines[4][3]) == ("103", "")
    run("impute", INPUTS / "keys.csv", "--types", "age=boolean", status=1)
    assert "'age' cannot be a boolean" in run.said


def test_impute_fills_booleans_in_their_own_spelling(run):
    assert run("impute", INPUTS / "boolean-gaps.csv", "--model", "mean")[3] == ["41", "204", "TRUE"]
    lines = [f"{k},{'' if k in (3, 56) else 'yes' if k > 30 else 'no'}" for k in range(60)]
    Path("in.csv").write_text("\n".join(["age,retired", *lines]))
    found = run("impute", "in.csv")
    assert (found[4], found[57]) == (["3", "no"], ["56", "yes"])


class Clock(mcdl.models.Mean):
    """Predicts a query's time, as days since 1970, and 0 without one."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs | {"clip": False})

    def configure_likelihood(self):
        return mcdl.nn.likelihoods.Gaussian("uncentred")

    def forward(self, rows, cols, times=None):
        return torch.zeros(len(rows)) if times is None else (times / 86400).nan_to_num().float()


def test_times_reach_the_model_from_the_entries_and_the_pairs(run, monkeypatch):
    monkeypatch.setattr("mcdl.cli.serving.PAIRS_PER_FRAME", 2)
    Path("in.csv").write_text("user,item,rating,date\nb,x,1,1970-01-03\na,y,1,1970-01-02\n")
    Path("pairs.csv").write_text("date,user,item\n1970-01-08,a,x\n,b,y\n1970-01-05,b,y\n")
    args = "complete", "in.csv", "--pairs", "pairs.csv", "--model", f"{__name__}.Clock", "--save", "m.ckpt"
    assert [float(line[2]) for line in run(*args)[1:]] == [7, 0, 4]
    assert mcdl.load("m.ckpt").matrix.times.tolist() == [86400, 2 * 86400]
    Path("in.csv").write_text("user,item,rating,date\nb,x,1,last spring\na,y,1,01/02/2024\n")
    Path("pairs.csv").write_text("user,item,date\na,x,01/02/2024\n")
    assert [float(line[2]) for line in run(*args)[1:]] == [0] and run.said.count("its times are not used") == 2


def test_a_stretch_of_unseen_pairs_is_predicted_too(run, monkeypatch):
    monkeypatch.setattr("mcdl.cli.serving.PAIRS_PER_FRAME", 2)
    Path("pairs.csv").write_text("row,col\nnew,A\nnew,B\nu2,Up\n")
    lines = run("complete", CLEAN, "--pairs", "pairs.csv", "--model", "mean")
    assert [float(line[2]) for line in lines[1:]] == pytest.approx([28 / 9] * 3)


@pytest.mark.parametrize("side", ["column", "row"])
def test_the_accuracy_is_given_for_each_unit(run, monkeypatch, side):
    monkeypatch.setattr("mcdl.cli.accuracy.MAX_LINES", 3)
    rng = np.random.default_rng(0)
    cells = (rng.normal(size=(200, 1)) + 0.2 * rng.normal(size=(200, 4))) * [0.03, 0.1, 15, 4e4] + [7.4, 1.7, 70, 2e5]
    table = pd.DataFrame(cells, columns=["pH", "height", "weight", "platelets"])
    entries = (table if side == "column" else table.T).stack().reset_index().set_axis(["row", "col", "value"], axis=1)
    entries.to_csv("in.csv", index=False)
    run("complete", "in.csv", "--model", "quick.yaml")
    assert "own mean in 4 of 4" in run.said and f"each {side} since" in run.said and "the other 1 have" in run.said
    data = mcdl.data.InMemory(mcdl.PartialMatrix.from_frame(entries))
    train, val = (part.to_frame().set_index(side[:3])["value"] for part in (data.train, data.val))
    lines = re.findall(r"  '(\w+)': quick.yaml (\S+), its mean (\S+), on (\d+) ", run.said)
    assert len(lines) == 3
    for label, ours, mean, count in lines:
        assert float(mean) == pytest.approx(np.sqrt(np.mean((val[label] - train[label].mean()) ** 2)), rel=1e-3)
        assert float(ours) < 0.7 * float(mean) and int(count) == len(val[label])


def test_the_accuracy_follows_the_models_metric(run, ratings):
    Path("mae.yaml").write_text(QUICK.replace("budget", "monitor: mae, budget"))
    run("complete", "all.csv", "--model", "mae.yaml", "--save", "m.ckpt")
    ours, bias = map(float, re.search(r"held-out MAE .*: mae.yaml ([\d.]+), bias ([\d.]+)", run.said).groups())
    baseline = mcdl.fit("bias", mcdl.PartialMatrix.from_frame(ratings[0]), validation=0.1)
    assert [ours, bias] == pytest.approx([m.selection["mae"] for m in (mcdl.load("m.ckpt"), baseline)], rel=1e-3)
