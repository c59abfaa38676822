"""The checkpoint file: Lightning's dictionary plus an `mcdl` record, all tensors and primitives."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from mcdl.errors import InputError, require
from mcdl.io.files import replacing

FORMAT = 1


def write(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the file whole or not at all."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a full disk behind its own error
            raise error.__context__ or error from None


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the file onto the CPU. No code in it runs."""
    require(Path(path).is_file(), f"{path}: no such checkpoint")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the archive's checksums
            stored = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
            require(stored and archive.testzip() is None, "bad checksum")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception:  # a damaged pickle can raise anything
        raise InputError(f"{path} is damaged, cut short, or not an mcdl checkpoint") from None
    record(checkpoint, str(path))
    return checkpoint


def record(checkpoint: Any, name: str = "the file") -> dict[str, Any]:
    """The `mcdl` record of a checkpoint, in today's format."""
    found = checkpoint.get("mcdl") if isinstance(checkpoint, dict) else None
    if not isinstance(found, dict) or not isinstance(found.get("format"), int):
        raise InputError(f"{name} is not an mcdl checkpoint")
    require(found["format"] <= FORMAT, f"{name} has format {found['format']}, newer than {FORMAT}: upgrade mcdl")
    return found
