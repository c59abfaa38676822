"""One process against two, each with one thread: RMSE on ML-100K, and time on a larger generated matrix."""

import json
import os
import subprocess
import sys
import time

import common
import pandas as pd
import torch
from scale import generate

import mcdl
from mcdl.models.base.settings import instantiate
from mcdl.testing import rmse

SCORED = ["bias", "bayes", "dae", "dmgcnn", "srmgcnn", "blend"]
TIMED = {"bayes": 50, "dae": 100, "factorization": 50, "dmgcnn": 10}  # steps
SHAPE = 6_000, 4_000, 2_000_000


class Factorization(mcdl.Completer):
    """A user's own model, fed entries."""

    def build(self, matrix: mcdl.PartialMatrix) -> None:
        self.tables = torch.nn.ParameterList(0.1 * torch.randn(size, 16) for size in matrix.shape)

    def forward(self, rows: torch.Tensor, cols: torch.Tensor) -> torch.Tensor:
        return (self.tables[0].index_select(0, rows) * self.tables[1].index_select(0, cols)).sum(1)


def fit_all(devices: int) -> None:
    data, large = mcdl.bench.dataset("ml-100k", 0), generate(*SHAPE)
    options = {"accelerator": "cpu", "devices": devices, "strategy": "ddp" if devices > 1 else "auto", "validation": 0}

    def timed(name: str, matrix: mcdl.PartialMatrix, **more) -> tuple[mcdl.Completer, float]:
        model = Factorization() if name == "factorization" else instantiate(mcdl.recipes.read(name)["model"])
        start = time.perf_counter()
        return mcdl.fit(model, matrix, **options, **more), time.perf_counter() - start

    timed("mean", data.train)  # starts the other rank
    found: dict[str, dict] = {"small": {}, "large": {}}
    for name in SCORED:
        model, seconds = timed(name, data.train)
        found["small"][name] = seconds, rmse(model, data.val)
    for name, steps in TIMED.items():
        found["large"][name] = timed(name, large, max_steps=steps)[1]
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(json.dumps(found))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--devices"]:
        sys.exit(fit_all(int(sys.argv[2])))
    runs = []
    for devices in "1", "2":
        command = [sys.executable, __file__, "--devices", devices]
        done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, stdout=subprocess.PIPE)
        runs.append(json.loads(done.stdout.splitlines()[-1]))
    lines = []
    for name in SCORED:
        (one_seconds, one), (two_seconds, two) = (run["small"][name] for run in runs)
        errors = f"{one:.4f}", f"{two:.4f}", f"{two / one - 1:+.2%}"
        lines.append([f"`{name}`", *errors, f"{one_seconds:.1f}", f"{two_seconds:.1f}"])
    columns = ["model", "validation RMSE, one process", "two", "change", "seconds, one process", "two"]
    common.publish("distributed", pd.DataFrame(lines, columns=columns))
    lines = []
    for name, steps in TIMED.items():
        one, two = (run["large"][name] for run in runs)
        label = "a plain factorisation, fed entries" if name == "factorization" else f"`{name}`"
        lines.append([label, steps, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}×"])
    columns = ["model", "steps", "seconds, one process", "two", "speed"]
    common.publish("distributed-time", pd.DataFrame(lines, columns=columns))
