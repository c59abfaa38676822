"""What the tests of bench, tune and the LightningCLI commands share."""

import sys
from pathlib import Path

import numpy as np
import pytest

from mcdl import bench
from mcdl.cli import main

OWN_FILE = """
import os
from dataclasses import replace
from pathlib import Path

import torch
import torchmetrics
from torch import nn

import mcdl
from own_settings import START


class Factors(mcdl.Completer):
    search_space = {"lr": (0.002, 0.3), "rank": (1, 6), "widths": [[1], [2, 3]]}

    def __init__(self, rank=3, widths=(1,), lr=0.05, budget=30, **kwargs):
        super().__init__(lr=lr, budget=budget, **kwargs)
        self.rank = rank

    def build(self, matrix):
        with Path("builds.txt").open("a") as log:
            log.write(f"{os.environ.get('LOCAL_RANK', '')}\\n")
        self.u, self.v = (nn.Parameter(START * torch.randn(size, self.rank)) for size in matrix.shape)

    def factors(self):
        return self.u, self.v


class Broken(Factors):
    def loss(self, batch):
        return 1 / 0


class Diverges(Factors):
    def loss(self, batch):
        return super().loss(batch) * float("nan")


class Dies(Factors):
    def loss(self, batch):
        os._exit(1)


class Small(mcdl.DataModule):
    def splits(self):
        return mcdl.data.Synthetic(40, 30, rank=2, density=0.4, seed=self.seed).splits()


class Clicks(mcdl.DataModule):
    def splits(self):
        return mcdl.testing.clicks()


class Correlated(Small):
    monitor = "pearson"

    def configure_metrics(self):
        return {"pearson": torchmetrics.PearsonCorrCoef()}


class Pictures(mcdl.DataModule):
    def splits(self):
        return [replace(mcdl.PartialMatrix.from_dense(torch.rand(20, 64)), image_shape=(1, 8, 8))]


class Sealed(Small):
    def splits(self):
        yield super().splits()[0]
        raise AssertionError("the test part was opened")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with a user's own models and datasets in `own.py`."""
    (tmp_path / "own.py").write_text(OWN_FILE)
    (tmp_path / "own_settings.py").write_text("START = 0.1\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    forget_own_files()


def forget_own_files():
    for name in "own", "own_settings":
        sys.modules.pop(name, None)


def builds():
    """How many times a model of `own.py` was built since the last call."""
    log = Path("builds.txt")
    count = len(log.read_text().splitlines()) if log.exists() else 0
    log.unlink(missing_ok=True)
    return count


def write_ratings(path="ratings.csv", shift=0.0):
    frame = bench.dataset("own.Small").given.to_frame()
    frame = frame.assign(value=frame["value"] + shift, time=np.random.default_rng(0).integers(50, size=len(frame)))
    frame.set_axis(["user", "item", "rating", "timestamp"], axis=1).to_csv(path, index=False)
    return frame


def mcdl(command):
    return main(command.split())
