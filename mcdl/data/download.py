"""Finding a dataset's files: in `MCDL_DATA` if they are there, otherwise downloaded to the user's cache."""

import os
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch

from mcdl.errors import InputError

RETRIES = 2  # of each address, after the first attempt


def cache_folder() -> Path:
    return Path(os.environ.get("MCDL_CACHE") or pooch.os_cache("mcdl")).expanduser()


def find(name: str) -> Path | None:
    """The file or folder `name` under `MCDL_DATA`, if it is there."""
    folder = os.environ.get("MCDL_DATA")
    path = Path(folder or "", name).expanduser()
    return path if folder and path.exists() else None


def fetch(name: str, url: str | Sequence[str], known_hash: str | None) -> Path:
    """The file `name`: from `MCDL_DATA` as it is, or from the cache, downloaded and checked against its hash.

    Several addresses for the same bytes are tried in turn.
    """
    if found := find(name):
        return found
    target, causes = cache_folder() / name, []
    pooch.get_logger().setLevel("WARNING")
    for address in [url] if isinstance(url, str) else url:
        files = pooch.Pooch(target.parent, "", {target.name: known_hash}, {target.name: address}, RETRIES)
        try:
            return Path(files.fetch(target.name, progressbar=sys.stderr.isatty()))
        except (OSError, ValueError) as error:
            cause = "the file does not match its pinned hash" if "hash of downloaded" in str(error) else error
            causes.append(f"cannot download {address}: {cause}")
    damaged = f" (the file now there is damaged: its hash is not {known_hash})" if target.exists() else ""
    raise InputError("\n".join([*causes, f"Get it by hand and save it as {target}{damaged}"]))


def fetch_folder(folder: str, archive: str, url: str | Sequence[str], known_hash: str | None) -> Path:
    """The `folder` that a zip archive holds, unpacked whole or not at all."""
    target = find(folder) or cache_folder() / folder
    if target.exists():
        return target
    was_there = find(archive) or (cache_folder() / archive).exists()
    path = fetch(archive, url, known_hash)
    url = url if isinstance(url, str) else url[0]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent) as scratch, zipfile.ZipFile(path) as opened:
            opened.extractall(scratch)
            Path(scratch, folder).rename(target)
    except (zipfile.BadZipFile, zlib.error, EOFError, FileNotFoundError) as error:
        if was_there:
            raise InputError(f"{path} is damaged ({error}); delete it, or replace it with {url}") from None
        path.unlink()  # with no hash to check, it would be taken for the archive from now on
        raise InputError(f"{url} sent a damaged archive ({error})\nGet it by hand and save it as {path}") from None
    except OSError as error:
        if not target.exists():  # otherwise another process has just unpacked it
            raise InputError(f"cannot unpack {path}: {error}\nSet MCDL_CACHE to a folder that is writable") from None
    return target
