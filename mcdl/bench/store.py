"""A folder of results: one JSON record and one predictions file per run, and `results.csv` over all of them."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mcdl.bench import ledger
from mcdl.bench.digests import file_digest
from mcdl.bench.migration import FORMAT, upgraded
from mcdl.errors import InputError, require
from mcdl.io.files import check_paths
from mcdl.io.text import write_csv

FIRST = ["dataset", "model", "seed", "rmse", "mae", "seconds"]
RUN = ["dataset", "model", "seed", "part", "graphs", "times"]  # what tells two runs apart
# These are not in results.csv.
DETAILS = ["settings", "trainer", "versions", "read", "files", "curves", "by_degree", "metrics", "grid"]
RELEASED = [  # results.csv goes on with these, and later columns follow them
    *("part", "graphs", "family", "fraction", "checksum", "source", "recipe", "key", "entries", "scored", "density"),
    *("steps", "device", "threads", "side_information", "finished"),
]
# How mcdl's files begin, for a folder that has no ledger.
RECORD_SIGNATURE = r'\{"format": '
PREDICTIONS_SIGNATURE = r"row,(col,value|rank,col),prediction\n"
TABLE_SIGNATURE = ",".join([*FIRST, "part", "graphs"])
Record = dict[str, Any]


def file_name(label: str) -> str:
    """A label as a file's name on any system. Different labels stay different."""
    return re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", label)


def paths(folder: Path, run: Record) -> tuple[Path, Path]:
    """Where a run's record and its predictions go."""
    dataset = file_name(run["dataset"])
    stem = f"{file_name(run['model'])}-{run['seed']}{'' if run['graphs'] else '.no-graphs'}{'.times' * run['times']}"
    return folder / "runs" / dataset / f"{stem}.json", folder / "predictions" / dataset / f"{stem}.csv"


def checkpoint_path(folder: Path, run: Record) -> Path:
    record_path = paths(folder, run)[0]
    return folder / "checkpoints" / record_path.parent.name / f"{record_path.stem}-{run['key'][:8]}.ckpt"


def check_place(folder: Path, run: Record) -> None:
    """Refuse a run whose place holds someone else's file, a run on other files, or a test score that it lacks."""
    record_path, predictions_path = paths(folder, run)
    ours = not record_path.exists() or _is_record(record_path)
    require(ours, f"{record_path} was not written by mcdl; {ledger.ADVICE}")
    if predictions_path.exists():  # one that was cut short is ours, and `vacate` keeps it
        expected = record_path.exists() or ledger.written(folder, predictions_path)
        ours = predictions_path.stat().st_size <= len("row,col,value,prediction\n") or ledger.begins(
            predictions_path, PREDICTIONS_SIGNATURE
        )
        require(expected and ours, f"{predictions_path} was not written by mcdl; {ledger.ADVICE}")
    if old := _load(record_path):
        advice = "choose another folder with --out"
        same_data = old["source"] == run["source"] or old["files"] == run["files"]
        require(same_data, f"{folder} holds runs on other data that is also called {run['dataset']!r}; {advice}")
        over_test = (old["part"], run["part"]) == ("test", "validation")
        require(not over_test, f"{record_path} is a test run, which a validation run would replace; {advice}")


def vacate(folder: Path, run: Record, failed: bool = False) -> None:
    """Free a run's place. Only a whole run on the same entries is given up, and only for a new result."""
    record_path, predictions_path = paths(folder, run)
    old = _whole(folder, run)
    if failed and old and old["key"] == run["key"]:
        return
    if failed or not old or old["checksum"] != run["checksum"]:
        ledger.supersede(folder, [record_path, predictions_path])
    record_path.unlink(missing_ok=True)


def save(folder: Path, record: Record, predictions: pd.DataFrame | None = None) -> Record:
    """The record is written last, so one that exists always describes the predictions beside it."""
    record_path, predictions_path = paths(folder, record)
    if predictions is not None:
        with ledger.writing(folder, predictions_path) as scratch:
            write_csv(predictions, scratch)
            record = record | {"predictions": file_digest(scratch)}
            vacate(folder, record)
    with ledger.writing(folder, record_path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT} | record, default=repr), encoding="utf-8")
    return record


def finished(folder: Path, run: Record) -> Record | None:
    """The saved record with the same `key` as `run`, if it and its predictions are whole."""
    record = _whole(folder, run)
    return record if record and record["key"] == run["key"] else None


def _whole(folder: Path, run: Record) -> Record | None:
    record_path, predictions_path = paths(folder, run)
    record = _load(record_path) if predictions_path.is_file() else None
    return record if record and record.get("predictions") == file_digest(predictions_path) else None


def read(*folders: str | os.PathLike[str]) -> pd.DataFrame:
    """The runs in one or more result folders, and in any below them, one per line. A repeated run counts once."""
    records = []
    for folder in folders:
        found = sorted(Path(folder).glob("**/runs/*/[!.]*.json"))
        found = [path for path in found if ledger.SUPERSEDED not in path.relative_to(folder).parts[:-3]]
        found = [path for path in found if _is_record(path) or _load(path)]  # other tools keep files in `runs` too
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
        return pd.DataFrame(columns=[*FIRST, *RUN[3:], *DETAILS])
    table = pd.DataFrame(records).sort_values("finished", kind="stable")
    table = table.drop_duplicates([*RUN, "source", "recipe"], keep="last").sort_index().reset_index(drop=True)
    hidden = {*FIRST, *DETAILS, "format", "reused", "logged", "predictions", "blocks", "data"}
    rest = list(dict.fromkeys(column for column in [*RELEASED, *table] if column in table and column not in hidden))
    return table[FIRST + rest + DETAILS].astype(dict.fromkeys(("rmse", "mae", "seconds"), float))


def held(folder: Path) -> dict[Path, Record]:
    """The whole records of one folder, by path."""
    return {path: record for path in sorted(folder.glob("runs/*/[!.]*.json")) if (record := _load(path))}


def check_table(folder: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a folder that cannot be written, or whose `results.csv` is an input or came from somewhere else."""
    check_paths(inputs, [table := folder / "results.csv"])
    ledger.check(folder, table, TABLE_SIGNATURE)


def write_table(results: pd.DataFrame, folder: Path) -> None:
    """Write `results.csv`. It is only a view: nothing reads it back."""
    if len(results) or (folder / "results.csv").exists():
        with ledger.writing(folder, folder / "results.csv") as scratch:
            write_csv(results.drop(columns=DETAILS).sort_values(RUN), scratch)


def _is_record(path: Path) -> bool:
    """Whether mcdl wrote it, even if it is damaged now."""
    return ledger.begins(path, RECORD_SIGNATURE) or bool(ledger.written(path.parents[2], path))


def _load(path: Path) -> Record | None:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
        record = upgraded(record)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    require(not newer, f"{path} has format {record['format']}, newer than {FORMAT}: upgrade mcdl")
    return record if {*RUN, *DETAILS, "key", "source", "recipe", "finished", "rmse"} <= record.keys() else None
