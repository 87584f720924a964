"""A deployed study from start to end: wait for enrolment, train, release and monitor, and train again."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar, cast

from flwr.app import Context
from flwr.serverapp import Grid

from wearfair.data.delay import chosen
from wearfair.errors import UserError
from wearfair.events import Fairness, as_line
from wearfair.files import locked, stamp, write_atomically
from wearfair.model.model import MANIFEST, Manifest, Model
from wearfair.server.app import Trained, server_app, train
from wearfair.server.checkpoint_survey import CheckpointSurvey
from wearfair.server.gathering import GRACE, Counts, gather
from wearfair.server.next_run import settings_to_serve
from wearfair.server.operations import operate
from wearfair.server.page import page
from wearfair.server.progress import Progress
from wearfair.server.run_grid import RunGrid
from wearfair.server.serving import serving
from wearfair.settings import Settings
from wearfair.strategies.job import Job, Observer
from wearfair.strategies.noise_limits import noise_warning
from wearfair.study.folder import FAIRNESS, Study
from wearfair.study.protocol import MAX_MESSAGE
from wearfair.sums.asking import Question
from wearfair.sums.federation import Federation, NoSum, Rules
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import Ledger
from wearfair.sums.quick_grid import QuickPollingGrid
from wearfair.sums.roster import Roster

log = logging.getLogger("wearfair")

T = TypeVar("T")

LONGEST_PAUSE = 600.0
"""Seconds before work that keeps failing is tried again."""


def run_server(study: Study, *, listen: str | None = None, control_port: int | None = None) -> None:
    with serving(study, listen=listen, control_port=control_port) as fleet, page(study):
        log.info("Serving %s to nodes that dial %s.", study.path, study.settings.address)
        if control_port:
            log.info("Waiting for `flwr run` on 127.0.0.1:%d.", control_port)
            threading.Event().wait()
        StudyRunner(study, fleet).conduct()


class StudyRunner:
    def __init__(self, study: Study, grid: Grid) -> None:
        self.study, self.grid, self.progress = study, RunGrid(grid), Progress(study, grid)
        self._register: tuple[object, set[int]] = None, set()
        self.roster = Roster(
            cast(Grid, self.grid),
            window=3600 * study.settings.window_hours,
            deadline=study.settings.deadline,
            file=study.path / "roster.json",
            enrolled=self._enrolled,
        )
        # Once a run has begun, a bad edit of `training.toml` must not keep the server from resuming it.
        begun = max(study.path.glob("runs/*/settings.toml"), default=None)
        self._open_ledger(Settings.of(begun) if begun else settings_to_serve(study))

    def _open_ledger(self, settings: Settings) -> None:
        self.ledger = Ledger(self.study.ledger_file, settings.privacy.budget)

    def conduct(self) -> None:
        study = self.study
        with (
            locked(study.path / ".run.lock", busy=f"{study.path} is already running."),
            self.progress.published(),
        ):
            study.record("start")
            run, pause = study.latest_run, 1.0
            while True:
                began = time.monotonic()
                try:
                    self._conduct_run(run)
                    run += 1
                except (UserError, OSError) as error:
                    if isinstance(error.__context__, KeyboardInterrupt):  # tidying up after a signal failed
                        raise KeyboardInterrupt from error
                    pause = 1.0 if time.monotonic() > began + LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)
                    self._wait_out(error, pause)

    def _conduct_run(self, run: int) -> None:
        with self.surveying_checkpoints(run) as observer:
            trained = self.train(run, observer)
            settings = Settings.of(self.study.run_folder(run) / "settings.toml")
            self.progress.update(state="monitoring")
            self.persist(partial(operate, self.study, run, trained, self.federation, settings))

    @contextmanager
    def surveying_checkpoints(self, run: int) -> Iterator[Observer]:
        folder = self.study.run_folder(run)

        def keep(points: list[Fairness]) -> None:
            write_atomically(folder / FAIRNESS, b"".join(map(as_line, points)))

        def discard_sealed_seeds() -> None:
            for file in folder.glob("checkpoints/*.open"):
                file.unlink()

        if (
            folder / "model" / MANIFEST
        ).exists():  # it will not be replayed, so no question is taken up again
            discard_sealed_seeds()
        survey = CheckpointSurvey(
            lambda: self.federation(Journal(folder / "checkpoints"), self.progress.watch_end),
            () if (folder / FAIRNESS).exists() else self.study.schema.declared,
            keep,
        )
        with closing(survey):
            yield survey
        discard_sealed_seeds()

    def _wait_out(self, error: Exception, pause: float) -> None:
        """A full disk or a damaged file stops the run, but neither the page nor the delivery of models."""
        log.error("The run has stopped, and will be tried again. %s", error)
        self.study.record("fail", reason=str(error))
        self.progress.interrupted("failed", error)
        time.sleep(pause)
        while not self._has_room():  # a sum that cannot be saved would be asked for, and paid for, twice
            time.sleep(1)
        self.progress.update(problem="")

    def _has_room(self) -> bool:
        with suppress(OSError), TemporaryFile(dir=self.study.path) as probe:
            probe.write(bytes(MAX_MESSAGE))
            return True
        return False

    def _wait_for_settings(self) -> Settings:
        while True:
            with suppress(UserError):  # the status says what is wrong
                return settings_to_serve(self.study)
            time.sleep(1)

    def train(self, run: int, observer: Observer = lambda checkpoint: None) -> Trained:
        """The models of `run`: from its folder if it has ended, or else from where its journal stops."""
        folder, schema = self.study.run_folder(run), self.study.schema
        self.progress.update(run=run)
        self.grid.run_number = run
        if (folder / "model" / MANIFEST).exists():
            self.gather(self.study.settings.quorum)
            return Trained(Model.load(folder / "model"), Model.load(folder / "baseline"))

        resumed = (folder / "settings.toml").exists()
        self.gather(self.study.settings.quorum if resumed else 1.0)
        if not resumed:  # a run keeps the settings with which it began
            self._open_ledger(settings := self._wait_for_settings())
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / "settings.toml", settings.toml())
        self.study.record("resume" if resumed else "train", run=run)
        budget, online = self.ledger.budget, self.progress.status.participants["training"]
        if budget and (warning := noise_warning(budget, online, len(schema.features))):
            log.warning("%s", warning)
            self.study.record("warn", reason=warning)
        settings = Settings.of(folder / "settings.toml")
        manifest = Manifest(
            features=schema.features,
            classes=schema.classes,
            columns=schema.columns,
            label_delay=chosen(settings.label_delay, schema.label_delay),
            missing=schema.missing,
        )

        def from_the_journal() -> Trained:
            self.progress.update(state="training")
            federation = self.federation(Journal(folder / "journal"))
            listener = self.progress.listener(folder / "events.jsonl")
            return train(Job(federation, manifest, settings, listener, observer=observer))

        trained = self.persist(from_the_journal)
        trained.baseline.save(folder / "baseline")
        trained.model.save(folder / "model")
        self.study.record("trained", run=run)
        log.info("Run %d has finished training.", run)
        return trained

    def federation(
        self, journal: Journal | None = None, watch: Callable[[Question], None] | None = None
    ) -> Federation:
        rules = Rules(quorum=self.study.settings.quorum, sample=self.study.settings.sample, masked=True)
        return Federation(
            self.roster.grid, rules, journal, self.ledger, self.roster, watch or self.progress.watch
        )

    def persist(self, work: Callable[[], T]) -> T:
        """Do `work`, and whenever too few nodes answer it, say so, wait for them and do it again."""
        pause = 1.0
        while True:
            state, sums = self.progress.status.state, self.progress.status.sums
            try:
                return work()
            except NoSum as error:
                log.warning("%s", error)
                self.study.record("stall", reason=str(error))
                self.progress.interrupted("waiting", error)
            # Nodes that are online and still fail must not be asked again and again.
            pause = 1.0 if self.progress.status.sums > sums else min(2 * pause, LONGEST_PAUSE)
            time.sleep(pause)
            self.gather(self.study.settings.quorum)
            self.progress.update(state=state, problem="")

    def gather(self, share: float) -> None:
        """Wait until `share` of each role's enrolment has been seen, and say which role is short."""
        said, said_at = "", -math.inf

        def tell(seen: Counts, needed: Counts) -> None:
            nonlocal said, said_at
            self.progress.update(state="waiting", needed=needed, participants=seen)
            if (shortage := self.progress.status.shortage) not in (
                "",
                said,
            ) and time.monotonic() > said_at + GRACE:
                said, said_at = shortage, time.monotonic()
                log.info("Waiting: %s.", shortage)

        def wanted() -> Counts:
            return {role: math.ceil(share * count) for role, count in self.study.needed().items()}

        first = not self.study.run_folder(1).exists()
        gather(
            self.roster,
            wanted,
            self._enrolled,
            insist=first and bool(self.study.settings.enrolment),
            tell=tell,
        )

    def _enrolled(self) -> set[int]:
        if self._register[0] != (now := stamp(self.study.register_file)):
            self._register = now, {member.node for member in self.study.members() if not member.revoked}
        return self._register[1]


def _end_with(parent: int) -> None:
    """Flower's own watch can hang in its retries, and would keep a restarted server from the study."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _conduct_for_flwr_run(grid: Grid, context: Context) -> None:
    if not (study := context.run_config.get("study")):
        raise UserError("""Name the study's folder, as in: flwr run ... --run-config 'study="/full/path"'""")
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    StudyRunner(Study(Path(str(study))), cast(Grid, QuickPollingGrid(grid))).conduct()


app = server_app(_conduct_for_flwr_run)
