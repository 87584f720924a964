"""A deployed run's account of itself: the status file, the audit log of sums, and `events.jsonl`."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from wearfair.events import Event, EventLog, Listener, Note, Round, as_line
from wearfair.files import stamp, write_atomically
from wearfair.roles import spoken
from wearfair.server.chore import Chore
from wearfair.server.next_run import settings_problem
from wearfair.study.folder import Study
from wearfair.study.problems import explain
from wearfair.study.protocol import Problem
from wearfair.study.status import HEARTBEAT, State, Status
from wearfair.sums.asking import Question

log = logging.getLogger("wearfair")


class Progress:
    def __init__(self, study: Study, grid: Grid) -> None:
        self._study, self._grid = study, grid
        self._open: dict[str, Question] = {}
        self.status = Status(state="waiting")
        self._writing = Chore("write the status")
        self._settings_seen: object = False
        self._settings_problem = ""

    def update(self, **changes: Any) -> None:
        self.status = self.status.model_copy(update=changes)

    @contextmanager
    def published(self) -> Iterator[None]:
        """Keep the status file current, from a thread, so that it stays so while a round takes its time."""
        ended = threading.Event()
        writer = threading.Thread(target=self._publish, args=[ended], daemon=True)
        writer.start()
        try:
            yield
        except Exception as error:
            self.update(state="failed", problem=str(error))
            raise
        finally:
            ended.set()
            writer.join()
            self.update(state="failed" if self.status.state == "failed" else "stopped")
            with self._writing:
                self._write(nodes_online=0)

    def watch(self, question: Question) -> None:
        """Say what open questions wait for, and put each that ends in the audit log."""
        task, answered, status = question.task, question.sum, self.status
        if question.state in ("open", "unmasking"):
            self._open[task.digest] = question
            self._tell_waits()
            return
        self._open.pop(task.digest, None)
        self._tell_waits()
        dropped = sorted(question.dropped)
        asked = len(answered.counted) + len(dropped)
        self._study.record(
            question.state,
            task=task.name,
            digest=task.digest[:16],
            role=task.role,
            nodes=asked,
            participants=answered.size,
            dropped=dropped,
            garbled=sorted(question.garbled),
            seconds=round(time.time() - answered.opened, 3),
        )
        for member in self._study.members() if question.garbled else ():
            if member.node in question.garbled:
                log.warning("%s", explain(member.name, Problem.GARBLED))
        self.update(
            garbled=sorted(set(status.garbled) - answered.counted.keys() | question.garbled),
            nodes_asked=asked,
            nodes_dropped=len(dropped),
            dropouts=status.dropouts + len(dropped),
            sums=status.sums + (question.state == "sum"),
            sums_abandoned=status.sums_abandoned + (question.state == "abandon"),
        )

    def watch_end(self, question: Question) -> None:
        """For a question that holds nothing up, so that no node is said to be waited for."""
        if question.state in ("sum", "abandon"):
            self.watch(question)

    def interrupted(self, state: State, error: Exception) -> None:
        """Its open questions ended with the work, and are opened again if they are still wanted."""
        self._open.clear()
        self._tell_waits()
        self.update(state=state, problem=str(error))

    def _tell_waits(self) -> None:
        questions = self._open.values()
        self.update(
            question=" ".join(dict.fromkeys(map(_waiting_for, questions))),
            awaited=sorted({node for one in questions if one.state == "open" for node in one.awaited}),
        )

    def listener(self, file: Path) -> Listener:
        """Appends a run's events to `file`. A resumed run repeats those that are there, or replaces them."""
        file.touch()
        written, repeated = deque(file.read_bytes().splitlines(keepends=True)), 0

        def listen(event: Event) -> None:
            nonlocal repeated
            if written and written[0] == as_line(event):
                repeated += len(written.popleft())
            else:
                if written:
                    os.truncate(file, repeated)
                    written.clear()
                EventLog(file)(event)
                if isinstance(event, Note):
                    log.info("%s", event.text)
                elif isinstance(event, Round) and (event.round % 10 == 0 or event.stage != self.status.stage):
                    log.info(
                        "%s, %s: round %d of %d.", event.strategy, event.stage, event.round, event.rounds
                    )
            if isinstance(event, Round):
                self.update(**event.model_dump(include={"strategy", "stage", "round", "rounds"}))

        return listen

    def _publish(self, ended: threading.Event) -> None:
        shown, due, checking = None, 0.0, Chore("check training.toml")
        while not ended.wait(0.25):
            with checking:
                self._check_settings()
            with self._writing:
                now = self.status, self._settings_problem, len(list(self._grid.get_node_ids()))
                if now != shown or time.monotonic() > due:
                    self._write(nodes_online=now[-1])
                    shown, due = now, time.monotonic() + HEARTBEAT - 1

    def _check_settings(self) -> None:
        """Tell of a bad edit at once, although it matters only when the next run begins."""
        file = self._study.training_file
        if self._settings_seen != (seen := stamp(file) if file.exists() else None):
            self._settings_seen, self._settings_problem = seen, settings_problem(self._study)
            if self._settings_problem:
                log.warning("%s", self._settings_problem)

    def _write(self, nodes_online: int) -> None:
        now = {
            "updated": time.time(),
            "nodes_online": nodes_online,
            "settings_problem": self._settings_problem,
        }
        write_atomically(
            self._study.status_file, self.status.model_copy(update=now).model_dump_json(indent=1)
        )


def _waiting_for(question: Question) -> str:
    whom = f"{spoken(question.task.role)} participants"
    if question.state == "unmasking":
        return f"{question.sum.size} {whom} have answered, and the phones that hold their masks are awaited."
    return f"{question.sum.size} of {sum(question.asked.values())} {whom} have answered."
