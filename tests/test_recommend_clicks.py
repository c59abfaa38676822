"""`mcdl recommend` on one-class files."""

import re
from pathlib import Path

import pytest
import torch
from test_own_data import run  # noqa: F401

import mcdl
from mcdl.errors import InputError
from mcdl.io.reader import read_entries
from mcdl.testing import clicks

PAIRS = [["u1", "i7"], ["u2", "i8"], ["u3", "i8"]]


@pytest.fixture
def command(run):  # noqa: F811
    frame = clicks()[0].to_frame().set_axis(["user", "item", "plays"], axis=1)
    frame[["user", "item"]].to_csv("clicks.csv", index=False)
    frame.to_csv("ones.csv", index=False)
    frame.assign(plays=1 + frame.index % 5).iloc[[*frame.index, 3, 4]].to_csv("plays.csv", index=False)
    return run


@pytest.mark.parametrize(
    ("text", "options", "has_times"),
    [
        ("user,item\nu1,i7\nu2,i8\nu3,i8\n", {}, False),
        ("u1,i7\nu2,i8\nu3,i8\n", {}, False),
        ("u1 i7\nu2 i8\nu3 i8\n", {}, False),
        ("u1;i7;\nu2;i8;\nu3;i8;\n", {}, False),
        ("shopper;basket\nu1;i7\nu2;i8\nu3;i8\n", {}, False),
        ("Clicks in May\n\nitem\tuser\ni7\tu1\ni8\tu2\ni8\tu3\n", {}, False),
        (",user,item\n0,u1,i7\n1,u2,i8\n2,u3,i8\n", {}, False),
        ("user,item\nu1,i7\nu2,i8\nu3,i8\nTotal,3\n", {}, False),
        ("timestamp,user_id,item_id\n1,u1,i7\n2,u2,i8\n3,u3,i8\n", {}, True),
        ("u1,i7,2024-05-01\nu2,i8,2024-05-02\nu3,i8,2024-05-02\n", {}, True),
        ("u1::i7::978300760\nu2::i8::978302109\nu3::i8::978301968\n", {}, True),
        ("user,item,event\nu1,i7,view\nu2,i8,buy\nu3,i8,view\n", {"implicit": True}, False),
        ("user,item,clicked\nu1,i7,1\nu1,i8,0\nu2,i8,3\nu3,i7,\nu3,i8,1\n", {"implicit": True}, False),
        ("a,b,c\ni7,5,u1\ni8,0,u2\ni8,2,u3\n", {"names": ["c", "a"]}, False),
    ],
)
def test_files_as_people_save_them(tmp_path, text, options, has_times):
    (path := tmp_path / "clicks.txt").write_text(text)
    reading = read_entries(path, needs_values=False, **options)
    assert reading.one_class and (reading.times is not None) == has_times
    assert reading.frame.astype(object).to_numpy().tolist() == [[*pair, 1] for pair in PAIRS]


@pytest.mark.parametrize(
    ("text", "implicit", "message"),
    [
        ("user,item,event\nu1,i7,view\nu2,i8,buy\n", False, "--columns ROW COL"),
        ("user,item,bought\nu1,i7,yes\nu2,i8,no\n", True, "not a finite number"),
        ("user,item,rating\nu1,i7,\nu2,i8,\n", False, "no entries"),
        ("user,rating\nu1,4\nu2,5\n", False, "no column for col"),
    ],
)
def test_a_doubtful_file_is_not_taken_as_one_class(tmp_path, text, implicit, message):
    (path := tmp_path / "clicks.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_entries(path, needs_values=False, implicit=implicit)


def test_the_default_is_auto_with_its_recall_beside_popularitys(command):
    lines = command("recommend", "clicks.csv", "-k", 5, "--save", "m.ckpt", "--device", "cpu")
    ours, popular = map(float, re.search(r"recall@5 .*: auto ([\d.]+), popular ([\d.]+)", command.said).groups())
    data = mcdl.data.InMemory(mcdl.data.EntriesFile("clicks.csv", test_fraction=0).given)
    expected = mcdl.models.ranking.evaluate(mcdl.fit("popular", data.train), data.val, [5])["recall@5"].mean()
    assert popular == pytest.approx(expected, abs=1e-4) and ours > 2 * popular
    assert len(lines) == 1 + 60 * 5 and command("recommend", "--load", "m.ckpt", "-k", 5) == lines

    Path("new.csv").write_text("user,item,rating\nnew,0,5\nnew,4,2\nnew,8,4\n")
    items = [int(line[2]) for line in command("recommend", "new.csv", "--load", "m.ckpt", "-k", 3)[1:]]
    assert all(item % 4 == 0 and item > 8 for item in items)


def test_equal_values_and_implicit_counts_give_the_same_lists(command):
    lines = command("recommend", "clicks.csv", "--model", "chebycf")
    assert command("recommend", "ones.csv", "--model", "chebycf") == lines
    assert command("recommend", "plays.csv", "--model", "chebycf", "--implicit") == lines
    assert command("recommend", "--model", "chebycf", "--columns", "user", "item", "plays.csv") == lines


@pytest.mark.parametrize(
    ("line", "way"),
    [
        ("complete clicks.csv", "mcdl recommend"),
        ("complete ones.csv --model popular", "mcdl recommend"),
        ("recommend clicks.csv --model bayes", "default model"),
        ("recommend ones.csv --model bias", "default model"),
        ("recommend plays.csv --model popular", "--implicit"),
        (f"recommend clicks.csv --device cuda:{torch.cuda.device_count()}", "GPUs"),
    ],
)
def test_a_refusal_names_the_way_that_works(command, line, way):
    command(*line.split(), status=1)
    assert way in command.said and not Path("out.csv").exists()


def test_a_model_of_values_keeps_equal_values_as_values(command):
    assert {line[2] for line in command("complete", "ones.csv", "--model", "bias")[1:]} == {"1"}
    command("complete", "plays.csv", "--model", "dae", "--validation", 0, "--save", "m.ckpt")
    Path("new.csv").write_text("user,item,rating\nnew,0,5\nnew,4,5\n")
    assert len(command("recommend", "new.csv", "--load", "m.ckpt")) == 11
    command("recommend", "clicks.csv", "--load", "m.ckpt", status=1)
    assert "one-class" in command.said
