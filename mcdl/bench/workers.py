"""Where runs happen: in this process, in a pool of processes, or on all the ranks of a DDP group."""

import copy
import multiprocessing
import os
import traceback
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mcdl.bench import store
from mcdl.bench.execution import PLACEMENT, Progress, RunSpec, checksum
from mcdl.bench.progress import RunObserver
from mcdl.bench.sources import DatasetSpec
from mcdl.bench.splits import require_disjoint
from mcdl.data.base import DataModule
from mcdl.errors import InputError, McdlError, require
from mcdl.training import cluster, default_accelerator, quietly

Outcome = store.Record | str  # a result, or why there is none


class Workers:
    """Does runs. `trainer` is the Trainer's options, with those that torchrun implies."""

    def __init__(self, processes: int, trainer: dict[str, Any]) -> None:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            world, local = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
            trainer = {"devices": local, "num_nodes": world // local, "strategy": "ddp"} | trainer
        self.processes, self.trainer = processes, trainer
        self.placement: dict[str, Any] = {"accelerator": default_accelerator(), "devices": 1}
        self.placement |= {key: trainer[key] for key in PLACEMENT if key in trainer}
        try:
            options: dict[str, Any] = self.placement | trainer | {"logger": False, "callbacks": None}
            with quietly():
                trial = cluster.ClusterSafeTrainer(**copy.deepcopy(options))
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"the Trainer refuses its options: {error}") from None
        self.distributed = trial.num_devices * trial.num_nodes > 1
        require(processes >= 1, f"jobs must be at least 1, got {processes}")
        require(processes == 1 or not self.distributed, "give each run several devices, or do several jobs, not both")

    @cached_property
    def own(self) -> "_Worker":
        """This process. The other ranks are launched before any run, so that all agree on which to skip."""
        if not self.distributed:
            return _Worker()
        options: dict[str, Any] = self.placement | {"strategy": "ddp"}
        with quietly():
            fabric = Fabric(**options, plugins=cluster.plugins(options))
            fabric.launch()
        return _Worker(fabric)

    def is_one_class(self, source: DatasetSpec, seed: int, graphs: bool) -> bool:
        """A user's data must be read for this. If it cannot be, each of its runs will say why."""
        if source.implicit or source.is_shipped:
            return source.implicit or source.data_class().one_class
        with suppress(Exception):
            return self.own.data(source, seed, graphs).one_class
        return False

    def do(
        self, runs: list[RunSpec], folder: Path, observers: list[RunObserver]
    ) -> tuple[list[store.Record], dict[str, str]]:
        """The records of the runs that ended well, in the order of `runs`, and the reasons why the others failed."""
        leads = self.own.leads
        observers = observers if leads else []

        def show(text: str) -> None:
            for observer in observers:
                observer.progress(text)

        outcomes: dict[str, Outcome] = {}
        held = store.held(folder)
        try:
            for observer in observers:
                observer.start(len(runs))
            for run, outcome in self._pooled(runs) if self.processes > 1 else _in_turn(runs, self.own, show):
                outcomes[str(run)] = outcome
                if leads and not isinstance(outcome, str) and not outcome.get("reused"):
                    held[store.paths(folder, outcome)[0]] = outcome
                    store.write_table(store.frame(list(held.values())), folder)
                for observer in observers:
                    observer.finished(str(run), outcome)
        finally:
            for observer in observers:
                observer.stop()
            if leads:  # read again, since another benchmark may share the folder
                store.write_table(store.frame(list(store.held(folder).values())), folder)
        ordered = {str(run): outcomes[str(run)] for run in runs}
        failures = {name: outcome for name, outcome in ordered.items() if isinstance(outcome, str)}
        return [outcome for outcome in ordered.values() if not isinstance(outcome, str)], failures

    def _pooled(self, runs: list[RunSpec]) -> Iterator[tuple[RunSpec, Outcome]]:
        """A process that dies breaks its pool. The runs that may have killed it are then tried alone."""
        while runs:
            lost = yield from self._one_pool(runs, self.processes)
            suspects, runs = lost[: self.processes], lost[self.processes :]
            for run in suspects:
                if (yield from self._one_pool([run], 1)):
                    yield run, "its process died, perhaps out of memory"

    def _one_pool(self, runs: list[RunSpec], processes: int) -> Generator[tuple[RunSpec, Outcome], None, list[RunSpec]]:
        context = multiprocessing.get_context("spawn")
        on_gpus = self.placement["accelerator"] in ("cuda", "gpu", "auto") and "devices" not in self.trainer
        gpus, places = torch.cuda.device_count() * on_gpus, context.SimpleQueue()
        for slot in range(processes):
            places.put({"devices": [slot % gpus]} if gpus else {})
        threads = max(1, torch.get_num_threads() // self.processes)
        pool = ProcessPoolExecutor(processes, context, _start_worker, (places, threads))
        try:
            waiting = {pool.submit(_work, run): run for run in runs}
            for future in as_completed(list(waiting)):
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield waiting.pop(future), future.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return list(waiting.values())


class _Worker:
    """Does one run after another, and keeps the last split open."""

    def __init__(self, fabric: Fabric | None = None) -> None:
        self.fabric, self.leads = fabric, fabric is None or fabric.is_global_zero
        self.placement: dict[str, Any] = {}
        self.opened: dict[tuple[str, int], DataModule] = {}
        self.contents = ""  # its checksum

    def attempt(self, run: RunSpec, progress: Progress | None = None) -> Outcome:
        identity = None
        try:
            data, contents = self.open(run)
            identity = run.identity(contents)
            return self.reusable(run, data, identity) or run.execute(
                data, identity, self.leads, progress, **self.placement
            )
        except Exception as error:
            if identity and self.leads:
                store.vacate(run.protocol.folder, identity, failed=True)
            if self.fabric and not isinstance(error, McdlError):
                raise  # the other ranks may not have met it, and would wait for this one
            if isinstance(error, McdlError | OSError):
                return str(error)
            place = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in place if "-packages" not in frame.filename] or place
            return f"{type(error).__name__}: {error} ({own[-1].filename}, line {own[-1].lineno})"

    def open(self, run: RunSpec) -> tuple[DataModule, str]:
        data = self.data(run.dataset, run.seed, run.protocol.graphs)
        if not self.contents:
            require_disjoint(data, *(parts := run.protocol.parts(data)))
            self.contents = checksum(*parts)
        return data, self.contents

    def data(self, source: DatasetSpec, seed: int, graphs: bool) -> DataModule:
        if (key := (source.label, seed)) not in self.opened:
            self.opened, self.contents, data = {}, "", None
            if self.fabric:
                if self.fabric.local_rank == 0:  # one rank per node downloads; all meet its error below
                    with suppress(Exception):
                        data = source.open(seed, graphs)
                        data.prepare_data()
                self.fabric.barrier()
            self.opened[key] = data or source.open(seed, graphs)
        return self.opened[key]

    def reusable(self, run: RunSpec, data: DataModule, identity: store.Record) -> store.Record | None:
        folder = run.protocol.folder
        record = store.finished(folder, identity)
        if run.protocol.checkpoints and "model" in run.recipe and not store.checkpoint_path(folder, identity).exists():
            record = None
        if record and run.asked and record["rmse"] is not None and self.leads:
            record = run.rescore(data, record)
        record = record and record | {"reused": True}
        return self.fabric.broadcast(record) if self.fabric else record


def _in_turn(runs: list[RunSpec], worker: _Worker, show: Callable[[str], None]) -> Iterator[tuple[RunSpec, Outcome]]:
    for run in runs:
        show(str(run))
        yield run, worker.attempt(run, lambda text: show(f"{run}: {text}"))  # noqa: B023


_worker = _Worker()


def _start_worker(places: Any, threads: int) -> None:
    torch.set_num_threads(threads)
    _worker.placement = places.get()


def _work(run: RunSpec) -> Outcome:
    return _worker.attempt(run)
