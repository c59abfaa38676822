"""Files that a release wrote must open, whole, in every later one. Never rewrite those in `released`."""

import json
from pathlib import Path

import numpy as np
import pytest
from released.write import answers

import mcdl

RELEASED = Path(__file__).parent / "released"
ANSWERS = json.loads((RELEASED / "7240382/answers.json").read_text())


@pytest.mark.parametrize("path", sorted(RELEASED.glob("0.1.0/*.ckpt")), ids=lambda path: path.stem)
def test_a_checkpoint_of_the_first_release_predicts_what_it_did(path):
    expected = json.loads((path.parent / "predictions.json").read_text())
    found = mcdl.load(path).predict(expected["rows"], expected["cols"])
    np.testing.assert_allclose(found, expected[path.stem], atol=1e-3)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_checkpoint_answers_as_it_did_and_again_once_saved_anew(name, tmp_path):
    model = mcdl.load(RELEASED / f"7240382/{name}.ckpt")
    model.save(tmp_path / "anew.ckpt")
    for found in answers(model), answers(mcdl.load(tmp_path / "anew.ckpt")):
        for kind, expected in ANSWERS[name].items():
            np.testing.assert_allclose(found[kind], expected, atol=1e-3, err_msg=kind)


def test_released_benchmark_runs_are_read():
    saved = json.loads((RELEASED / "0.1.0/runs/synthetic/bias-0.json").read_text())
    assert mcdl.bench.read(RELEASED / "0.1.0")[["model", "rmse"]].to_numpy().tolist() == [["bias", saved["rmse"]]]
