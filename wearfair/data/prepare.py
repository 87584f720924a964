"""From raw recordings to a samples table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from wearfair.data.attributes import one_row_each
from wearfair.data.delay import of_seconds
from wearfair.data.recordings.daily import read_daily
from wearfair.data.recordings.e4 import is_session, read_e4
from wearfair.data.recordings.glucose import HORIZON, is_glucose, read_glucose
from wearfair.data.recordings.job import Preparation, among, header_of, is_table, stem, walk
from wearfair.data.recordings.recipe import DAY, SECOND, Kind, Recipe, microseconds
from wearfair.data.recordings.sensors import read_sensors
from wearfair.data.recordings.speech import FILE_COLUMNS, is_audio, read_speech
from wearfair.data.tables import Table
from wearfair.data.values import listed, name_key, unify
from wearfair.errors import UserError

__all__ = ["Prepared", "Recipe", "prepare"]


@dataclass(frozen=True)
class Prepared:
    samples: pl.DataFrame  # participant, label, time if there is one, and the features
    attributes: pl.DataFrame | None  # if the recordings describe their people
    recipe: Recipe  # with its kind settled
    notes: tuple[str, ...]  # whatever was left out or assumed
    label_delay: str | None = None  # after which a row's label is known, where the recordings tell


def prepare(
    sources: str | Path | Sequence[str | Path],
    recipe: Recipe | str | Path | None = None,
    *,
    labels: str | Path | None = None,
    participant: str | None = None,
) -> Prepared:
    """Turn files or folders of recordings into samples, as a recipe or its saved file says.

    `labels` is a table of intervals or dates; by default it is a folder's own `labels.csv`, if there is one.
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
    recipe = recipe.but(kind=recipe.kind or _detect(paths, recipe, label_file))
    job = Preparation(paths, recipe, label_file, participant)
    if own and not labels:
        job.notes.append(f"Took the labels from {own}.")
    frame = _READERS[recipe.kind or "sensors"](job)
    if participant is None:
        _refuse_unknown_columns(job)
    samples = _arranged(frame, job)
    return Prepared(
        samples, _attributes(job), recipe, tuple(dict.fromkeys(job.notes)), _label_delay(samples, job)
    )


def _label_delay(samples: pl.DataFrame, job: Preparation) -> str | None:
    """None for labelled intervals of a recording, as in a laboratory, where the last label gives the next."""
    if "time" not in samples or not samples["label"].count():
        return None
    if job.recipe.kind == "glucose":
        wait = microseconds(job.recipe.horizon or HORIZON)
    elif job.recipe.kind == "daily":
        wait = max(DAY, job.label_wait)
    elif job.label_wait:
        wait = job.label_wait
    else:
        return None
    return f"{wait / SECOND:.15g}" if samples["time"].dtype.is_numeric() else of_seconds(wait / SECOND)


def _read_samples(job: Preparation) -> pl.DataFrame:
    """Rows that are samples already, and only need their columns sorted out or their label cut."""
    if job.labels:
        raise UserError(
            "The kind 'table' takes its label from a column. For --labels, give --kind daily or sensors."
        )
    parts = []
    for file in job.files(is_table, "tables"):
        table, _ = job.read(file)
        if file.path in job.sources and len(job.sources) == 1 and not job.participant and not job.found_ids:
            raise UserError(
                f"{file.path} has no participant column. Name it with --participant-column, or "
                "name several that tell people apart, as in --participant-column age,height,weight."
            )
        if "time" in table.frame and job.recipe.date_order:
            table = table.with_frame(table.frame.with_columns(table.times("time", job.recipe.date_order)))
        parts.append(table.frame)
    return pl.concat(parts, how="diagonal")


_READERS: dict[Kind, Callable[[Preparation], pl.DataFrame]] = {
    "sensors": read_sensors,
    "e4": read_e4,
    "daily": read_daily,
    "glucose": read_glucose,
    "speech": read_speech,
    "table": _read_samples,
}


def _detect(sources: Sequence[Path], recipe: Recipe, labels: Path | None) -> Kind:
    paths = [path for source in sources for path in walk(source) if path != labels]
    if any(map(is_audio, paths)):
        return "speech"
    if any(is_session(path) for path in paths) and any(
        stem(path).lower() in ("bvp", "ibi") for path in paths
    ):
        return "e4"
    if any(path.suffix.lower() == ".xml" for path in paths):
        return "glucose"
    tables = [path for path in paths if is_table(path) and not stem(path).lower().endswith("_summary")]
    header = {name_key(name) for name in header_of(tables[0])} if tables else set()
    if recipe.rate or recipe.time_unit:
        return "sensors"
    if header & {"activitydate", "activityday", "sleepday", "nremhr"}:
        return "daily"
    if header & set(FILE_COLUMNS):
        return "speech"
    if any(map(is_glucose, header)) and not (recipe.label or recipe.window or labels or "label" in header):
        return "glucose"
    if header & {"date", "day"} and not header & {"time", "timestamp", "datetime"} and not recipe.step:
        return "daily"
    return "sensors"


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
        raise UserError(f"{job.sources[0]} gives no samples.")
    if "label" not in frame:
        frame = frame.with_columns(label=pl.lit(None, pl.String))
    if (
        job.recipe.thresholds
        and job.recipe.kind != "glucose"
        and not (frame["label"].count() or job.participant)
    ):
        raise UserError("There is no score to cut at --thresholds. Name its column with --label.")
    label, notes = unify(frame["label"])
    job.notes += notes
    roles = [name for name in ("participant", "label", "time") if name in frame]
    if frame.width == len(roles):
        raise UserError(f"{job.sources[0]} has no column of numbers to make a feature from.")
    return frame.with_columns(label).select(*roles, pl.all().exclude(roles))


def _attributes(job: Preparation) -> pl.DataFrame | None:
    if not job.attributes:
        return None
    frame = pl.concat(job.attributes, how="diagonal")
    return one_row_each(frame, Table.of("the attributes of the recordings", **frame.to_dict())).sort(
        "participant"
    )
