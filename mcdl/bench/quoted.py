"""Figures quoted from other people's papers. None was measured here."""

from pathlib import Path

import pandas as pd

KINDS = {
    "authors": "from the authors' own paper, code or notebook",
    "leaderboard": "from a public leaderboard",
    "second-hand": "as reported by someone else",
    "unconfirmed": "not checked against the paper's table",
}


def published(dataset: str) -> pd.DataFrame:
    """The quoted test figures on a dataset, one per line, by `metric` and ascending `value`.

    `kind` says how each was sourced, and `rmse` repeats the values that are RMSEs. `recipe` names those of
    mcdl's recipes that rerun the method, if there are any.
    """
    table = pd.read_csv(Path(__file__).with_name("published.csv"), dtype="str", keep_default_na=False)
    table = table[table["dataset"] == {"ml-100k-monti": "ml-100k"}.get(dataset, dataset)]
    table = table.assign(dataset=dataset, as_quoted=table["value"], value=table["value"].astype(float))
    table = table.assign(
        rmse=table["value"].where(table["metric"] == "rmse"), year=pd.to_numeric(table["year"]).astype("Int64")
    )
    return table.sort_values(["metric", "value"], kind="stable", ignore_index=True)
