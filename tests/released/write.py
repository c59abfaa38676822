"""Writes a folder of checkpoints with what they predict: `python write.py FOLDER`, with a release installed.

Each class appears on both sides of every threshold at which its defaults or its layout change.
"""

import json
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning.callbacks import ModelCheckpoint

import mcdl
from mcdl import models
from mcdl.errors import UnsupportedError

ROWS, COLS = [0, 1, 2, 3, 999, 1], [1, 0, 3, 2, 0, 999]
NEWCOMER = ["new"] * 3, [0, 1, 3], [4.0, 2.0, 3.0]


def matrix(m, n, count, image=None, features=0, levels=False):
    """`count` entries of a low-rank matrix, with no empty row or column, and a ring on the rows."""
    rng = np.random.default_rng(0)
    cells = 3 + rng.normal(size=(m, 2)) @ rng.normal(size=(2, n)) * 0.7 + rng.normal(0, 0.3, (m, n))
    luck, diagonal = rng.random((m, n)), np.arange(max(m, n))
    luck[diagonal % m, diagonal % n] = -1
    cells[luck > np.sort(luck, None)[count - 1]] = np.nan
    sides = {"row_graph": (np.arange(m), (np.arange(m) + 1) % m)}
    sides |= {"col_features": rng.integers(2, size=(n, features))} if features else {}
    return replace(mcdl.PartialMatrix.from_dense(cells.round(0 if levels else 1), **sides), image_shape=image)


def cases():
    small, sparse, dense = matrix(14, 12, 90), matrix(24, 15, 119), matrix(24, 15, 121)
    for name, make in {"dae": lambda: models.Autoencoder([8]), "vae": lambda: models.VAE([8, 3])}.items():
        yield f"{name}-below-a-third", make(), sparse
        yield f"{name}-above-a-third", make(), dense
        yield f"{name}-images", make(), matrix(24, 15, 100, image=(1, 3, 5))
    yield "vae-idle-settings", models.VAE([8, 3], alpha=2.0, beta=1.0, pretrain=1), dense
    for name, count in ("below", 439), ("above", 441):
        yield f"bayes-{name}-10", models.BayesianFactors(draws=2), matrix(22, 22, count)
    for name, width in ("128", 128), ("129", 129):
        yield f"bayes-{name}-features", models.BayesianFactors(draws=2), matrix(14, 12, 90, features=width)
    for least, size, state in (3, 12, None), (10, 22, None), (60, 121, 8):
        for name, step in ("below", -1), ("above", 1):
            yield (
                f"dmgcnn-{name}-{least}",
                models.DenoisingMGCNN(state=state),
                matrix(size, size, 2 * size * least + step),
            )
    members = [models.BayesianFactors(draws=2), models.DenoisingMGCNN(), models.VAE([8, 3])]
    yield "blend-sparse", mcdl.Blend(members), matrix(28, 28, 230)
    yield "blend-dense", mcdl.Blend(members, runs=[1, 1, 2]), matrix(22, 22, 441)
    yield "table-7-rows", models.TableEnsemble(), matrix(7, 4, 24)
    yield "table-8-rows", models.TableEnsemble(), matrix(8, 4, 28)
    yield "table-low-effort", models.TableEnsemble(effort=1e-4), matrix(130, 4, 450)
    yield "table-257-columns", models.TableEnsemble(), matrix(9, 257, 300)
    for side in 16, 17:
        yield f"conv-ae-{side}-wide", models.ConvAutoencoder(4, 2), matrix(6, 2 * side, 150, image=(1, 2, side))
    for name, data in ("complete", matrix(14, 12, 168)), ("gaps", small):
        yield f"pca-{name}", models.PCA(3, standardize=name == "gaps"), data
        yield f"pca-regression-{name}", models.PCARegression(3), data
    yield "gcmc-levels", models.GCMC(4, 4), matrix(14, 12, 90, levels=True)
    yield "gcmc-quantiles", models.GCMC(4, 4), small
    for cls in models.SeparableRMGCNN, models.RMGCNN, models.MGCNN:
        for start in "folds", "half":
            yield f"{cls.__name__.lower()}-{start}", cls(rank=2, features=4, start=start), small
    for cls in models.Mean, models.Bias, models.SoftImpute, models.GMC, models.GRALS:
        yield cls.__name__.lower(), cls(), small.select((small.rows != 2) & (small.cols != 2))
    for name, cls in ("bayes", models.BayesianFactors), ("dmgcnn", models.DenoisingMGCNN):
        yield f"{name}-empty-row", cls(), small.select((small.rows != 2) & (small.cols != 2))


def answers(model):
    found = {"predictions": model.predict(ROWS, COLS)}
    if model.has_std:
        found["std"] = model.predict(ROWS, COLS, return_std=True)[1]
    with suppress(UnsupportedError):
        found["fold_in"] = model.fold_in(mcdl.PartialMatrix.from_entries(*NEWCOMER)).to_numpy()[0, :4]
    return {name: values.round(5).tolist() for name, values in found.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    for name, model, data in cases():
        mcdl.fit(model, data, validation=0, max_steps=12).save(folder / f"{name}.ckpt")
    # Lightning's own files, from a first phase that holding entries out has taken below a threshold.
    for name, model, data in [
        ("dae-first-phase", models.Autoencoder([8]), matrix(30, 22, 225)),
        ("dmgcnn-first-phase", models.DenoisingMGCNN(state=8), matrix(22, 22, 441)),
    ]:
        mcdl.fit(model, data, max_steps=10, callbacks=ModelCheckpoint(folder, name, monitor="val/rmse"))
    lines = [f'"{path.stem}": {json.dumps(answers(mcdl.load(path)))}' for path in sorted(folder.glob("*.ckpt"))]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
