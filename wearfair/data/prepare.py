"""From raw recordings to a samples table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from wearfair.data.archives import close_archives
from wearfair.data.attributes import one_row_each
from wearfair.data.delay import of_seconds
from wearfair.data.memory import out_of_memory_as_message
from wearfair.data.recordings.actigraphy import read_actigraphy
from wearfair.data.recordings.columns import among
from wearfair.data.recordings.daily import read_daily
from wearfair.data.recordings.detect import detect_kind, lists_clips
from wearfair.data.recordings.e4 import read_e4
from wearfair.data.recordings.files import is_table, stem
from wearfair.data.recordings.glucose import HORIZON, read_glucose
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.labels import Labels
from wearfair.data.recordings.recipe import DAY, SECOND, Kind, Recipe, microseconds
from wearfair.data.recordings.sensors import read_sensors
from wearfair.data.recordings.speech import read_speech
from wearfair.data.samples import score_note
from wearfair.data.tables import Table, stack
from wearfair.data.values import listed, unify
from wearfair.errors import UserError
from wearfair.glance import Glance, Glanced

__all__ = ["Prepared", "Recipe", "prepare"]


@dataclass(frozen=True, repr=False)
class Prepared(Glanced):
    samples: pl.DataFrame  # participant, label, time if there is one, and the features
    attributes: pl.DataFrame | None  # if the recordings describe their people
    recipe: Recipe  # with its kind settled
    notes: tuple[str, ...]  # whatever was left out or assumed
    label_delay: str | None = None  # after which a row's label is known, where the recordings tell
    one_label_each: bool = False  # as a diagnosis is, which any delay would give away

    @property
    def size(self) -> str:
        samples = self.samples
        features = samples.drop("participant", "label", "time", strict=False).width
        people = samples["participant"].n_unique()
        return f"{samples.height:,} rows, {people:,} participants, {features:,} features"

    @property
    def label_counts(self) -> str:
        """Of the commonest."""
        counts = (
            self.samples["label"].fill_null("no label").value_counts().sort("count", "label", descending=True)
        )
        return ", ".join(f"{name} {count:,}" for name, count in counts.head(12).rows())

    def _glance(self) -> Glance:
        facts = {
            "Labels": self.label_counts,
            "Label delay": "none, since each person has one label"
            if self.one_label_each
            else self.label_delay,
            "Attributes": None if self.attributes is None else listed(self.attributes.columns[1:]),
        }
        title = f"Prepared from the kind {self.recipe.kind!r}: {self.size}"
        return Glance(title, facts, ["Notes"], [[note] for note in self.notes])


def prepare(
    sources: str | Path | Sequence[str | Path],
    recipe: Recipe | str | Path | None = None,
    *,
    labels: str | Path | None = None,
    participant: str | None = None,
) -> Prepared:
    """Turn files or folders of recordings into samples, as a recipe or its saved file says.

    `labels` is a table of intervals, dates or people; by default, a folder's own `labels.csv`.
    `participant` names the one person whose recordings these are, as on a phone. Such a person may have no
    labels or attributes to give, so the columns that the recipe names for those may then be absent.
    """
    paths = [
        Path(path).expanduser() for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)
    ]
    if not paths:
        raise UserError("Name at least one file or folder of recordings.")
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe) if recipe else Recipe()
    beside = (path for folder in paths if folder.is_dir() for path in sorted(folder.iterdir()))
    own = next((path for path in beside if is_table(path) and stem(path).lower() == "labels"), None)
    label_file = Path(labels).expanduser() if labels else own
    job = Preparation(paths, recipe, label_file, participant)
    if own and not labels:
        job.notes.append(f"Took the labels from {own}.")
    try:
        samples = _samples(job)
    finally:
        close_archives()
    one_each = _has_one_label_each(samples, job)
    delay = None if one_each else _label_delay(samples, job)
    return Prepared(samples, _attributes(job), job.recipe, tuple(dict.fromkeys(job.notes)), delay, one_each)


@out_of_memory_as_message()
def _samples(job: Preparation) -> pl.DataFrame:
    if job.label_file and not lists_clips(job):
        job.labels = Labels(job.label_file, job.recipe, job.notes, job.participant)
    kind = job.recipe.kind or detect_kind(job)
    # A saved recipe must tell a phone, which has no file of labels, that glucose is not to be forecast.
    job.recipe = job.recipe.but(
        kind=kind, label=job.recipe.label or ("label" if job.labels and kind == "glucose" else None)
    )
    frame = _READERS[kind](job)
    if job.participant is None:
        _refuse_unknown_columns(job)
    if job.labels and not job.labels.timed and frame.height:
        frame = frame.with_columns(job.labels.of_people(frame["participant"]))
    return _arranged(frame, job)


def _has_one_label_each(samples: pl.DataFrame, job: Preparation) -> bool:
    pairs = samples.select("participant", "label").drop_nulls().unique()
    fixed = pairs["label"].n_unique() > 1 and not pairs["participant"].is_duplicated().any()
    return (fixed and not job.recipe.forecasts_glucose) or bool(job.labels and not job.labels.timed)


def _label_delay(samples: pl.DataFrame, job: Preparation) -> str | None:
    """None for labelled intervals of a recording, as in a laboratory, where the last label gives the next."""
    if "time" not in samples or not samples["label"].count():
        return None
    if job.recipe.kind == "glucose":
        wait = microseconds(job.recipe.horizon or HORIZON)
    elif job.recipe.kind in ("daily", "actigraphy"):
        wait = max(DAY, job.label_wait)
    elif job.label_wait:
        wait = job.label_wait
    else:
        return None
    return f"{wait / SECOND:.15g}" if samples["time"].dtype.is_numeric() else of_seconds(wait / SECOND)


def _read_samples(job: Preparation) -> pl.DataFrame:
    """Rows that are samples already, and only need their columns sorted out or their label cut."""
    if job.timed_labels:
        raise UserError(
            "The kind 'table' takes its label from a column, or from --labels with one row for each person "
            "and no dates. For labels with dates, give --kind daily or sensors."
        )
    parts = []
    for file in job.files(is_table, "tables"):
        with job.open(file) as export:
            rows = job.read(export)
        if job.sources == [file.path] and not job.participant and not rows.id_column:
            raise UserError(
                f"{file.path} has no participant column. Name it with --participant-column, or "
                "name several that tell people apart, as in --participant-column age,height,weight."
            )
        job.check_people(rows, None)
        frame = job.features(rows, categories=True)
        if "time" in frame and job.recipe.date_order:
            frame = frame.with_columns(rows.table.times("time", job.recipe.date_order))
        parts.append(frame)
    return stack(parts)


_READERS: dict[Kind, Callable[[Preparation], pl.DataFrame]] = {
    "sensors": read_sensors,
    "e4": read_e4,
    "daily": read_daily,
    "actigraphy": read_actigraphy,
    "glucose": read_glucose,
    "speech": read_speech,
    "table": _read_samples,
}


def _refuse_unknown_columns(job: Preparation) -> None:
    recipe = job.recipe
    named = {"attribute": recipe.attribute, "drop": recipe.drop, "keep": recipe.keep}
    if recipe.label and not job.labels:
        named["label"] = (recipe.label,)
    for option, names in named.items():
        for name in names:
            if not any(among(column, [name]) for column in job.columns):
                close = get_close_matches(name, job.columns, n=3) or job.columns
                there = (
                    f"Is it one of {listed(close, 20)}?" if close else "Give a file of labels with --labels."
                )
                raise UserError(f"--{option} names the column {name!r}, which no recording has. {there}")


def _arranged(frame: pl.DataFrame, job: Preparation) -> pl.DataFrame:
    if frame.is_empty():
        left_out = [note for note in job.notes if note.startswith("Left out")]
        raise UserError(" ".join([f"{job.sources[0]} gives no samples.", *left_out[-1:]]))
    if "label" not in frame:
        frame = frame.with_columns(label=pl.lit(None, pl.String))
    if (
        job.recipe.thresholds
        and not job.recipe.forecasts_glucose
        and not (frame["label"].count() or job.participant)
    ):
        raise UserError("There is no score to cut at --thresholds. Name its column with --label.")
    label, notes = unify(frame["label"])
    job.notes += [*notes, *score_note(label)]
    roles = [name for name in ("participant", "label", "time") if name in frame]
    if frame.width == len(roles):
        raise UserError(f"{job.sources[0]} has no column of numbers to make a feature from.")
    return frame.with_columns(label).select(*roles, pl.all().exclude(roles))


def _attributes(job: Preparation) -> pl.DataFrame | None:
    if not job.attributes:
        return None
    frame = stack(job.attributes)
    frame = frame.select(column.name for column in frame if column.count())
    if frame.width < 2:
        return None
    return one_row_each(frame, Table.of("the attributes of the recordings", **frame.to_dict())).sort(
        "participant"
    )
