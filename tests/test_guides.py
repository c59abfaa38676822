"""The guides' titled code blocks are written to files, their shell commands are run, and so is their other code."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import mcdl
from mcdl.cli import main

DOCS = Path(__file__).parent.parent / "docs"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Do what a page says, in an empty folder, and return each model's mean of a metric."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def follow(page, metric="rmse"):
        text = (DOCS / page).read_text(encoding="utf-8")
        for name, code in re.findall(r'```python title="(.+?)"\n(.+?)```', text, re.DOTALL):
            Path(name).write_text(code, encoding="utf-8")
        for line in "".join(re.findall(r"```sh\n(.+?)```", text, re.DOTALL)).splitlines():
            program, *args = shlex.split(line)
            if program == "mcdl":
                assert main(args) == 0, line
            elif args[0] == "-m":
                subprocess.run([sys.executable, *args], check=True)
            else:
                runpy.run_path(args[0])
        return pd.read_csv("results/results.csv").groupby("model")[metric].mean()

    yield follow
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_a_new_model_is_benchmarked_in_forty_lines(follow):
    rmse = follow("new-model.md")
    assert rmse["smoothed"] < 0.3 * rmse["bias"]
    assert sum(len(Path(name).read_text("utf-8").splitlines()) for name in ("my_model.py", "test_my_model.py")) <= 40


def test_a_new_ranking_model_is_benchmarked_in_forty_lines(follow):
    recall = follow("ranking.md", "recall@20")
    assert {*recall.index} == {"popular", "my_ranker.Cosine"} and (recall > 0).all()
    assert sum(len(Path(name).read_text("utf-8").splitlines()) for name in ("my_ranker.py", "test_my_ranker.py")) <= 40


def test_a_new_data_module_is_benchmarked(follow):
    rmse = follow("datasets.md")
    assert rmse["softimpute"] < 0.3 * rmse["bias"]


def run_code(page):
    """Run a page's untitled code blocks in order, and return the names that they leave."""
    names = {"__name__": "__main__", "mcdl": mcdl}
    for code in re.findall(r"```python\n(.+?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    return names


@pytest.mark.parametrize(
    ("page", "holds"),
    [
        ("python.md", "model.step_count == 60 and model.lr == 0.001 and not wider.is_built"),
        ("new-model.md", "min(m.selection['auroc'] for m in (logistic, sampled, alternated)) > 0.85"),
        ("autoencoders.md", "codes.shape == (178, 2)"),
        ("geometric.md", "len(model.diffusion()) == model.steps + 1"),
        ("extending.md", "folded.shape == (1, 50) and draws.shape == (200, 3) and robust.steps == 4"),
        ("ranking.md", "top['col'].tolist() == ['Up'] and scores.loc['cy', 'recall@1'] == 1"),
        ("solvers.md", "model.predict(1, [0, 1, 2]).round(2).tolist() == [1, 2, 3]"),
        ("tables.md", "codes.shape == (178, 3) and filled.notna().all(axis=None)"),
        ("images.md", "model.encode(pixels[:2]).shape == (2, 64)"),
    ],
    ids=lambda text: text if text.endswith(".md") else "",
)
def test_the_code_of_a_page_does_what_it_says(page, holds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert eval(holds, run_code(page))
