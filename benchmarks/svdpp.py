"""`svdpp` beside Surprise's SVD++, both at their defaults and on one thread. Needs `pip install scikit-surprise`.

Our time includes both fits of `mcdl.fit`. No time includes imports, reading or predicting.
"""

import argparse

import common
import pandas as pd
import torch
from peers import Predict, surprise_peer, timed

import mcdl


def race(name: str) -> list[str]:
    data = mcdl.bench.dataset(name, 0)

    def ours() -> Predict:
        model = mcdl.fit("svdpp", data.given, accelerator="cpu")
        return lambda i, j: model.predict(data.given.row_labels[i], data.given.col_labels[j])

    (theirs, their_rmse), (own, own_rmse) = timed(surprise_peer(name, data)[0], data), timed(ours, data)
    return [name, f"{their_rmse:.4f}", f"{theirs:.2f}", f"{own_rmse:.4f}", f"{own:.2f}", f"{theirs / own:.1f}×"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["ml-100k-monti", "douban", "ml-1m"])
    torch.set_num_threads(1)
    columns = ["dataset", "Surprise's RMSE", "its seconds", "`svdpp` RMSE", "seconds", "sooner"]
    common.publish("svdpp", pd.DataFrame(map(race, parser.parse_args().datasets), columns=columns))
