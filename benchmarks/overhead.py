"""What Lightning and mcdl add to a bare torch loop, over one whole fit of a recipe on ML-100K."""

import itertools
import time

import common
import numpy as np
import pandas as pd
import torch

import mcdl
from mcdl.models.base.completer import cosine_schedule
from mcdl.models.base.settings import instantiate

MODELS = ["bayes", "dae", "dmgcnn", "srmgcnn"]
ROUNDS = 5


def bare(name: str, matrix: mcdl.PartialMatrix) -> int:
    """The same build, batches, optimiser, schedule and steps, without Lightning."""
    model = instantiate(mcdl.recipes.read(name)["model"])
    model.attach(matrix, 0)
    batches = itertools.cycle(model.configure_sampler())
    optimizer = torch.optim.AdamW(model.parameters(), model.lr, weight_decay=model.weight_decay, fused=True)
    schedule = cosine_schedule(optimizer, model.budget) if model.schedule == "cosine" else None
    for step in range(model.budget):
        model.step_count = step
        batch = next(batches)
        if isinstance(model, mcdl.Solver):
            with torch.no_grad():
                model.sweep(batch)
            continue
        optimizer.zero_grad()
        model.loss(batch).backward()
        model.on_before_optimizer_step(optimizer)
        optimizer.step()
        if schedule:
            schedule.step()
    return model.budget


def framework(name: str, matrix: mcdl.PartialMatrix) -> int:
    return mcdl.fit(name, matrix, validation=0, accelerator="cpu").step_count


def milliseconds_a_step(run, name: str, matrix: mcdl.PartialMatrix) -> float:
    start = time.perf_counter()
    steps = run(name, matrix)
    return 1000 * (time.perf_counter() - start) / steps


if __name__ == "__main__":
    matrix, lines = mcdl.bench.dataset("ml-100k", 0).given, []
    for name in MODELS:
        rounds = [[milliseconds_a_step(run, name, matrix) for run in (bare, framework)] for _ in range(ROUNDS)]
        loop, fit = np.median(rounds, 0)
        lines.append([f"`{name}`", f"{loop:.1f}", f"{fit:.1f}", f"{fit / loop - 1:+.0%}"])
    columns = ["model", "bare loop, ms a step", "`mcdl.fit`, ms a step", "overhead"]
    common.publish("overhead", pd.DataFrame(lines, columns=columns))
