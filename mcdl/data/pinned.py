"""The base of benchmarks that are a few files at one pinned address."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import ClassVar, TypeVar

from mcdl.data.base import DataModule
from mcdl.data.download import fetch
from mcdl.errors import InputError

T = TypeVar("T")


class Pinned(DataModule):
    """A subclass lists its files, and calls `read` from `splits`.

    Attributes:
        url: The address under which the files are.
        files: Each file's SHA-256, by its path under `url`.
        name: The folder that holds the files in the cache, without their subfolders.
    """

    url: ClassVar[str]
    files: ClassVar[dict[str, str]]
    name: str

    def read(self, file: str, reader: Callable[[Path], T], kept_as: str | None = None) -> T:
        """`reader` applied to one of `files`, which is downloaded if need be, by default under its own name."""
        name = f"{self.name}/{kept_as or PurePosixPath(file).name}"
        path = fetch(name, f"{self.url}/{file}", f"sha256:{self.files[file]}")
        try:
            return reader(path)
        except Exception as error:  # each parser has errors of its own
            raise InputError(f"{path} is damaged: {error}") from None
