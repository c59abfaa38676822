"""Files that are written whole or not at all, and checks on paths that come before any slow work."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from mcdl.errors import InputError, require

PathLike = str | os.PathLike[str]
STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only if the block ends without an error.

    A replaced file keeps its permissions. A pipe or a device, such as /dev/stdout, is written to at the end.
    """
    if _is_stream(Path(path)):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, Path(path).name))
            number = STANDARD_STREAMS.get(Path(path).as_posix())  # opened anew, these would lose their position
            with scratch.open("rb") as source, open(number or path, "wb", closefd=not number) as stream:
                shutil.copyfileobj(source, stream)
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid4().hex[:8]}.{Path(path).name[-60:]}")  # writers read the format in the suffix
    try:
        if target.is_file():
            scratch.touch(0o600)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def check_paths(inputs: Iterable[PathLike | None], outputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse an input that is not there, and an output that cannot be written or that names a file already in use."""
    used = [Path(path) for path in inputs if path is not None]
    for path in used:
        require(path.exists(), f"{path}: no such file")
        require(not path.is_dir(), f"{path} is a folder, not a file")
    for name in outputs:
        if name is None or _is_stream(path := Path(name)):
            continue
        require(not path.is_dir() and not str(name).endswith(os.sep), f"cannot write {name}: it is a folder")
        for other in used:
            same = path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()
            require(not same, f"cannot write {path}: this command also reads or writes that file; choose another name")
        require(not path.exists() or os.access(path, os.W_OK), f"cannot write {path}: it is read-only")
        try:
            tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        used.append(path)


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device() or path.as_posix() in STANDARD_STREAMS
