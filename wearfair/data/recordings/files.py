"""The files among the recordings, and what their paths say."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from wearfair.data import limits
from wearfair.data.archives import archive_of, is_archive, members
from wearfair.data.tables import TABLE_FILE
from wearfair.data.values import listed, natural_key
from wearfair.errors import UserError


@dataclass(frozen=True)
class File:
    path: Path
    source: Path  # the file or folder that was given
    fields: dict[str, str]  # what the recipe's pattern found in the path

    @property
    def inside(self) -> Path:
        return Path(self.path.name) if self.path == self.source else self.path.relative_to(self.source)

    @property
    def folders(self) -> list[str]:
        """The names between the source and the file. `a.zip/a/` is one folder."""
        parts = (self.source.name, *self.inside.parts[:-1])
        return [unzipped(part) for above, part in pairwise(parts) if above != f"{part}.zip"]


def find_files(
    sources: Sequence[Path], pattern: str | None, wanted: Callable[[Path], object], notes: list[str]
) -> list[File]:
    """The wanted files among the sources, with numbers in their names in numerical order."""
    compiled = _compile(pattern or "**")
    found, passed = {}, []
    for source in sources:
        for path in filter(wanted, walk(source)):
            places = [Path(os.path.normpath(place.absolute())) for place in (path, archive_of(path) or path)]
            if match := next(filter(None, (compiled.search(place.as_posix()) for place in places)), None):
                fields = {name: unzipped(value) for name, value in match.groupdict().items()}
                found[path.resolve()] = File(path, source, fields)
            else:
                passed.append(File(path, source, {}).inside)
    if passed and not found:
        where = " and ".join(map(str, sources))
        raise UserError(f"No file in {where} fits the pattern, as {listed(passed, 2)} would have to.")
    if passed:
        notes.append(f"Left out what doesn't fit the pattern: {listed(passed, 3)}.")
    return sorted(found.values(), key=lambda file: natural_key(str(file.path)))


def is_table(path: Path) -> bool:
    return bool(TABLE_FILE.fullmatch(path.name))


def stem(path: Path) -> str:
    match = TABLE_FILE.fullmatch(path.name)
    return match[1] if match else path.stem


def unzipped(name: str) -> str:
    return re.sub(r"(?i)\.zip$", "", name)


def walk(source: Path) -> Iterator[Path]:
    """A file itself, or the files in a folder or zip archive and below it, less hidden ones."""
    count = 0
    for path in _on_disk(source):
        paths = members(path) if is_archive(path) else [path]
        limits.refuse_past(source, count := count + len(paths), limits.MAX_FILES, "files")
        yield from paths


def siblings(path: Path) -> list[Path]:
    """The files in a file's own folder."""
    archive = archive_of(path)
    paths = members(archive) if archive else sorted(path.parent.iterdir())
    return [other for other in paths if other.parent == path.parent and not other.name.startswith(".")]


def _on_disk(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        if not source.exists():
            raise UserError(f"There is no file or folder {source}.")
        yield source
        return
    seen = set()
    for folder, folders, names in os.walk(source, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        unpacked = {f"{name}.zip" for name in folders}  # an archive beside its own folder would be read twice
        names = [name for name in sorted(names) if not name.startswith((".", "~$")) and name not in unpacked]
        yield from (Path(folder, name) for name in names)


def _compile(pattern: str) -> re.Pattern[str]:
    """A pattern is matched against the end of a path, so it holds wherever the folder is."""
    pieces = {"**": ".*", "*": "[^/]*"} | {
        f"{{{name}}}": f"(?P<{name}>[^/]+?)" for name in ("participant", "label", "sensor")
    }
    parts = re.split(r"(\*\*?|\{[^}]*\})", pattern.replace("\\", "/"))
    fields = [part for part in parts if part.startswith("{")]
    if not set(fields) <= pieces.keys() or len(set(fields)) < len(fields):
        raise UserError(
            f"The pattern {pattern!r} may hold *, and {{participant}}, {{label}} and {{sensor}} once."
        )
    return re.compile("/" + "".join(pieces.get(part, re.escape(part)) for part in parts) + "$", re.IGNORECASE)
