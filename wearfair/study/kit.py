"""A kit: the folder that lets one node join one study, and in which the node keeps its state."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, cast

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from pydantic import BaseModel

from wearfair.errors import UserError
from wearfair.files import make_private_folder, read_document, write_atomically
from wearfair.roles import Role, deal
from wearfair.study.schema import Schema


class KitFile(BaseModel):
    """`kit.json`, which the operator issues."""

    format: Literal[1] = 1
    name: str
    address: str
    roles: list[Role]
    """For the node's participants, in the order in which they first appear."""
    fixed_role: Role | None = None
    """The role of any further participants. Without it, they are dealt one."""
    tables: Schema


class RolesFile(BaseModel):
    """`roles.json`, which the node writes."""

    format: Literal[1] = 1
    roles: dict[str, Role] = {}


class Kit:
    def __init__(self, path: Path) -> None:
        if not (path / "kit.json").is_file():
            raise UserError(
                f"{path} is not a kit. Ask the operator for the folder that `wearfair enroll` makes."
            )
        self.path = path
        self.card = read_document(path / "kit.json", KitFile)
        self.address, self.schema = self.card.address, self.card.tables
        self.authority = path / "ca.crt"
        self.key_file = path / "node.key"
        self.model = path / "model"
        """The newest released model, once there is one."""
        self.sent = path / "sent.jsonl"
        self.run_rows = path / "run-rows"
        self.holder_file = path / "holder.json"

    @classmethod
    def create(cls, path: Path, card: KitFile, key: bytes, authority: bytes) -> "Kit":
        make_private_folder(path)
        write_atomically(path / "kit.json", card.model_dump_json(indent=2) + "\n")
        kit = cls(path)
        write_atomically(kit.key_file, key, private=True)
        write_atomically(kit.authority, authority)
        return kit

    def key(self) -> ec.EllipticCurvePrivateKey:
        try:
            return cast(ec.EllipticCurvePrivateKey, load_ssh_private_key(self.key_file.read_bytes(), None))
        except ValueError:
            raise UserError(f"{self.key_file} is damaged. Ask the operator for a new kit.") from None

    def make_private(self) -> None:
        """A kit that travelled by archive or cable may have lost its permissions."""
        self.path.chmod(0o700)
        self.key_file.chmod(0o600)

    def roles(self, participants: Sequence[str]) -> dict[str, Role]:
        """The role of everyone this node has ever held. Newcomers get theirs now, for good."""
        file = self.path / "roles.json"
        known = read_document(file, RolesFile).roles if file.exists() else {}
        if newcomers := [name for name in participants if name not in known]:
            seats, extra = self.card.roles, len(known) + len(newcomers) - len(self.card.roles)
            further = [self.card.fixed_role] * extra if self.card.fixed_role else deal(seats, extra, fewest=0)
            known |= zip(newcomers, [*seats, *further][len(known) :], strict=False)
            write_atomically(file, RolesFile(roles=known).model_dump_json(indent=2) + "\n", private=True)
        return known

    def model_digest(self) -> str:
        return self.model.resolve().name if self.model.exists() else ""


def digest_files(files: Mapping[str, bytes]) -> str:
    """The name under which a kit keeps the model made of these files."""
    parts = (name.encode() + hashlib.sha256(files[name]).digest() for name in sorted(files))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
