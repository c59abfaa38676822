"""Which files of a results folder mcdl wrote, so that it never replaces anyone else's work.

The folder's ledger has a line for each write: the digest of the contents, and the file's name. It only grows, so
benchmarks that share a folder do not undo each other's lines.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from mcdl.bench.digests import file_digest
from mcdl.errors import for_terminal, require
from mcdl.io.files import check_paths, replacing

LEDGER = ".written-by-mcdl"
SUPERSEDED = "superseded"
ADVICE = "move it, or choose another folder with --out"


def written(folder: Path, path: Path) -> set[str]:
    """The digests of all that mcdl has written to `path`."""
    ledger, name = folder / LEDGER, path.relative_to(folder).as_posix()
    lines = ledger.read_text("utf-8", "replace").split("\n") if ledger.exists() else []
    return {line.partition(" ")[0] for line in lines if line.partition(" ")[2] == name}


def begins(path: Path, signature: str) -> bool:
    """Whether the file's first bytes match a regular expression."""
    with path.open("rb") as file:
        return bool(re.match(signature.encode(), file.read(4096), re.DOTALL))


def check(folder: Path, path: Path, signature: str) -> None:
    """Refuse a file that mcdl did not write, or that has changed since.

    In a folder from before the ledger, mcdl's files are known by the `signature` that they begin with.
    """
    check_paths([], [path])
    if not path.exists():
        return
    contents, versions = file_digest(path), written(folder, path)
    if versions:
        require(contents in versions, f"{path} was changed after mcdl wrote it; {ADVICE}")
    else:
        require(begins(path, signature), f"{path} was not written by mcdl; {ADVICE}")


@contextmanager
def writing(folder: Path, path: Path) -> Iterator[Path]:
    """Like `replacing`, but a file that the ledger cannot vouch for is moved, not replaced."""
    with replacing(path) as scratch:
        yield scratch
        with (folder / LEDGER).open("a", encoding="utf-8") as ledger:  # a full disk may have cut the last line short
            ledger.write(f"\n{file_digest(scratch)} {path.relative_to(folder).as_posix()}")
        if path.exists() and file_digest(path) not in written(folder, path):
            supersede(folder, [path])


def supersede(folder: Path, paths: Iterable[Path]) -> None:
    """Move files to a new folder below `superseded`, which no table reads."""
    if present := [path for path in paths if path.exists()]:
        kept = folder / SUPERSEDED / f"{datetime.now():%Y-%m-%d-%H%M%S}-{uuid4().hex[:4]}"
        for path in present:
            (target := kept / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        logging.getLogger("mcdl").warning("mcdl: kept the earlier %s in %s", for_terminal(present[0]), kept)
