"""What each rank runs in test_distributed.py: `ranks.py FOLDER NODES RECIPE...`."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger

import mcdl
from mcdl.testing import entries_for, plain_trainer, predictions

STEPS = 3


class Watch(Callback):
    """Counts the entries in a batch, and lets rank 1 die on request."""

    def __init__(self, die):
        self.die, self.entries = die, 0

    def on_train_batch_start(self, trainer, model, batch, index):
        self.entries = len(batch)
        if self.die and trainer.global_rank == 1 and index == 1:
            os._exit(9)


def splits(name="bayes"):
    train, test = entries_for(name)
    return train, test.select(test.rows * 48 + test.cols != test.rows[0] * 48 + test.cols[0])  # 359 test entries


def run(name, **options):
    watch = Watch(die=name == "die")
    train, test = splits(name := "bayes" if watch.die else name)
    model = mcdl.fit(name, train, max_steps=STEPS, callbacks=[watch], **options)
    return model, {"predictions": predictions(model, test).tolist(), "entries": watch.entries}


if __name__ == "__main__":
    folder, nodes = Path(sys.argv[1]), int(sys.argv[2])
    options = {"accelerator": "cpu", "devices": 2 // nodes, "num_nodes": nodes, "strategy": "ddp"}
    found = {}
    for name in sys.argv[3:]:
        model, found[name] = run(name, **options)
    trainer = plain_trainer(logger=CSVLogger(folder, "logs", version=0), **options)
    found["metric"] = trainer.test(model, mcdl.data.InMemory(*splits()), verbose=False)[0]["test/rmse"]
    model.save(folder / f"saved-by-{trainer.global_rank}.ckpt")
    assert np.isfinite(found["metric"])
    (folder / f"rank-{trainer.global_rank}.json").write_text(json.dumps(found))
    trainer.strategy.barrier()
