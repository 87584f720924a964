"""What every kind of recording needs: its files, whose they are, and which column plays which part."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import polars as pl

from wearfair.data.attributes import one_row_each
from wearfair.data.ids import ID_COLUMNS
from wearfair.data.recordings.labels import classify
from wearfair.data.recordings.recipe import Recipe
from wearfair.data.tables import TABLE_FILE, Table, read_header, read_table
from wearfair.data.values import listed, name_key, natural_key
from wearfair.errors import UserError

MAX_FILES = 1_000_000
TIME_COLUMNS = (
    *("timestamp", "datetime", "date", "time", "ts", "day"),
    *("ActivityDate", "ActivityDay", "SleepDay", "ActivityHour", "ActivityMinute"),
    *(f"{name}{unit}" for name in ("timestamp", "time") for unit in ("_s", "_ms", "_us", "_ns")),
    *(f"{name} ({unit})" for name in ("timestamp", "time") for unit in ("s", "ms", "us", "ns")),
)


@dataclass(frozen=True)
class File:
    path: Path
    inside: Path  # below the folder that was given
    fields: dict[str, str]  # what the recipe's pattern found in the path

    @property
    def owner(self) -> str:
        """Whose it is when no column says: by the pattern, else by its top folder, else by its own name."""
        top = self.inside.parts[0] if len(self.inside.parts) > 1 else stem(self.path)
        return self.fields.get("participant", top)


@dataclass
class Preparation:
    sources: Sequence[Path]
    recipe: Recipe
    labels: Path | None = None
    participant: str | None = None  # the one person whom all the recordings belong to
    notes: list[str] = field(default_factory=list)
    label_wait: int = 0
    """Microseconds after which a row has its label, if a file of labels tells."""
    attributes: list[pl.DataFrame] = field(default_factory=list)
    columns: dict[str, None] = field(
        default_factory=dict
    )  # every column's name, to check the recipe's against
    found_ids: bool = False  # whether any column has said whose its rows are
    _numbered: dict[str, str] = field(default_factory=dict)

    def files(self, wanted: Callable[[Path], object], what: str) -> list[File]:
        """The wanted files among the sources, with numbers in their names in numerical order."""
        pattern = _compile(self.recipe.pattern or "**")
        found, passed = {}, []
        for source in self.sources:
            for path in walk(source):
                if not wanted(path) or (self.labels and path.resolve() == self.labels.resolve()):
                    continue
                inside = Path(path.name) if path == source else path.relative_to(source)
                if match := pattern.search(Path(os.path.normpath(path.absolute())).as_posix()):
                    found[path.resolve()] = File(path, inside, match.groupdict())
                else:
                    passed.append(inside)
        if not found:
            sources = " and ".join(map(str, self.sources))
            if passed:
                raise UserError(
                    f"No file in {sources} fits the pattern, as {listed(passed, 2)} would have to."
                )
            raise UserError(f"Found no {what} in {sources}. Unpack any archives, or give the right --kind.")
        if passed:
            self.notes.append(f"Left out what doesn't fit the pattern: {listed(passed, 3)}.")
        return sorted(found.values(), key=lambda file: natural_key(str(file.path)))

    def read(
        self,
        file: File,
        *,
        attributes: Sequence[str] = (),
        unwanted: Sequence[str] = (),
        numbers: Callable[[str], bool] = lambda _: True,
        only: Callable[[str], bool] = lambda _: True,
        text: Sequence[str] = (),
    ) -> tuple[Table, str]:
        """A table of `participant`, `label` and `time` as text and then features, and its time column's name.

        `label` and `time` are there if the file has them. Attribute columns go to `self.attributes`.
        """
        recipe = self.recipe
        label = recipe.label or "label"
        attributes = [*recipe.attribute, *attributes]
        ids = [name for name in recipe.participant_column or ID_COLUMNS if not among(name, recipe.drop)]
        clocks = [
            *filter(None, [recipe.time_column]),
            *(n for n in TIME_COLUMNS if not among(n, recipe.drop)),
        ]
        spelled = {name_key(n): n for n in ("label", "participant", *attributes, *clocks[::-1], *ids, label)}
        roles = list(spelled.values())
        ids, clocks, attributes = (
            [spelled[name_key(n)] for n in names] for names in (ids, clocks, attributes)
        )
        table = read_table(
            file.path,
            required=[*recipe.participant_column, *filter(None, [recipe.time_column])],
            optional=[*roles, *text],
            numbers=lambda name: name not in (*roles, *text) and numbers(name),
            others=lambda name: only(name) and not self._dropped(name, unwanted),
            skip_words=True,
        )
        self.notes += table.notes
        table = replace(table, notes=())
        self.columns.update(dict.fromkeys(table.frame.columns))
        who = self._participants(table, file, [name for name in ids if name in table.frame])
        if described := [name for name in dict.fromkeys(attributes) if name in table.frame]:
            people = replace(table, frame=table.frame.select(described).with_columns(participant=who))
            for name in described:
                people = people.unified(name)
            self.attributes.append(one_row_each(people.frame.select("participant", *described), people))
        parts = [who]
        if "label" in file.fields:
            named = classify(Table.of(table.name, label=file.fields["label"]), "label", recipe)
            parts.append(named.new_from_index(0, len(who)))
        elif label in table.frame and self.labels in (None, file.path):
            parts.append(classify(table, label, recipe, self.notes))
        parts[1:] = [part.rename("label") for part in parts[1:]]
        clock, time = _time(table.frame, clocks, recipe.time_column)
        parts += [] if time is None else [time]
        spare = [name for name in dict.fromkeys((*ids, *clocks)) if name in table.frame]
        features = table.frame.drop(*roles, strict=False)
        if len(spare) > 1 + max(1, len(recipe.participant_column)):
            self.notes.append(f"Never used as features: {listed(spare)}.")
        return replace(table, frame=pl.DataFrame([*parts, *features])), clock

    def _dropped(self, column: str, unwanted: Sequence[str]) -> bool:
        self.columns[column] = None
        recipe = self.recipe
        return among(column, recipe.drop) or (among(column, unwanted) and not among(column, recipe.keep))

    def _participants(self, table: Table, file: File, columns: list[str]) -> pl.Series:
        self.found_ids |= bool(columns)
        if self.participant or "participant" in file.fields or not columns:
            if self.participant and len(columns) == 1 and table.frame[columns[0]].n_unique() > 1:
                raise UserError(f"{table.name} holds more than one person in column {columns[0]!r}.")
            name = self.participant or file.owner
            return pl.repeat(name, table.frame.height, dtype=pl.String, eager=True).rename("participant")
        if len(self.recipe.participant_column) > 1:
            keys = table.frame.select(
                pl.concat_str(pl.col(columns).fill_null(""), separator="\t")
            ).to_series()
            for key in keys.unique(maintain_order=True):
                self._numbered.setdefault(key, f"p{len(self._numbered) + 1:02}")
            return keys.replace(self._numbered).rename("participant")
        if columns[0] != "participant" and not self.recipe.participant_column:
            self.notes.append(f"Took column {columns[0]!r} as the participant.")
        table.filled(columns[0])
        table = table.unified(columns[0], ids=True)
        self.notes += table.notes
        return table.frame[columns[0]].rename("participant")


def _time(frame: pl.DataFrame, candidates: Sequence[str], asked: str | None) -> tuple[str, pl.Series | None]:
    present = [name for name in candidates if name in frame]
    if not present:
        return "time", None
    time = frame[present[0]]
    if (
        not asked
        and present[:2] == ["date", "time"]
        and frame["time"].head(100).str.contains(r"^\d\d?:").any()
    ):
        time = time.str.replace(r"[ T]00:00:00$", "") + " " + frame["time"]
    return present[0], time.rename("time")


def header_of(path: Path) -> list[str]:
    return read_header(path, (*ID_COLUMNS, *TIME_COLUMNS))


def among(column: str, names: Sequence[str]) -> bool:
    """Whether a column is one of `names`, in which * stands for anything."""
    return any(fnmatchcase(name_key(column), name_key(name).replace("[", "[[]")) for name in names)


def is_table(path: Path) -> bool:
    return bool(TABLE_FILE.fullmatch(path.name))


def stem(path: Path) -> str:
    match = TABLE_FILE.fullmatch(path.name)
    return match[1] if match else path.stem


def walk(source: Path) -> Iterator[Path]:
    """A file itself, or the files in a folder and below it, less hidden ones."""
    if not source.is_dir():
        if not source.exists():
            raise UserError(f"There is no file or folder {source}.")
        yield source
        return
    seen, count = set(), 0
    for folder, folders, names in os.walk(source, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if (count := count + len(names)) > MAX_FILES:
            raise UserError(f"{source} is past the limit of {MAX_FILES:,} files.")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$")))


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
