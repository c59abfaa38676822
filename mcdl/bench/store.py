"""A folder of results: one JSON record and one predictions file per run, and `results.csv` over all of them."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mcdl.errors import InputError, require
from mcdl.io.files import check_paths, replacing
from mcdl.io.text import write_csv

FORMAT = 1
FIRST = ["dataset", "model", "seed", "rmse", "mae", "seconds"]
RUN = ["dataset", "model", "seed", "part", "graphs"]  # what tells two runs apart
DETAILS = [
    "settings",
    "trainer",
    "versions",
    "read",
    "curves",
    "by_degree",
    "blocks",
]  # not scalars, so not in results.csv
Record = dict[str, Any]


def file_name(label: str) -> str:
    """A label as a file's name on any system. Different labels stay different."""
    return re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", label)


def paths(folder: Path, run: Record) -> tuple[Path, Path]:
    """Where a run's record and its predictions go."""
    dataset = file_name(run["dataset"])
    stem = f"{file_name(run['model'])}-{run['seed']}{'' if run['graphs'] else '.no-graphs'}"
    return folder / "runs" / dataset / f"{stem}.json", folder / "predictions" / dataset / f"{stem}.csv"


def checkpoint_path(folder: Path, run: Record) -> Path:
    record_path = paths(folder, run)[0]
    return folder / "checkpoints" / record_path.parent.name / f"{record_path.stem}-{run['key'][:8]}.ckpt"


def save(folder: Path, record: Record, predictions: pd.DataFrame | None = None) -> None:
    """The record is written last, so one that exists always describes the predictions beside it."""
    record_path, predictions_path = paths(folder, record)
    if predictions is not None:
        record_path.unlink(missing_ok=True)
        write_csv(predictions, predictions_path)
    with replacing(record_path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT} | record, default=repr), encoding="utf-8")


def retire(folder: Path, run: Record) -> None:
    """Keep an earlier record out of the tables, when the run that should replace it has failed."""
    record_path = paths(folder, run)[0]
    if record_path.exists() and not finished(folder, run):
        record_path.replace(record_path.with_suffix(".old"))


def finished(folder: Path, run: Record) -> Record | None:
    """The saved record with the same `key` as `run`, if it is whole and its predictions are still there."""
    record_path, predictions_path = paths(folder, run)
    record = _load(record_path) if predictions_path.is_file() else None
    return record if record and record["key"] == run["key"] else None


def read(*folders: str | os.PathLike[str]) -> pd.DataFrame:
    """The runs in one or more result folders, and in any below them, one per line. A repeated run counts once."""
    records = []
    for folder in folders:
        found = sorted(Path(folder).glob("**/runs/*/[!.]*.json"))
        require(found, f"{folder} holds no results of mcdl bench")
        for path in found:
            record = _load(path)
            if record is None:
                raise InputError(f"{path} is damaged: delete it, or run its benchmark again")
            records.append(record)
    return frame(records)


def frame(records: list[Record]) -> pd.DataFrame:
    """Records as a table, with the latest of each repeated run."""
    if not records:
        return pd.DataFrame(columns=[*FIRST, "part", "graphs", *DETAILS])
    table = pd.DataFrame(records).sort_values("finished", kind="stable")
    table = table.drop_duplicates([*RUN, "source", "recipe"], keep="last").sort_index().reset_index(drop=True)
    rest = [column for column in table if column not in {*FIRST, *DETAILS, "format", "reused", "logged"}]
    return table[FIRST + rest + DETAILS].astype({"seconds": float})


def held(folder: Path) -> dict[Path, Record]:
    """The whole records of one folder, by path."""
    return {path: record for path in sorted(folder.glob("runs/*/[!.]*.json")) if (record := _load(path))}


def check_folder(folder: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a folder that cannot be written, or whose `results.csv` is an input or came from somewhere else."""
    check_paths(inputs, [table := folder / "results.csv"])
    ours = not table.exists() or (folder / "runs").exists() or table.read_bytes().startswith(",".join(FIRST).encode())
    require(ours, f"{table} was not written by mcdl; choose another folder with --out")


def write_table(results: pd.DataFrame, folder: Path) -> None:
    """Write `results.csv`. It is only a view: nothing reads it back."""
    if len(results) or (folder / "results.csv").exists():
        write_csv(results.drop(columns=DETAILS).sort_values(RUN), folder / "results.csv")


def _load(path: Path) -> Record | None:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    require(not newer, f"{path} has format {record['format']}, newer than {FORMAT}: upgrade mcdl")
    return record if {*RUN, *DETAILS, "key", "source", "recipe", "finished", "rmse"} <= record.keys() else None
