"""A study: the folder that holds an operator's settings, keys, register of nodes, runs and audit log."""

import hashlib
import json
import logging
import math
import os
import re
import shlex
import threading
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from wearfair.errors import UserError
from wearfair.files import faults, locked, make_private_folder, read_document, write_atomically
from wearfair.roles import MIN_PARTICIPANTS, ROLES, Role, deal
from wearfair.settings import Settings
from wearfair.study.certificates import make_certificates, make_node_key
from wearfair.study.kit import Kit, KitFile
from wearfair.study.operating import MonitoringSettings, PageSettings
from wearfair.study.schema import Schema
from wearfair.study.status import Status

log = logging.getLogger("wearfair")

MOST_PARTICIPANTS = 100_000
"""In one kit, and in the enrolment that a server waits for."""

ENROLLED_SHARE = 0.8
"""Of each role, for whom a run waits unless the study names its enrolment."""
SAMPLE = 200
FAIRNESS = "fairness.jsonl"
"""In a run's folder. These events come at no fixed place among the others, which a restart replays."""

FLOWER_APP = {
    "project": {"name": "wearfair-study", "version": "1.0.0", "description": "Runs the installed wearfair"},
    "tool": {
        "flwr": {
            "app": {
                "publisher": "wearfair",
                "components": {
                    "serverapp": "wearfair.server.conduct:app",
                    "clientapp": "wearfair.client.phone:app",
                },
                "config": {"study": ""},
            }
        }
    },
}
"""What stock SuperNodes are sent and `flwr run` runs: no code, only the names of the installed apps."""


class StudySettings(BaseModel):
    """`study.toml`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    host: str
    port: int = Field(ge=1, le=65535)
    enrolment: int | None = Field(None, ge=MIN_PARTICIPANTS * len(ROLES), le=MOST_PARTICIPANTS)
    """Participants who must have visited before training starts. None is four fifths of those enrolled."""
    window_hours: float = Field(24.0, gt=0, le=24 * 30)
    """How long a question waits for those who are away, and the span over which rounds are spread."""
    deadline: float = Field(60.0, gt=0, le=3600)
    """Seconds that nodes have for one exchange."""
    quorum: float = Field(0.5, gt=0, le=1)
    """The share of the participants asked whom a survey waits a second window for."""
    sample: int = Field(SAMPLE, ge=MIN_PARTICIPANTS)
    """The most training participants, give or take a node, that a round asks."""
    monitoring: MonitoringSettings = MonitoringSettings()
    page: PageSettings = PageSettings()

    @field_validator("host")
    @classmethod
    def _bare_host(cls, host: str) -> str:
        if not re.fullmatch(
            r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:]*", host
        ):
            raise ValueError("give the name or IP address that phones will dial, without https:// or a port")
        return host

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class EnrolledNode(BaseModel):
    """An enrolled node."""

    name: str
    key: str
    roles: dict[Role, int]
    revoked: bool = False

    @property
    def node(self) -> int:
        """Flower's id for it. It comes from the key, so that it outlasts any restart."""
        return int.from_bytes(hashlib.sha256(self.key.encode()).digest()[:8]) >> 1


class Register(BaseModel):
    format: Literal[1] = 1
    members: list[EnrolledNode] = []


class Study:
    def __init__(self, path: Path) -> None:
        if not (path / "study.toml").is_file():
            raise UserError(f"{path} is not a study. Make one with `wearfair init`.")
        self.path = path
        self.settings = read_document(path / "study.toml", StudySettings)
        self.schema = read_document(path / "schema.toml", Schema)
        self.authority = path / "tls" / "ca.crt"
        self.certificate = path / "tls" / "server.crt"
        self.certificate_key = path / "tls" / "server.key"
        self.training_file = path / "training.toml"
        self.flower_app = path / "flower"
        self.register_file = path / "register.json"
        self.status_file = path / "status.json"
        self.problems_file = path / "problems.json"
        self.nodes_file = path / "nodes.json"
        self.ledger_file = path / "privacy.json"
        self.audit_file = path / "audit.jsonl"
        self.released = path / "model"
        """A link to the model in use, which the server delivers to every node."""
        self._unrecorded, self._recording = bytearray(), threading.Lock()

    @classmethod
    def create(cls, path: Path, schema: Schema, training: Settings | None = None, **chosen: Any) -> "Study":
        """`chosen` are fields of `StudySettings`."""
        try:
            settings = StudySettings(**chosen)
        except ValidationError as error:
            raise UserError(faults(error)) from None
        make_private_folder(path)
        write_atomically(path / "schema.toml", tomli_w.dumps(schema.model_dump(exclude_defaults=True)))
        # Defaults are written out, so that an upgrade cannot change a study that is under way.
        write_atomically(
            path / "study.toml", tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True))
        )
        study = cls(path)
        write_atomically(study.training_file, Settings.of(training).toml())
        study.authority.parent.mkdir()
        study.flower_app.mkdir()
        certificates = make_certificates(settings.host)
        write_atomically(study.authority, certificates.authority)
        write_atomically(study.certificate, certificates.server)
        write_atomically(study.certificate_key, certificates.server_key, private=True)
        write_atomically(study.flower_app / "pyproject.toml", tomli_w.dumps(FLOWER_APP))
        study._save([])
        study.record("init", address=settings.address, schema=schema.digest())
        return study

    def members(self) -> list[EnrolledNode]:
        return read_document(self.register_file, Register).members

    def encoder_option(self) -> str:
        """What a command needs at its end if the study trains with an encoder of its own."""
        with suppress(UserError):  # the server and `status` tell of a faulty file
            if isinstance(name := Settings.of(self.training_file).network.encoder, str):
                return f" --encoder {shlex.quote(f'FILE.py:{name}')}"
        return ""

    def seats(self) -> Counter[Role]:
        """Enrolled participants by role, without the revoked."""
        return sum(
            (Counter(member.roles) for member in self.members() if not member.revoked), Counter[Role]()
        )

    def needed(self) -> dict[Role, int]:
        """Participants of each role who must have visited before training starts."""
        if self.settings.enrolment:
            return dict(Counter(deal([], self.settings.enrolment)))
        seats = self.seats()
        return {role: max(MIN_PARTICIPANTS, math.ceil(ENROLLED_SHARE * seats[role] - 1e-9)) for role in ROLES}

    def enroll(self, name: str, out: Path, *, participants: int = 1, role: Role | None = None) -> Kit:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise UserError(f"{name!r} cannot be a name. Use up to 64 letters, digits and the signs . _ - @")
        if not 1 <= participants <= MOST_PARTICIPANTS:
            raise UserError(f"A kit is for 1 to {MOST_PARTICIPANTS:,} participants, not {participants:,}.")
        with locked(self.path / ".register.lock"):
            members = self.members()
            earlier = [member for member in members if member.name == name]
            if any(not member.revoked for member in earlier):
                raise UserError(f"{name} is already enrolled. To replace the kit, revoke it first.")
            if role:
                roles = [role] * participants
            elif earlier and sum(earlier[-1].roles.values()) == participants == 1:
                roles = list(earlier[-1].roles)  # a new phone must not move someone from training to held-out
            else:
                roles = deal(self.seats().elements(), participants)
            key = make_node_key()
            card = KitFile(
                name=name, address=self.settings.address, roles=roles, fixed_role=role, tables=self.schema
            )
            kit = Kit.create(out, card, key.private, self.authority.read_bytes())
            member = EnrolledNode(name=name, key=key.public, roles=Counter(roles))
            self._save([*members, member])
        self.record("enroll", name=name, node=member.node, roles=member.roles)
        return kit

    def revoke(self, name: str) -> None:
        with locked(self.path / ".register.lock"):
            members = self.members()
            member = next((member for member in members if member.name == name and not member.revoked), None)
            if member is None:
                raise UserError(
                    f"{name!r} is not enrolled. `wearfair status {self.path} --nodes` lists who is."
                )
            member.revoked = True
            self._save(members)
        self.record("revoke", name=name, node=member.node)

    def record(self, action: str, **details: object) -> None:
        """Append a line to the audit log. Any process may, at any time: one appending write is atomic.

        What a full disk refuses is kept, and written before the next line.
        """
        entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "action": action, **details}
        with self._recording:
            self._unrecorded += json.dumps(entry).encode() + b"\n"
            try:
                with os.fdopen(
                    os.open(self.audit_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb", 0
                ) as file:
                    while self._unrecorded:
                        del self._unrecorded[: file.write(self._unrecorded)]
            except OSError as error:
                log.error("Cannot add %r to %s: %s.", action, self.audit_file, error.strerror)

    def status(self) -> Status:
        return read_document(self.status_file, Status) if self.status_file.exists() else Status()

    def run_folder(self, run: int) -> Path:
        return self.path / "runs" / f"{run:04}"

    @property
    def latest_run(self) -> int:
        return max((int(folder.name) for folder in self.path.glob("runs/[0-9][0-9][0-9][0-9]")), default=1)

    @property
    def events(self) -> Path:
        return self.run_folder(self.latest_run) / "events.jsonl"

    def _save(self, members: list[EnrolledNode]) -> None:
        write_atomically(
            self.register_file, Register(members=members).model_dump_json(indent=1), private=True
        )
