"""Opening checkpoints of format 1, which hold neither inherited defaults nor resolved sizes.

This file freezes the defaults and the size rules of the code that wrote them. It must not follow later changes.
"""

import math
from typing import Any

import numpy as np
import torch

from mcdl.imports import class_path
from mcdl.matrix import PartialMatrix
from mcdl.models.base import settings

# What each base class gave a setting that its subclass did not pass on.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Completer": {"lr": 0.01, "budget": 300, "batch_size": None, "weight_decay": 0.0, "schedule": "constant",
                  "validate_every": 10, "patience": 10, "clip": True},
    "Solver": {"budget": 50, "validate_every": 5, "patience": 3, "clip": True},
    "Mean": {"budget": 1},
    "Bias": {"budget": 15},
    "Autoencoder": {"hidden": [128], "activation": "relu", "tied": False, "corruption": "masking", "noise": None,
                    "alpha": 1.0, "beta": 0.0, "penalty": 50.0, "inner_penalty": 1.0, "pretrain": 0, "examples": None,
                    "mask_input": True, "rescale": True, "offsets": None, "scaling": None, "lr": 0.01, "budget": 300,
                    "batch_size": 4096, "schedule": "cosine", "patience": None},
    "VAE": {"hidden": [128, 16], "kl_weight": 1.0},
    "ConvAutoencoder": {"latent": 64, "width": 32, "noise": 0.5, "lr": 0.003, "budget": 1500, "batch_size": 64,
                        "weight_decay": 0.1, "schedule": "cosine", "validate_every": 250},
    "BayesianFactors": {"rank": None, "width": None, "landmarks": None, "noise_shape": 10.0, "tail": None, "draws": 16,
                        "budget": None, "validate_every": 50, "patience": None},
    "DenoisingMGCNN": {"rank": None, "state": None, "width": None, "rounds": None, "hide": None, "dropout": None,
                       "filter": "chebyshev", "order": 3, "budget": None, "schedule": "cosine", "patience": 5},
    "GCMC": {"hidden": 40, "rank": 50, "bases": 2, "levels": 10, "dropout": 0.35, "hide": 0.4, "lr": 0.04,
             "budget": 800, "weight_decay": 0.2, "schedule": "cosine", "patience": None},
    "DiffusionNetwork": {"start": "folds", "folds": 10, "smoothness": 0.0},
    "SeparableRMGCNN": {"rank": 10, "steps": 10, "order": 5, "features": 32, "filter": "chebyshev", "dropout": 0.3},
    "RMGCNN": {"rank": 10, "steps": 10, "order": 5, "features": 32, "filter": "chebyshev", "max_gib": 8.0},
    "MGCNN": {"steps": 1},
    "Alternating": {"rank": 32, "penalty": None, "weighting": 0.6, "offsets": True, "scaling": "global", "budget": 160,
                    "validate_every": 1, "patience": 15},
    "GMC": {"smoothing": 1.0, "nuclear": 1.0},
    "GRALS": {"smoothing": 2.0},
    "PCA": {"components": 10, "whiten": False, "standardize": False, "budget": 40, "clip": False},
    "PCARegression": {"components": 10, "decoder": "kernel", "rounds": 40, "width": 0.8, "anchors": 4000, "draws": 150,
                      "budget": 1, "clip": True},
    "TableEnsemble": {"effort": 1.0, "budget": 4},
}  # fmt: skip
# Settings that came later, with the values that give the earlier behaviour.
ADDED: dict[str, dict[str, Any]] = {
    "Completer": {"across_blocks": "model", "shrink_to_offsets": False},
    "PCA": {"rotation": None},
    "BayesianFactors": {"link": "identity", "cold_start": "rare"},
    "DiffusionNetwork": {"cell": "lstm"},
    "DenoisingMGCNN": {"cold_start": "rare"},
}


def from_format_1(checkpoint: dict[str, Any], cls: Any, allow_import: bool) -> None:
    """Bring a checkpoint that holds a `cls` to format 2, in place."""
    record, state = checkpoint["mcdl"], checkpoint["state_dict"]
    matrix = PartialMatrix.from_state(record["matrix"])
    record["model"] = _described(record["model"], cls, matrix, record.pop("held_out", 0.0), allow_import)
    record |= {"format": 2, "first_step": 0}
    if record["selection"]:
        record["selection"]["monitor"] = "rmse"
    if "rmse" in (progress := checkpoint.get("callbacks", {}).get("Selection", {})):
        progress["scores"] = {"rmse": progress.pop("rmse")}
    # A model's own `scaler` became its likelihood's. A blend keeps each member under `members.K.`.
    states = [state, *(fit[0] for fit in checkpoint.get("finished_fits", {}).get("final_fit", []))]
    for state in states:
        for owner in [key.removesuffix("scaler.centre") for key in state if key.endswith("scaler.centre")]:
            for name in "centre", "scale", "low", "high":
                state[f"{owner}likelihood.scaler.{name}"] = state.pop(f"{owner}scaler.{name}")
            state[f"{owner}likelihood.scaler.spread"] = state[f"{owner}likelihood.scaler.scale"]
        for owner in [key.removesuffix("first_weights") for key in state if key.endswith("first_weights")]:
            _upgrade_table_state(state, owner)
        # A Gibbs sampler that goes on gives its next sweep the share that it would have had.
        for owner in [key.removesuffix("average.left") for key in state if key.endswith("average.left")]:
            state[f"{owner}total_weight"] = state[f"{owner}tau"] * record["step_count"] / 3


def _described(
    config: dict[str, Any], cls: Any, matrix: PartialMatrix, held_out: float, allow_import: bool
) -> dict[str, Any]:
    def upgraded(value: Any) -> Any:
        if isinstance(value, dict) and "class_path" in value:
            return _described(value, settings.find_class(value["class_path"], allow_import), matrix, 0.0, allow_import)
        return [upgraded(item) for item in value] if isinstance(value, list) else value

    family = [base.__name__ for base in cls.__mro__ if class_path(base).startswith("mcdl.")]
    own = next(settings.signatures(cls))[0]
    idle = {"alpha", "beta", "pretrain"} - own.keys() if "VAE" in family else set()  # it ignored them
    given = {name: upgraded(value) for name, value in config["init_args"].items() if name not in idle}
    accepted = {name: value for name, value in given.items() if name in cls.defaults()}
    model = settings.instantiate({"class_path": config["class_path"], "init_args": accepted}, False, cls)

    # An inherited value that is not today's default was chosen by a user's subclass, and stays.
    attributes, today = settings.describe(model)["attributes"], settings.defaults(cls, accepted_only=False)
    frozen = {name: value for base in reversed(family) for name, value in DEFAULTS.get(base, {}).items()}
    for name in attributes.keys() & frozen.keys():
        if settings.listed(attributes[name]) == settings.listed(today[name]):
            attributes[name] = frozen[name]
    attributes |= {name: value for base in family for name, value in ADDED.get(base, {}).items() if name not in given}
    sizes = {"scaling": "global"} | _sizes(family, attributes | given, matrix, held_out)
    resolved = {name: value for name, value in sizes.items() if (attributes | given).get(name) is None}
    return {"class_path": config["class_path"], "init_args": given, "attributes": attributes, "resolved": resolved}


def _sizes(family: list[str], chosen: dict[str, Any], matrix: PartialMatrix, held_out: float) -> dict[str, Any]:
    density = len(matrix) / (matrix.shape[0] * matrix.shape[1])
    per_node = len(matrix) / (len(matrix.rows.unique()) + len(matrix.cols.unique()))
    if "DiffusionNetwork" in family and chosen["start"] == "half":
        return {"scaling": "uncentred"}
    if "TableEnsemble" in family:
        return {"scaling": "columns", "sizes": _table_sizes(matrix, chosen["effort"])}
    if "PCA" in family and chosen["standardize"]:
        return {"scaling": "columns"}
    if "Autoencoder" in family:
        table = density / (1 - held_out) >= 1 / 3 or bool(matrix.image_shape)
        scaling = "columns" if table and not matrix.image_shape else "global"
        examples = "rows" if table else "columns"
        return {"examples": examples, "offsets": not table, "scaling": scaling, "noise": 0.5 - 0.3 * density}
    if "BayesianFactors" in family:
        width, landmarks, tail = (16, 16, 1000.0) if per_node < 10 else (64, 128, 5.0)
        rank, budget = (
            max(2, math.ceil(min(32, per_node, 3.5 * per_node**0.5))),
            min(500, max(100, 10**9 // len(matrix))),
        )
        return {"rank": rank, "width": width, "landmarks": landmarks, "tail": tail, "budget": budget}
    if "DenoisingMGCNN" in family:
        table_of_sizes = {
            60: (24, 64, 32, 3, 0.25, 0.2, 150),
            10: (12, 32, 32, 2, 0.25, 0.6, 120),
            3: (12, 16, 8, 2, 0.2, 0.7, 120),
            0: (4, 16, 4, 2, 0.2, 0.7, 100),
        }
        sizes = next(sizes for least, sizes in table_of_sizes.items() if per_node / (1 - held_out) >= least)
        return dict(zip(("rank", "state", "width", "rounds", "hide", "dropout", "budget"), sizes, strict=True))
    return {}


def _table_sizes(matrix: PartialMatrix, effort: float) -> dict[str, Any]:
    m, n = len(matrix.rows.unique()), matrix.shape[1]
    gaps, budget = n - len(matrix) / m, 1.5e10 * effort
    row_cost = 1500 + gaps**2 * (25 + gaps / 10) + n**2 / 5
    count = 8 if (affordable := budget / (m * row_cost)) > 60 else 4
    largest = max(2, min(m / 10, max(16, m**0.5 / 3), 2 * affordable / count))
    components = np.geomspace(max(2, largest / 6), largest, count).round().astype(int).tolist()
    rows = dict.fromkeys(("linear", "mixtures"), max(10 * n, budget / (row_cost * (40 + 3 * sum(components)))))
    rows["neighbours"] = min(budget / (m * n * 4), 2**18 / n)
    rows["processes"] = min((20 * budget / n) ** (1 / 3), 2**24 / n**2, budget / (m * (gaps + 1) * (3 + n / 20)))
    sizes = {name: min(m, max(100, int(size))) for name, size in rows.items()}
    if n > 256 or m < 8 or n == 1:
        return {"linear": sizes["linear"]}
    return sizes | {"components": components, "trial": min(1200, 8 * m)}


def _upgrade_table_state(state: dict[str, Any], owner: str) -> None:
    """The weights of `TableEnsemble` moved into its stack, whose gate starts shut."""
    weights, first = (state.pop(owner + name).T for name in ("weights", "first_weights"))
    trial, n = state.pop(f"{owner}trial_predictions", None), weights.shape[1]
    count = 1 if trial is None else 4
    shapes = {"gate": (count, count), "usual": (count, n), "trust": (count + 1,), "scale": (n,)}
    new = {f"stack.{name}": torch.zeros(shape) for name, shape in shapes.items()} | {"stack.weights": weights[:count]}
    if trial is not None:
        new["trial_estimates"] = torch.stack([trial, torch.ones_like(trial)])
        new |= {"first_weights": first, "processes.centre": torch.zeros(n)}
    state |= {owner + name: tensor for name, tensor in new.items()}
