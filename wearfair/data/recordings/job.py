"""The one reader of recordings' tables: whose they are, and which column plays which part."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from wearfair.data.attributes import one_row_each
from wearfair.data.binary import frame_grid
from wearfair.data.categories import why_not_a_feature
from wearfair.data.ids import ID_COLUMNS, person_columns
from wearfair.data.missing_codes import without_codes
from wearfair.data.recordings.actigraph import Banner, read_banner
from wearfair.data.recordings.clock import Clock, Micros, read_clock
from wearfair.data.recordings.columns import TIME_COLUMNS, among, is_bookkeeping, joined_time, time_columns
from wearfair.data.recordings.devices import ACTIGRAPH, Device, recognise, without_other_tables
from wearfair.data.recordings.files import File, find_files
from wearfair.data.recordings.labels import Labels, classify
from wearfair.data.recordings.people import People, refuse_hidden_people, refuse_numbered_rows
from wearfair.data.recordings.recipe import Recipe
from wearfair.data.sheet import Sheet
from wearfair.data.tables import Choice, Request, Table, column_names, open_sheet, read_sheet
from wearfair.data.values import listed, name_key
from wearfair.errors import UserError


@dataclass(frozen=True)
class Export:
    """A table that is open, but not yet read."""

    file: File
    sheet: Sheet
    header: list[str]
    device: Device
    banner: Banner | None = None

    @classmethod
    def of_frame(cls, file: File, frame: pl.DataFrame, device: Device) -> "Export":
        return cls(file, frame_grid(frame, str(file.path)), frame.columns, device)

    def column(self, part: str) -> str | None:
        return self.device.column(part, self.header)


@dataclass(frozen=True)
class Rows:
    """A table's `participant`, `label` and `time` as text, where it has those, and then its other columns."""

    export: Export
    table: Table
    time_column: str  # as the file names it
    id_column: str | None


@dataclass
class Preparation:
    sources: Sequence[Path]
    recipe: Recipe
    label_file: Path | None = None
    participant: str | None = None  # the one person whom all the recordings belong to
    labels: Labels | None = None
    notes: list[str] = field(default_factory=list)
    label_wait: int = 0
    """Microseconds after which a row has its label, if a file of labels tells."""
    attributes: list[pl.DataFrame] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)  # every name, to check the recipe's against

    def __post_init__(self) -> None:
        self.people = People(self.participant, self.notes)

    @property
    def timed_labels(self) -> Labels | None:
        return self.labels if self.labels and self.labels.timed else None

    def files(self, wanted: Callable[[Path], object], what: str) -> list[File]:
        labels = self.label_file and self.label_file.resolve()
        files = find_files(
            self.sources,
            self.recipe.pattern,
            lambda path: wanted(path) and path.resolve() != labels,
            self.notes,
        )
        if not files:
            sources = " and ".join(map(str, self.sources))
            raise UserError(f"Found no {what} in {sources}. Unpack any archives, or give the right --kind.")
        return without_other_tables(files, self.notes)

    @contextmanager
    def open(self, file: File) -> Iterator[Export]:
        recipe = self.recipe
        named = filter(
            None, [recipe.time_column, recipe.glucose_column, recipe.label, *recipe.participant_column]
        )
        with open_sheet(file.path, (*ID_COLUMNS, *TIME_COLUMNS, "label", *named)) as sheet:
            banner = read_banner(sheet)
            if recipe.columns:
                sheet = self._named(sheet, recipe.columns)
            elif banner and not sheet.has_header:
                sheet = replace(sheet, header=banner.columns(sheet), has_header=True)
            header = column_names(sheet)
            device = ACTIGRAPH if banner else recognise(header)
            yield Export(file, replace(sheet, ragged=device.ragged), header, device, banner)

    def _named(self, sheet: Sheet, names: Sequence[str]) -> Sheet:
        spare = sheet.header[len(names) :]  # after a separator at the end of each row
        if len(names) > len(sheet.header) or "".join(spare).strip():
            raise UserError(
                f"--columns gives {len(names)} names, but {sheet.name} has {len(sheet.header)} columns."
            )
        if sheet.has_header:
            self.notes.append(f"Took {listed(sheet.header, 4)} for a header, which --columns replaces.")
        return replace(sheet, header=[*names, *spare], has_header=True)

    def read(
        self,
        export: Export,
        *,
        attributes: Sequence[str] = (),
        numbers: Choice = lambda _: True,
        text: str | None = None,
    ) -> Rows:
        """What `numbers` accepts is read as numbers, unless it is all words or is the column `text`."""
        recipe, device = self.recipe, export.device
        self.columns.update(dict.fromkeys(export.header))
        if device.name:
            self.notes.append(f"Read as {device.name}.")
        header = [name for name in export.header if not among(name, recipe.drop)]
        spelled = {name_key(name): name for name in reversed(export.header)}

        def present(*names: str | None) -> list[str]:
            return list(
                dict.fromkeys(
                    spelled[key] for name in names if (key := name_key(name or "")) and key in spelled
                )
            )

        required = [
            spelled.get(name_key(n), n) for n in (*recipe.participant_column, recipe.time_column) if n
        ]
        ids = present(*recipe.participant_column) or person_columns(header)
        clocks = present(recipe.time_column, *time_columns(header), export.column("time"))
        described, labels = present(*recipe.attribute, *attributes), present(recipe.label or "label")
        roles = {*ids, *clocks, *described, *labels, *present("label", "participant", "time")}
        unsensed = [
            n for n in header if among(n, device.unsensed) and not among(n, recipe.keep) and n not in roles
        ]
        if unsensed:
            self.notes.append(f"Left out what {device.why_unsensed}: {listed(unsensed, 5)}. --keep keeps it.")
        others = set(header) - roles - set(unsensed)
        request = Request(
            required,
            list(roles),
            numbers=lambda name: name in others and name != text and numbers(name),
            others=others.__contains__,
            words=lambda _: True,
        )
        table = read_sheet(export.sheet, request)
        self.notes += table.notes
        table = replace(table, notes=())

        used = ids if recipe.participant_column else ids[:1]
        if used and not recipe.participant_column and name_key(used[0]) != "participant":
            self.notes.append(f"Took column {used[0]!r} as the participant.")
        if spare := [*ids[len(used) :], *clocks[2:]]:
            self.notes.append(f"Never used as features: {listed(spare)}.")
        who = self.people.of_rows(table, export.file, used, private=device.named_for_patient)
        if described:
            asked = {name_key(name): name for name in (*attributes, *recipe.attribute)}
            about = [table.frame[name].rename(asked[name_key(name)]) for name in described]
            self._describe(table.with_frame(pl.DataFrame([who, *about])))
        parts = [who]
        if "label" in export.file.fields:
            named = classify(Table.of(table.name, label=export.file.fields["label"]), "label", recipe)
            parts.append(named.new_from_index(0, len(who)).rename("label"))
        elif labels and not self.labels:
            parts.append(classify(table, labels[0], recipe, self.notes).rename("label"))
        if clocks:
            parts.append(
                joined_time(table.frame, clocks[:1] if recipe.time_column else clocks).rename("time")
            )
        rest = self.without_codes(pl.DataFrame([column for column in table.frame if column.name in others]))
        table = table.with_frame(pl.DataFrame([*parts, *rest]))
        return Rows(export, table, next(iter(clocks), "time"), next(iter(used), None))

    def without_codes(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.recipe.missing:
            frame = frame.with_columns(pl.selectors.float().replace(self.recipe.missing, None))
        return without_codes(frame, self.notes)

    def clock(self, rows: Rows) -> Clock:
        banner, recipe = rows.export.banner, self.recipe
        if "time" in rows.table.frame:
            order = recipe.date_order or (banner.date_order if banner else None)
            return read_clock(rows.table, rows.time_column, recipe.model_copy(update={"date_order": order}))
        if banner:
            return banner.clock(rows.table.frame.height)
        other = (
            ", or give the readings a second with --rate. If its rows are samples already, give --kind table"
        )
        raise UserError(
            f"{rows.table.name} has no column of times. Name it with --time-column"
            f"{other if recipe.kind == 'sensors' else ''}."
        )

    def check_people(self, rows: Rows, times: Micros | None) -> None:
        """Refuse a table in which people may have been pooled, or one person's rows taken for many people."""
        if self.participant or self.recipe.participant_column or "participant" in rows.export.file.fields:
            return
        if rows.id_column is None and not rows.export.device.named_for_patient:
            refuse_hidden_people(rows.table, times)
        elif rows.id_column and name_key(rows.id_column) == "id" and times is not None:
            refuse_numbered_rows(rows.table, times, rows.id_column)

    def features(self, rows: Rows, *, categories: bool = False, kept: str | None = None) -> pl.DataFrame:
        """The table without ids, clocks and words. Words may be kept as `categories`."""
        frame, left = rows.table.frame, {}
        for column in frame.drop("participant", "label", "time", strict=False):
            wanted = among(column.name, self.recipe.keep) and (categories or column.dtype != pl.String)
            if wanted or column.name == kept:
                continue
            if is_bookkeeping(column):
                left[column.name] = "an id or a clock, which --keep keeps"
            elif column.dtype == pl.String:
                # One phone's few rows can't show whether words are categories, so the model decides.
                why = why_not_a_feature(column, by_content=not self.participant)
                left[column.name] = why if categories else "words, not numbers"
        for why in filter(None, dict.fromkeys(left.values())):
            self.notes.append(f"Left out {listed(name for name in left if left[name] == why)}: {why}.")
        return frame.drop(name for name, why in left.items() if why)

    def without_empty_rows(self, samples: pl.DataFrame) -> pl.DataFrame:
        """A model would learn from such rows only who leaves their device off."""
        features = samples.drop("participant", "label", "time", strict=False)
        if not features.width:
            return samples
        measured = features.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        if not measured.all():
            self.notes.append(f"Left out {(~measured).sum():,} rows in which nothing was measured.")
        return samples.filter(measured)

    def _describe(self, people: Table) -> None:
        names = people.frame.drop("participant").columns
        for name in names:
            people = people.unified(name)
        self.attributes.append(one_row_each(people.frame.select("participant", *names), people))
