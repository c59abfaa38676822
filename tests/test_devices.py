"""Every recipe on a device that is not the CPU. It checks where tensors are, and runs no CUDA kernel."""

import json
import subprocess
import sys

import numpy as np
import pretend_device
import pytest

import mcdl
from mcdl.testing import entries_for, predictions

pytestmark = pytest.mark.xdist_group("pretend_device")
NAMES = [name for name in mcdl.recipes.names() if not name.endswith("-paper")]
KNOWN_WAITS = {name: ["alternating.py: _linalg_svd"] for name in ("softimpute", "gmc", "grals")}
KNOWN_WAITS |= {name: ["bases.py: _local_scalar_dense"] for name in ("rmgcnn-cayley", "srmgcnn-cayley")}
KNOWN_WAITS |= {"pca": ["pca.py: _linalg_svd"], "gp": ["axes.py: _linalg_eigh", "field.py: _local_scalar_dense"]}
KNOWN_WAITS |= {"autorec": ["phases.py: index_put_"], "glocal-k": ["phases.py: _local_scalar_dense"]}
KNOWN_WAITS |= {"igmc": ["igmc.py: _to_copy"]}
KNOWN_WAITS |= {"ials": ["ials.py: _linalg_eigh"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretend_device")
    done = subprocess.run([sys.executable, pretend_device.__file__, folder, *NAMES], capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_there_is_the_fit_on_the_cpu_and_loads_on_it(folder, name):
    (train, test), found = entries_for(name), json.loads((folder / "results.json").read_text())[name]
    assert found["waits"] == KNOWN_WAITS.get(name, [])
    np.testing.assert_allclose(predictions(mcdl.load(folder / f"{name}.ckpt"), test), found["predictions"], atol=1e-4)
    here = mcdl.fit(name, train, max_steps=pretend_device.STEPS, validation=0, accelerator="cpu")
    np.testing.assert_allclose(predictions(here, test), found["predictions"], atol=0.01)
