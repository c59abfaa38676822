"""An accelerator for test_devices.py: `pretend_device.py FOLDER RECIPE...`. It patches torch, so it runs alone.

Its tensors compute on the CPU, but obey a GPU's rules: they do not mix with CPU tensors, and NumPy cannot read them.
It notes each operation for which a GPU's host would have to wait.
"""

import contextlib
import json
import sys
import traceback
from pathlib import Path

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

import mcdl
from mcdl.nn.sparse import Pattern
from mcdl.testing import entries_for, predictions
from mcdl.training import phases

DEVICE_TYPE, STEPS = "far", 3
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_consecutive", "bincount", "equal"}
WAITING |= {"_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "cholesky_inverse"}


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        shape = inner.shape, inner.stride(), inner.storage_offset()
        far = torch.Tensor._make_wrapper_subclass(cls, *shape, dtype=inner.dtype, device=f"{DEVICE_TYPE}:0")
        far.inner = inner
        return far

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.cpu().__reduce_ex__(protocol)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        ours = {*types} <= {Far, torch.nn.Parameter}  # PyG's EdgeIndex goes first
        return dispatch(func, args, kwargs or {}) if ours else NotImplemented


class Waits(Callback):
    """Where the host waits inside a step. The first step of a fit may fill caches."""

    listening, found = False, set()

    def on_train_batch_start(self, trainer, model, batch, index):
        Waits.listening = model.step_count > 0

    def on_train_batch_end(self, *args):
        Waits.listening = False


def dispatch(func, args, kwargs):
    name, tensors = func.overloadpacket.__name__, [x for x in tree_leaves((args, kwargs)) if is_dense(x)]
    target = kwargs.get("device")
    far = [x for x in tensors if isinstance(x, Far)]
    stays = bool(far) if target is None else torch.device(target).type == DEVICE_TYPE
    if not (far or stays):
        return func(*args, **kwargs)
    movable = {id(x) for x in tree_leaves(args[1])} if name in INDEXING and isinstance(args[0], Far) else set()
    if far and name != "copy_" and any(not isinstance(x, Far) and x.ndim and id(x) not in movable for x in tensors):
        raise RuntimeError(f"{name} got tensors on two devices")
    masked = name in INDEXING and any(x is not None and x.dtype == torch.bool for x in args[1])
    unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
    to_host = not stays or (name == "copy_" and not isinstance(args[0], Far))
    if Waits.listening and (name in WAITING or masked or unsized or to_host):
        ours = [
            frame for frame in traceback.extract_stack() if Path(mcdl.__file__).parent in Path(frame.filename).parents
        ]
        Waits.found.add(f"{Path(ours[-1].filename).name}: {name}")
    inner_args, inner_kwargs = tree_map(lambda x: x.inner if isinstance(x, Far) else x, (args, kwargs))
    result = func(*inner_args, **inner_kwargs | ({} if target is None else {"device": torch.device("cpu")}))
    given = {id(getattr(x, "inner", x)): x for x in tensors} if func._schema.is_mutable else {}
    result = tree_map(lambda x: given.get(id(x), Far(x) if stays else x) if is_dense(x) else x, result)
    return return_and_correct_aliasing(func, args, kwargs, result) if torch.Tag.inplace_view in func.tags else result


def is_dense(x):
    """A sparse tensor stays as it is, and passes for either device."""
    return torch.is_tensor(x) and x.layout == torch.strided


def gru_cell(self, x, state):
    """Torch would call a fused kernel that the CPU lacks."""
    given = torch.nn.functional.linear(x, self.weight_ih, self.bias_ih).chunk(3, 1)
    kept = torch.nn.functional.linear(state, self.weight_hh, self.bias_hh).chunk(3, 1)
    reset, update = (torch.sigmoid(given[k] + kept[k]) for k in (0, 1))
    return torch.lerp(torch.tanh(given[2] + reset * kept[2]), state, update)


def sample(self, u, v):
    """The pretend device has no sparse layout."""
    return (u.detach().index_select(0, self.rows) * v.detach().index_select(0, self.cols)).sum(1)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer(callbacks, **options):
    options |= {"strategy": SingleDeviceStrategy(f"{DEVICE_TYPE}:0", Accelerator()), "accelerator": "auto"}
    return Trainer(callbacks=[*callbacks, Waits()], **options)


def run(name, folder):
    train, test = entries_for(name)
    Waits.found, Waits.listening = set(), False
    model = mcdl.fit(name, train, max_steps=STEPS, validation=0).to(f"{DEVICE_TYPE}:0")
    model.predict(["nobody", "user1"], [1, 999], return_std=model.has_std)
    model.recommend(k=2)
    with contextlib.suppress(mcdl.errors.UnsupportedError):
        model.fold_in(test)
    model.save(folder / f"{name}.ckpt")
    return {"waits": sorted(Waits.found), "predictions": predictions(model, test).tolist()}


if __name__ == "__main__":
    backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, Backend())
    torch._C._set_only_lift_cpu_tensors(True)
    Pattern.sample, torch.nn.GRUCell.forward, phases.ClusterSafeTrainer = sample, gru_cell, trainer
    with Factories(), torch.autograd.set_multithreading_enabled(False):
        folder = Path(sys.argv[1])
        (folder / "results.json").write_text(json.dumps({name: run(name, folder) for name in sys.argv[2:]}))
