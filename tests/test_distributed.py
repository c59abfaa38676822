"""Two real processes over gloo, on loopback."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import ranks

from mcdl import recipes

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface"),
    pytest.mark.xdist_group("ranks"),
]
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
SHARDED = "test_own_model.Factorization"
NAMES = [*(name for name in recipes.names() if not name.endswith("-paper")), SHARDED]


def results(folder):
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in (0, 1)]


def launch(folder, *names):
    command = [sys.executable, ranks.__file__, folder, "1", *names]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600, cwd=folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    finished = launch(folder, *NAMES)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_all_ranks_end_with_the_same_predictions(folder, name):
    first, second = results(folder)
    np.testing.assert_allclose(first[name]["predictions"], second[name]["predictions"], atol=1e-6)


@pytest.mark.parametrize("name", ["auto", "bayes", "blend", "bias", "learned-filter", SHARDED])
def test_two_ranks_give_the_result_of_one(folder, name):
    alone = ranks.run(name, accelerator="cpu")[1]
    np.testing.assert_allclose(results(folder)[0][name]["predictions"], alone["predictions"], atol=2e-3)


@pytest.mark.parametrize("name", ["dae", SHARDED])
def test_the_ranks_share_each_batch(folder, name):
    shares = [found[name]["entries"] for found in results(folder)]
    assert sum(shares) == ranks.run(name, accelerator="cpu")[1]["entries"]
    assert min(shares) > 0.4 * sum(shares)


def test_an_odd_number_of_test_entries_each_count_once(folder):
    values = ranks.splits()[1].values.numpy()
    assert len(values) % 2 == 1
    for found in results(folder):
        assert found["metric"] == pytest.approx(np.sqrt(np.mean((found[SHARDED]["predictions"] - values) ** 2)), 1e-6)


def test_only_rank_0_writes_and_logs(folder):
    assert [path.name for path in folder.glob("*.ckpt")] == ["saved-by-0.ckpt"]
    assert len((folder / "logs/version_0/metrics.csv").read_text().splitlines()) == 2


def test_two_torchrun_nodes(folder, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    names = ["bayes", "dmgcnn", "blend", "dae"]
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={k}", ranks.__file__, tmp_path, "2", *names], env=ENVIRONMENT)
        for k in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    for found in results(tmp_path):
        for name in names:
            np.testing.assert_allclose(found[name]["predictions"], results(folder)[0][name]["predictions"], atol=1e-6)


def test_a_rank_that_dies_ends_the_run_with_an_error(tmp_path):
    assert launch(tmp_path, "die").returncode != 0
    assert not list(tmp_path.glob("rank-*"))
