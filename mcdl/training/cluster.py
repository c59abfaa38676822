"""What a Trainer makes of a cluster: it joins other processes only when its own options ask for several.

Left alone, Lightning takes a scheduler's variables to be about every Trainer in the job.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.utilities import rank_zero
from pytorch_lightning.utilities.exceptions import SIGTERMException

from mcdl.errors import require


class ClusterSafeTrainer(Trainer):
    """On one device it is rank 0 of its own world. It loads only the checkpoint that it is given, and SIGTERM fails."""

    def __init__(self, **options: Any) -> None:
        options["plugins"] = plugins(options)
        super().__init__(**options)

    def fit(self, *args: Any, **kwargs: Any) -> None:
        with self._running(kwargs.get("ckpt_path")):
            super().fit(*args, **kwargs)

    def validate(self, *args: Any, **kwargs: Any) -> Any:
        with self._running(kwargs.get("ckpt_path")):
            return super().validate(*args, **kwargs)

    def test(self, *args: Any, **kwargs: Any) -> Any:
        with self._running(kwargs.get("ckpt_path")):
            return super().test(*args, **kwargs)

    @contextmanager
    def _running(self, ckpt_path: Any) -> Iterator[None]:
        self._checkpoint_connector._user_managed = ckpt_path is None  # or under SLURM it would look for hpc_ckpt files
        process: Any = rank_zero.rank_zero_only  # Lightning reads its rank from the environment, on import
        alone, rank = self.world_size == 1, process.rank
        try:
            process.rank = 0 if alone else rank
            yield
        except SIGTERMException:  # its exit status is 0
            raise SystemExit(128 + signal.SIGTERM) from None
        finally:
            if alone:
                process.rank = rank
        if self.received_sigterm:  # after the last point at which Lightning looks
            raise SystemExit(128 + signal.SIGTERM)


def plugins(options: dict[str, Any]) -> list[Any]:
    """A Trainer's plugins, with the cluster environment that its options call for, unless they hold one."""
    given = options.get("plugins") or []
    given = list(given) if isinstance(given, list | tuple) else [given]
    environments = [*given, getattr(options.get("strategy"), "cluster_environment", None)]
    if any(isinstance(environment, ClusterEnvironment) for environment in environments):
        return given
    ranks, nodes = _ranks(options), options.get("num_nodes", 1)
    if ranks == 1:
        return [*given, LightningEnvironment()]
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return given
    tasks = int(os.environ["SLURM_NTASKS"])
    require(tasks == ranks or nodes == 1, f"{ranks} ranks on {nodes} nodes need as many SLURM tasks, not {tasks}")
    return [*given, _Tasks(auto_requeue=False) if tasks == ranks else LightningEnvironment()]


def is_rank_zero() -> bool:
    """False only in a process that has joined others, as a later rank."""
    return not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0


def _ranks(options: dict[str, Any]) -> int:
    devices = options.get("devices", "auto")
    if not (isinstance(devices, int) and devices >= 1):  # "auto", -1 or a list, which only Lightning can count
        placement = {"accelerator": options.get("accelerator", "auto"), "devices": devices}
        devices = Trainer(**placement, logger=False, plugins=[LightningEnvironment()]).num_devices
    return devices * options.get("num_nodes", 1)


class _Tasks(SLURMEnvironment):
    """One rank for each task of srun."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning refuses --ntasks without --ntasks-per-node. `plugins` has compared the number of tasks."""
