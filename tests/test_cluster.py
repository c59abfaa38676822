"""A scheduler's variables and signals, in real processes on this machine."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from bench_helpers import mcdl, project, write_ratings  # noqa: F401
from pytorch_lightning import Callback
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.rank_zero import rank_zero_only

from mcdl import InputError, bench, fit, load
from mcdl.training import cluster

pytestmark = pytest.mark.usefixtures("project")
SLURM = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NODELIST": "127.0.0.1", "SLURM_NODEID": "0"}
STRAY = {
    "srun": SLURM | {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"},
    "sbatch": SLURM | {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"},
    "torch": {"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4", "NODE_RANK": "1"},
    "lsf": {"LSB_JOBID": "7", "LSB_DJOB_RANKFILE": "none", "JSM_NAMESPACE_LOCAL_RANK": "1", "JSM_NAMESPACE_SIZE": "2"},
}


@pytest.mark.parametrize("scheduler", STRAY)
def test_work_on_one_device_ignores_the_cluster(scheduler, monkeypatch):
    monkeypatch.setattr("mcdl.bench.report.figures", lambda runs: {})
    write_ratings()
    matrix = bench.dataset("own.Small").given
    expected = fit("own.Factors", matrix, max_steps=2).u
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    for name, value in STRAY[scheduler].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as Lightning sets it on import

    fit("own.Factors", matrix, max_steps=2, accelerator="cpu", devices="auto").save("fitted.ckpt")
    load("fitted.ckpt").save("again.ckpt")
    assert load("again.ckpt").u.equal(expected)
    last = "lightning_logs/version_0/checkpoints/last.ckpt"
    for command, made in {
        "complete ratings.csv --model bias --save saved.ckpt --out all.csv": "saved.ckpt",
        "bench own.Small --models own.Factors --no-baselines --checkpoints": "results/checkpoints/*/*.ckpt",
        "tune own.Small --model own.Factors --trials 1 --out best.yaml": "best.yaml",
        "fit --model own.Factors --data own.Small --trainer.max_steps 2": "lightning_logs/version_0/metrics.csv",
        f"test --data own.Small --ckpt_path {last}": last,
    }.items():
        assert mcdl(command) == 0 and list(Path().glob(made)), command
    assert bench.read("results").curves[0] and Path("results/report.html").exists()
    assert rank_zero_only.rank == 1


def test_a_job_whose_tasks_are_not_its_ranks_starts_its_own_or_is_refused(monkeypatch):
    for name, value in (SLURM | {"SLURM_NTASKS": "1"}).items():
        monkeypatch.setenv(name, value)
    assert [type(plugin) for plugin in cluster.plugins({"devices": 4})] == [LightningEnvironment]
    with pytest.raises(InputError, match="8 ranks on 2 nodes"):
        cluster.plugins({"devices": 4, "num_nodes": 2})


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_slurm_tasks_are_the_ranks_of_one_fit():
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    Path("train.py").write_text("""
import os, mcdl
from mcdl.cli import main
rank = os.environ["SLURM_PROCID"]
model = mcdl.fit("own.Factors", mcdl.bench.dataset("own.Small").given, accelerator="cpu", devices=2)
model.save(f"saved-by-{rank}.ckpt")
assert main(f"bench own.Small --models own.Factors --accelerator cpu --devices 2 --out out-{rank}".split()) == 0
assert main("fit --model own.Factors --data own.Small --trainer.accelerator cpu --trainer.devices 2".split()) == 0
""")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo", "SLURM_NTASKS": "2"}
    shared = {name: value for name, value in os.environ.items() if "RANK" not in name} | SLURM | shared
    own = [{"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "MASTER_ADDR": "127.0.0.1"} for rank in "01"]
    tasks = [subprocess.Popen([sys.executable, "train.py"], env=shared | variables) for variables in own]
    try:
        assert [task.wait(300) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    assert [path.name for path in Path().glob("*-[01]*")] in (
        ["saved-by-0.ckpt", "out-0"],
        ["out-0", "saved-by-0.ckpt"],
    )
    alone = fit("own.Factors", bench.dataset("own.Small").given, accelerator="cpu")
    assert (load("saved-by-0.ckpt").u - alone.u).abs().max() < 0.01
    assert len(pd.read_csv("out-0/results.csv")) == 3 and len(list(Path("lightning_logs").iterdir())) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Lightning handles no signals there")
@pytest.mark.parametrize("hook", ["on_train_epoch_start", "on_validation_start", "on_train_end"])
def test_sigterm_during_a_fit_is_a_failure(hook):
    stop = type("Stop", (Callback,), {hook: lambda *_: signal.raise_signal(signal.SIGTERM)})()
    with pytest.raises(SystemExit) as ended:
        fit("own.Factors", bench.dataset("own.Small").given, callbacks=[stop])
    assert ended.value.code == 143


def test_resuming_from_a_saved_model_is_refused_and_keeps_it():
    matrix = bench.dataset("own.Small").given
    (model := fit("own.Factors", matrix)).save("model.ckpt")
    before = Path("model.ckpt").read_bytes()
    with pytest.raises(InputError, match="saved model"):
        fit(model, matrix, resume="model.ckpt")
    assert Path("model.ckpt").read_bytes() == before and model.is_built
