"""Random streams that depend only on their keys, so that a fit repeats and resumes exactly."""

from typing import Any

import numpy as np
import torch


def own_randomness(device: torch.device) -> Any:
    """A context after which the caller's random state is as it was."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def reseed(device: torch.device, *keys: int) -> None:
    """Seed torch's generators on the CPU and on `device`. Any change of the keys gives an unrelated stream."""
    seed = int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
