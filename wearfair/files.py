"""Files that are whole or absent, whenever the process that writes them dies."""

import os
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from wearfair.errors import UserError

Document = TypeVar("Document", bound=BaseModel)


def write_atomically(path: Path, data: bytes | str, *, private: bool = False) -> None:
    """A `private` file is readable by its owner alone from its first byte."""
    draft = _draft(path)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666), "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # where a power cut could otherwise undo the renaming
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def link_atomically(link: Path, target: Path) -> None:
    """Point `link` at `target`, by a relative path, so that the folder around both can move."""
    draft = _draft(link)
    draft.symlink_to(os.path.relpath(target, link.parent))
    draft.replace(link)


def make_private_folder(path: Path) -> None:
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"{path} already exists. Name a new or empty folder.")
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)


def read_document(path: Path, kind: type[Document]) -> Document:
    """A TOML or JSON file, checked against `kind`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            return kind.model_validate_json(text)
        return kind.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid TOML or JSON in UTF-8: {error}") from None
    except ValidationError as error:
        raise UserError(f"{path}: {faults(error)}") from None


def faults(error: ValidationError) -> str:
    """Each wrong field and what is wrong with it, on one line."""

    def wording(fault: ErrorDetails) -> str:
        unknown = fault["type"] == "extra_forbidden"
        return "no such setting here" if unknown else fault["msg"].removeprefix("Value error, ")

    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {wording(fault)}".removeprefix(": ") for fault in error.errors()
    )


def stamp(path: Path) -> tuple[int, int, int]:
    """Differs whenever the file has been changed or replaced."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@contextmanager
def locked(path: Path, *, busy: str | None = None) -> Iterator[None]:
    """Hold a lock that dies with the process. If it is taken: wait, or fail with the message `busy`."""
    try:  # for a moment even so, since `is_locked` takes it to look
        held = FileLock(path, timeout=0.2 if busy else -1).acquire()
    except Timeout:
        raise UserError(busy) from None
    with held:
        yield


def is_locked(path: Path) -> bool:
    """Whether a live process holds the lock."""
    if path.exists():
        try:
            FileLock(path, timeout=0).acquire().lock.release()
        except (Timeout, PermissionError):  # another account's lock cannot be tried
            return True
    return False


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}")
