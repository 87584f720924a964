"""A zip archive read as a folder, without unpacking it: `session.zip/EDA.csv` is a path like any other."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

from wearfair.data import limits
from wearfair.errors import UserError

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def archive_of(path: Path) -> Path | None:
    """The archive that a path leads into, if any."""
    return None if path.exists() else next(filter(is_archive, path.parents), None)


def members(archive: Path) -> list[Path]:
    """The files in an archive, less hidden ones."""
    return [
        archive / name
        for name in sorted(_index(archive)[1])
        if not any(part.startswith((".", "~$", "__MACOSX")) for part in name.parts)
    ]


def size_of(path: Path) -> int:
    return _member(path, archive).file_size if (archive := archive_of(path)) else path.stat().st_size


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    archive = archive_of(path)
    if not archive and not path.is_file():
        raise UserError(f"{path} is not a regular file." if path.exists() else f"There is no file {path}.")
    try:
        with _index(archive)[0].open(_member(path, archive)) if archive else path.open("rb") as file:
            yield file
    except _DAMAGE:
        raise _damaged(path) from None


def first_bytes(path: Path, count: int) -> bytes:
    with open_bytes(path) as file:
        return file.read(count)


def close_archives() -> None:
    _index.cache_clear()


def _member(path: Path, archive: Path) -> zipfile.ZipInfo:
    member = _index(archive)[1].get(path.relative_to(archive))
    if member is None:
        raise UserError(f"There is no file {path}.")
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(f"{archive} has a password, or is packed in an unusual way. Unpack it first.")
    return member


@lru_cache(maxsize=4)  # a Takeout has tens of thousands of files, whose list is slow to read
def _index(archive: Path) -> tuple[zipfile.ZipFile, dict[Path, zipfile.ZipInfo]]:
    try:
        opened = zipfile.ZipFile(archive)
    except _DAMAGE:
        raise _damaged(archive) from None
    files = [member for member in opened.infolist() if not member.is_dir()]
    limits.refuse_packing(archive, sum(member.file_size for member in files), archive.stat().st_size)
    return opened, {Path(member.filename.replace("\\", "/").lstrip("/")): member for member in files}


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or cut short, and can't be unpacked. Copy it again.")
