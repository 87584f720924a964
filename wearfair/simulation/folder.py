"""The folder that a simulation writes."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from wearfair.data.samples import Samples
from wearfair.data.tables import Source
from wearfair.errors import UserError
from wearfair.files import locked, read_document, write_atomically
from wearfair.roles import Role
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort

VALIDATION, SEEDS, SEED_PREDICTIONS = "validation.json", "seeds.csv", "seed_predictions.csv"
_SOMETIMES_WRITTEN = (
    "explain.json",
    "explain.html",
    "explain_importance.csv",
    "UNPROTECTED.txt",
    VALIDATION,
    SEEDS,
    SEED_PREDICTIONS,
)
_DRAFT = ".unfinished"


class Provenance(BaseModel):
    """`run.json`: which rows the run was made from. The rows themselves are not copied."""

    format_version: Literal[1, 2] = 2
    """In version 1, the synthetic cohort had no hidden kinds of people."""
    description: str
    synthetic: bool
    data: Path | None
    """None for a data frame or the synthetic cohort."""
    digest: str
    roles: Mapping[str, Role] = {}
    """In the training of the model that is kept."""
    seeds: int = 1

    @classmethod
    def of(cls, data: Source | None, cohort: Cohort) -> Self:
        path = Path(data).resolve() if isinstance(data, str | Path) else None
        return cls(
            description=str(cohort),
            synthetic=cohort.manifest.synthetic,
            data=path,
            digest=digest(cohort.samples),
        )


def digest(samples: Samples) -> str:
    hasher = hashlib.sha256()
    for array in (samples.x, samples.y, samples.owner, samples.order):
        hasher.update(array.data)
    return hasher.hexdigest()


@dataclass(frozen=True)
class RunFolder:
    path: Path
    overwrite: bool = False
    """Whether `writing` may replace an earlier run's files. It never replaces any others."""

    @classmethod
    def create(cls, path: Path, overwrite: bool) -> Self:
        """Nothing is written yet."""
        (folder := cls(path, overwrite))._check_free()
        return folder

    def _check_free(self) -> None:
        if (path := self.path).is_file():
            raise UserError(f"{path} is a file. Name a folder for the run.")
        if path.exists() and any(file != self.lock for file in path.iterdir()):
            if not (path / "run.json").is_file():
                raise UserError(
                    f"{path} is not empty, and is not an earlier run. Name a new or empty folder."
                )
            if not self.overwrite:
                raise UserError(
                    f"{path} holds an earlier run. Name another folder, or replace it with --overwrite."
                )

    @property
    def lock(self) -> Path:
        """Held for as long as the simulation runs."""
        return self.path / ".running"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def baseline(self) -> Path:
        return self.path / "baseline"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def newest(self) -> "RunFolder":
        """The run that is to replace this one, while there is one."""
        draft = self.path / _DRAFT
        return RunFolder(draft) if (draft / "run.json").is_file() else self

    @contextmanager
    def writing(self, settings: Settings, provenance: Provenance) -> Iterator["RunFolder"]:
        """Where to write a run. An earlier one stays as it is unless the block ends well."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.lock, busy=f"Another simulation is writing to {self.path}. Name another folder."):
            self._check_free()  # again, since another may have ended here meanwhile
            yield from self._writing(settings, provenance)

    def _writing(self, settings: Settings, provenance: Provenance) -> Iterator["RunFolder"]:
        if not (self.path / "run.json").exists():
            self._begin(settings, provenance)
            try:
                yield self
            except UserError:  # so that the corrected command needs no --overwrite
                for file in (self.path / "run.json", self.path / "settings.toml", self.events, self.lock):
                    file.unlink(missing_ok=True)
                raise
            return
        draft = RunFolder(self.path / _DRAFT)
        shutil.rmtree(draft.path, ignore_errors=True)
        try:
            draft._begin(settings, provenance)
            yield draft
            stale = [name for name in _SOMETIMES_WRITTEN if not (draft.path / name).exists()]
            try:
                self._take(draft, stale)
            finally:  # again, so that an interruption can't leave half of each run
                self._take(draft, stale)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def _begin(self, settings: Settings, provenance: Provenance) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / "settings.toml", settings.toml())
        write_atomically(self.path / "run.json", provenance.model_dump_json(indent=2))

    def _take(self, draft: "RunFolder", stale: list[str]) -> None:
        """File by file, since a user may keep their own anywhere in the folder."""
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        for file in sorted(filter(Path.is_file, draft.path.rglob("*"))):
            target = self.path / file.relative_to(draft.path)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)

    def provenance(self) -> Provenance:
        if not (self.path / "run.json").is_file():
            raise UserError(f"{self.path} is not the folder of a simulation.")
        return read_document(self.path / "run.json", Provenance)

    def settings(self) -> Settings:
        return Settings.of(self.path / "settings.toml")
