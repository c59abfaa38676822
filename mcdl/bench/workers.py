"""Where runs happen: in this process, in a pool of processes, or on all the ranks of a DDP group."""

import copy
import multiprocessing
import os
import traceback
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mcdl.bench import store
from mcdl.bench.job import PLACEMENT, Job, Progress, checksum, is_rank_zero
from mcdl.bench.progress import Listener
from mcdl.data.base import DataModule
from mcdl.errors import InputError, McdlError, require
from mcdl.training import quietly

Outcome = store.Record | str  # a result, or why there is none


class Workers:
    """Does jobs. `trainer` is the Trainer's options, with those that torchrun implies."""

    def __init__(self, processes: int, trainer: dict[str, Any]) -> None:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            world, local = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
            trainer = {"devices": local, "num_nodes": world // local, "strategy": "ddp"} | trainer
        self.processes, self.trainer = processes, trainer
        self.placement: dict[str, Any] = {"accelerator": "cuda" if torch.cuda.is_available() else "cpu", "devices": 1}
        self.placement |= {key: trainer[key] for key in PLACEMENT if key in trainer}
        try:
            with quietly():
                options: dict[str, Any] = self.placement | trainer | {"logger": False, "callbacks": None}
                trial = Trainer(**copy.deepcopy(options))
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"the Trainer refuses its options: {error}") from None
        self.distributed = trial.num_devices * trial.num_nodes > 1
        require(processes >= 1, f"jobs must be at least 1, got {processes}")
        require(processes == 1 or not self.distributed, "give each run several devices, or do several jobs, not both")

    def do(self, jobs: list[Job], folder: Path, watchers: list[Listener]) -> tuple[list[store.Record], dict[str, str]]:
        """The records of the runs that ended well, in the order of `jobs`, and the reasons why the others failed."""
        options: dict[str, Any] = self.placement | {"strategy": "ddp"}
        fabric = Fabric(**options) if self.distributed else None
        if fabric:
            with quietly():
                fabric.launch()  # before any run, so that all ranks agree on which to skip
        leads = fabric is None or fabric.is_global_zero
        watchers = watchers if leads else []

        def show(text: str) -> None:
            for watcher in watchers:
                watcher.progress(text)

        outcomes: dict[str, Outcome] = {}
        held = store.held(folder)
        try:
            for watcher in watchers:
                watcher.start(len(jobs))
            for job, outcome in self._pooled(jobs) if self.processes > 1 else _in_turn(jobs, fabric, show):
                outcomes[str(job)] = outcome
                if leads and not isinstance(outcome, str) and not outcome.get("reused"):
                    held[store.paths(folder, outcome)[0]] = outcome
                    store.write_table(store.frame(list(held.values())), folder)
                for watcher in watchers:
                    watcher.finished(str(job), outcome)
        finally:
            for watcher in watchers:
                watcher.stop()
            if leads:  # read again, since another benchmark may share the folder
                store.write_table(store.frame(list(store.held(folder).values())), folder)
        ordered = {str(job): outcomes[str(job)] for job in jobs}
        failures = {name: outcome for name, outcome in ordered.items() if isinstance(outcome, str)}
        return [outcome for outcome in ordered.values() if not isinstance(outcome, str)], failures

    def _pooled(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        """A process that dies breaks its pool. The runs that may have killed it are then tried alone."""
        while jobs:
            lost = yield from self._one_pool(jobs, self.processes)
            suspects, jobs = lost[: self.processes], lost[self.processes :]
            for job in suspects:
                if (yield from self._one_pool([job], 1)):
                    yield job, "its process died, perhaps out of memory"

    def _one_pool(self, jobs: list[Job], processes: int) -> Generator[tuple[Job, Outcome], None, list[Job]]:
        context = multiprocessing.get_context("spawn")
        on_gpus = self.placement["accelerator"] in ("cuda", "gpu", "auto") and "devices" not in self.trainer
        gpus, places = torch.cuda.device_count() * on_gpus, context.SimpleQueue()
        for slot in range(processes):
            places.put({"devices": [slot % gpus]} if gpus else {})
        threads = max(1, torch.get_num_threads() // self.processes)
        pool = ProcessPoolExecutor(processes, context, _start_worker, (places, threads))
        try:
            waiting = {pool.submit(_work, job): job for job in jobs}
            for future in as_completed(list(waiting)):
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield waiting.pop(future), future.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return list(waiting.values())


class _Bench:
    """Does one job after another, and keeps the last split open."""

    def __init__(self, fabric: Fabric | None = None) -> None:
        self.fabric = fabric
        self.placement: dict[str, Any] = {}
        self.opened: dict[tuple[str, int], tuple[DataModule, str]] = {}

    def attempt(self, job: Job, progress: Progress | None = None) -> Outcome:
        identity = None
        try:
            data, contents = self.open(job)
            identity = job.identity(contents)
            return self.reusable(job, identity) or job.execute(data, identity, progress, **self.placement)
        except Exception as error:
            if identity and is_rank_zero():
                store.retire(job.protocol.folder, identity)
            if self.fabric and not isinstance(error, McdlError):
                raise  # the other ranks may not have met it, and would wait for this one
            if isinstance(error, McdlError | OSError):
                return str(error)
            place = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in place if "-packages" not in frame.filename] or place
            return f"{type(error).__name__}: {error} ({own[-1].filename}, line {own[-1].lineno})"

    def open(self, job: Job) -> tuple[DataModule, str]:
        key = job.source.label, job.seed
        if key not in self.opened:
            self.opened.clear()
            data = job.source.open(job.seed, job.protocol.graphs)
            if self.fabric:
                if self.fabric.local_rank == 0:  # one rank per node downloads; all meet its error below
                    with suppress(McdlError):
                        data.prepare_data()
                self.fabric.barrier()
            self.opened[key] = data, checksum(*job.protocol.parts(data))
        return self.opened[key]

    def reusable(self, job: Job, identity: store.Record) -> store.Record | None:
        folder = job.protocol.folder
        record = store.finished(folder, identity)
        if job.protocol.checkpoints and "model" in job.recipe and not store.checkpoint_path(folder, identity).exists():
            record = None
        record = record and record | {"reused": True}
        return self.fabric.broadcast(record) if self.fabric else record


def _in_turn(jobs: list[Job], fabric: Fabric | None, show: Callable[[str], None]) -> Iterator[tuple[Job, Outcome]]:
    bench = _Bench(fabric)
    for job in jobs:
        show(str(job))
        yield job, bench.attempt(job, lambda text: show(f"{job}: {text}"))  # noqa: B023


_worker = _Bench()


def _start_worker(places: Any, threads: int) -> None:
    torch.set_num_threads(threads)
    _worker.placement = places.get()


def _work(job: Job) -> Outcome:
    return _worker.attempt(job)
