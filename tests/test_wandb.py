"""The real client, offline. What it logged is read back from its run files."""

import json
import os
import struct
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from bench_helpers import builds, mcdl, project  # noqa: F401

import mcdl as package

os.environ["WANDB_ERROR_REPORTING"] = "false"
wandb = pytest.importorskip("wandb")


@pytest.fixture(autouse=True)
def offline(project, monkeypatch):  # noqa: F811
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(project / "home"))
    yield
    wandb.teardown()


def records(path):
    """A run file is a LevelDB log: blocks of 32 KiB that hold pieces of protobuf records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 2**15) and room < 7:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def logged():
    def items(updates):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in updates}

    runs = []
    for path in sorted(Path().glob("**/offline-run-*/*.wandb")):
        run = SimpleNamespace(config={}, summary={}, history=[], artifacts=[], ended=False)
        for record in records(path):
            if record.HasField("run"):
                run.name, run.group = record.run.display_name, record.run.run_group
            run.config |= items(record.run.config.update) | items(record.config.update)
            run.summary |= items(record.summary.update)
            run.history += [items(record.history.item)] * record.HasField("history")
            run.artifacts += [record.artifact.type] * record.HasField("artifact")
            run.ended |= record.HasField("exit")
        runs.append(run)
    return runs


def test_bench_logs_each_run_once_and_a_summary():
    command = "bench own.Small --models own.Factors --no-baselines --seeds 2 --wandb"
    assert mcdl(command) == 0
    runs = {run.name: run for run in logged()}
    assert set(runs) == {"own.Small/own.Factors-0", "own.Small/own.Factors-1", "summary"}
    for result in pd.read_csv("results/results.csv").itertuples():
        run = runs[f"own.Small/own.Factors-{result.seed}"]
        assert run.ended and run.group == "own.Small/own.Factors" and not run.artifacts
        assert (run.config["seed"], run.config["checksum"]) == (result.seed, result.training_checksum)
        assert run.config["model.weight_decay"] == 0 and "versions.torch" in run.config
        assert (run.summary["test/rmse"], run.summary["seconds"]) == pytest.approx((result.rmse, result.seconds))
        assert [line["trainer/global_step"] for line in run.history if "val/rmse" in line] == [10, 20, 30]
        assert "train/loss" in run.history[0]
    assert {"results", "quoted", "RMSE against time"} <= {key.split(".")[0] for key in runs["summary"].history[0]}
    [table] = Path().glob("results/wandb/offline-run-*/files/media/table/results*")
    assert json.loads(table.read_text())["data"][0][:3] == ["own.Small", "test", "own.Factors"]

    assert mcdl(command) == 0
    assert len(logged()) == 4  # only a second summary


def test_checkpoints_are_uploaded_on_request():
    assert mcdl("bench own.Small --models bias --no-baselines --checkpoints --wandb") == 0
    assert [run.artifacts for run in logged() if run.name != "summary"] == [["model"]]
    [path] = Path("results/checkpoints").glob("*/*.ckpt")
    written = pd.read_csv("results/predictions/own.Small/bias-0.csv")
    assert package.load(path).predict(written.row, written.col) == pytest.approx(written.prediction)


def test_every_command_logs_the_same_flat_resolved_keys_and_follows_the_monitor():
    options = "--trainer.max_steps 30 --trainer.enable_progress_bar false --wandb --upload_checkpoint"
    assert mcdl(f"fit --model own.Factors --data own.Correlated {options}") == 0
    assert mcdl("tune own.Correlated --model own.Factors --trials 1 --max-steps 30 --wandb") == 0
    assert mcdl("bench own.Correlated --models own.Factors --no-baselines --validation --max-steps 30 --wandb") == 0
    runs = [run for run in logged() if run.name != "summary"]
    assert sorted(run.artifacts for run in runs) == [[], [], ["model"]]
    configs = [{key: value for key, value in run.config.items() if not key.startswith("_")} for run in runs]
    assert configs[0] == configs[1] == configs[2] and configs[0]["model.scaling"] is not None
    expected = {"model.monitor": "pearson", "trainer.max_steps": 30, "trainer.devices": 1, "data.validation": 0.1}
    assert expected.items() <= configs[0].items()
    assert not any(isinstance(value, dict) for value in configs[0].values())
    assert all(run.ended and run.name == "own.Correlated/own.Factors-0" for run in runs)
    lines = [[line for line in run.history if "val/pearson" in line] for run in runs]
    assert sorted([line.get("trainer/global_step", 0) for line in own] for own in lines) == [[0], *[[10, 20, 30]] * 2]
    following = [own for own in lines if "best/pearson" in own[-1]]
    assert [own[-1]["best/pearson"] for own in following] == [max(x["val/pearson"] for x in own) for own in following]
    assert len(following) == 2
    for run, own in zip(runs, lines, strict=True):
        best = max(own, key=lambda line: line["val/pearson"])
        assert run.summary["val/pearson"] == pytest.approx(best["val/pearson"])
        assert run.summary["steps"] == best.get("steps", best.get("trainer/global_step"))


@pytest.mark.parametrize("trouble", ["not logged in", "cannot be reached"])
def test_without_a_login_or_a_network_the_user_is_told_first_and_runs_go_offline(trouble, monkeypatch, capsys):
    def login(prompt, verify):
        assert not prompt and not builds()
        if trouble == "not logged in":
            return False
        raise wandb.errors.AuthenticationError("no route")

    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=SimpleNamespace(mode="online")))
    monkeypatch.setattr(wandb, "login", login)
    assert mcdl("bench own.Small --models own.Factors --no-baselines --max-steps 1 --wandb") == 0
    assert trouble in capsys.readouterr().err.splitlines()[0]
    assert len(logged()) == 2


def test_a_ranking_run_logs_its_curves_and_scores_at_every_k():
    assert mcdl("bench own.Clicks --models ials --no-baselines --ranking 5 --wandb") == 0
    [run] = [run for run in logged() if run.name == "own.Clicks/ials-0"]
    assert {"val/ndcg@5", "val/recall@20"} <= run.history[0].keys() and run.config["model.monitor"] == "ndcg@5"
    assert run.summary["test/recall@20"] == pytest.approx(pd.read_csv("results/results.csv")["recall@20"][0])
    assert run.summary["best/ndcg@5"] == max(line.get("val/ndcg@5", 0) for line in run.history)
    assert any(run.history for run in logged() if run.name == "summary")


def test_a_member_s_settings_are_flat_too():
    from mcdl.bench.tracking import flat

    settings = {"members": [{"class_path": "A", "init_args": {"widths": [1, 2]}}]}
    assert flat(model=settings) == {"model.members.0.class_path": "A", "model.members.0.widths": [1, 2]}


def test_results_outlive_a_failure_of_wandb(monkeypatch, capsys):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    assert mcdl("bench own.Small --models mean --wandb") == 0
    assert "results are saved" in capsys.readouterr().err
    assert len(pd.read_csv("results/results.csv")) == 2


def test_the_sweep_file_s_command_runs_and_logs_its_metric():
    sweep = yaml.safe_load((Path(package.__file__).parent / "bench" / "sweep.yaml").read_text())
    command = sweep["command"][sweep["command"].index("fit") : -1]
    drawn = [f"--{name}={choices['max']}" for name, choices in sweep["parameters"].items()]
    assert mcdl(" ".join([*command, *drawn, "--data=own.Small --trainer.max_steps=2"])) == 0
    [run] = logged()
    assert any(sweep["metric"]["name"] in line for line in run.history)
