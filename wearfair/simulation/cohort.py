"""The participants of a simulation, read or generated."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from wearfair.data.attributes import attribute_columns, read_attributes
from wearfair.data.check import Finding, findings
from wearfair.data.delay import chosen, due_rows
from wearfair.data.ids import without_ids
from wearfair.data.samples import Chooser, Columns, Samples, read_samples
from wearfair.data.tables import Source
from wearfair.data.values import listed, name_key
from wearfair.errors import UserError
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.groupings import checked_edges, declare
from wearfair.model.model import Manifest
from wearfair.settings import Settings
from wearfair.simulation.synthetic import PARTICIPANTS, in_days, synthetic_cohort


@dataclass(frozen=True, eq=False)
class Cohort:
    samples: Samples
    attributes: pl.DataFrame | None
    manifest: Manifest
    name: str
    notes: tuple[str, ...]

    def findings(self) -> list[Finding]:
        """What `wearfair check` would say, naming no one. Nothing acts on it."""
        found = () if self.manifest.synthetic else findings(self.samples, self.manifest.columns.label)
        return [replace(finding, text=without_ids(finding.text)) for finding in found]

    def declared(self, settings: Settings) -> list[Attribute]:
        """The attributes as an audit divides them. What it would refuse is refused here.

        Under a budget nothing may be read off the data, so only those that the settings declare are kept.
        """
        columns = [] if self.attributes is None else self.attributes.drop("participant").get_columns()
        cuts = checked_edges(settings.edges, columns)
        levels = {name_key(name): own for name, own in settings.levels.items()}
        if strangers := levels.keys() - {name_key(column.name) for column in columns}:
            raise UserError(
                f"Levels are given for {listed(sorted(strangers))}, which the attributes don't include."
            )
        public = self.manifest.synthetic or not settings.privacy.epsilon
        return [
            Attribute(column.name, own)
            if (own := levels.get(name_key(column.name)))
            else declare(column, cuts.get(column.name))
            for column in columns
            if public or column.name in cuts or name_key(column.name) in levels
        ]

    def __str__(self) -> str:
        samples = self.samples
        delay = f", label delay {self.manifest.label_delay}" if self.manifest.label_delay else ""
        return (
            f"{self.name}: {len(samples.participants):,} participants, {len(samples.x):,} rows, "
            f"{len(samples.features)} features, {len(samples.classes)} classes{delay}"
        )


def load_cohort(
    data: Source | None = None,
    attributes: Source | None = None,
    *,
    participants: int | None = None,
    seed: int = 0,
    columns: Columns | None = None,
    label_delay: str | None = None,
    without: Chooser | None = None,
) -> Cohort:
    """`participants` of `data`, drawn by `seed`, or of the synthetic cohort if there is no data.

    Those of them whom `without` names are dropped before anything is worked out from the rows.
    """
    if participants is not None and participants < 1:
        raise UserError(f"The number of clients must be positive, but is {participants}.")
    synthetic, columns = data is None, columns or Columns()
    name = Path(data).name if isinstance(data, str | Path) else "A data frame"
    if data is None:
        if attributes is not None:
            raise UserError(
                "Attributes describe the participants of a samples table. Give that too, with --data."
            )
        name, columns = "Synthetic cohort", Columns()
        data, attributes = synthetic_cohort(participants or PARTICIPANTS, seed)
        label_delay = in_days(label_delay)

    def drawn(everyone: list[str]) -> list[str]:
        if participants is None:
            return everyone
        if participants > len(everyone):
            raise UserError(
                f"{name} has {len(everyone)} participants, so it can't give {participants} "
                "clients. Ask for fewer, or leave the number out to take them all."
            )
        return sorted(np.random.default_rng(seed).choice(everyone, participants, replace=False).tolist())

    who = columns.participant
    never = [] if attributes is None else attribute_columns(attributes, who)
    among = without and (lambda everyone: set(taken := drawn(everyone)) - set(without(taken)))
    samples = read_samples(data, columns=columns, exclude=never, among=among)
    notes = list(samples.notes)
    known = (
        None
        if attributes is None
        else read_attributes(
            attributes, participants=samples.participants, participant_column=who, notes=notes
        )
    )
    if not without and participants not in (None, len(samples.participants)):
        samples = samples.select(drawn([*samples.participants]))
    label_delay = chosen(label_delay)
    due_rows(samples, label_delay)  # refuses a delay that doesn't fit these times
    manifest = Manifest(
        features=samples.features,
        classes=samples.classes,
        columns=columns,
        synthetic=synthetic,
        label_delay=label_delay,
        missing=samples.missing,
    )
    return Cohort(samples, known, manifest, name, tuple(notes))
