"""From the grid of a user's own ServerApp to a job: wait for nodes, deal roles, and agree on the table."""

import random
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from logging import INFO, WARNING
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from pydantic import ValidationError

from wearfair.data.attributes import looks_demographic
from wearfair.data.delay import chosen
from wearfair.data.limits import MAX_CLASSES
from wearfair.data.values import listed, name_key, value_key
from wearfair.errors import UserError
from wearfair.events import Event, Note, Round
from wearfair.model.model import Manifest
from wearfair.roles import MIN_PARTICIPANTS, ROLES, Role, deal, tally
from wearfair.settings import Settings
from wearfair.strategies.job import Job
from wearfair.strategies.noise_limits import noise_warning
from wearfair.strategies.training import class_balance
from wearfair.study.app_protocol import DESCRIBE, FIELD, RECORD, Description, Terms
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.ledger import Ledger
from wearfair.sums.quick_grid import QuickPollingGrid
from wearfair.sums.roster import Roster
from wearfair.sums.task import UNMASK
from wearfair.tasks.labels import LONGEST, LabelBuckets, LabelSpellings, place_of

LOOK_EVERY = 0.5
"""Seconds between looks for more nodes."""
ABSENT = 1e-4
"""The share of the rows that training takes an empty class to have."""
GIVE_CLASSES = 'Name the classes, as in Flare(classes=["calm", "stressed"]).'


class MemberGrid(QuickPollingGrid):
    """Only the nodes that were dealt roles. Each message takes its node's terms with it."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self.terms: dict[int, Terms] = {}
        self.faults: list[str] = []
        """Each different reason that a node has given for not answering."""
        self._keyless: set[int] = set()

    def get_node_ids(self) -> list[int]:
        """One that has lost its keys in a restart is left out once, so that the roster greets it afresh."""
        absent, self._keyless = self._keyless, set()
        return [node for node in self._grid.get_node_ids() if node in self.terms and node not in absent]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float) -> list[Message]:
        for message in (messages := list(messages)):
            if terms := self.terms.get(message.metadata.dst_node_id):
                record = ConfigRecord({FIELD: terms.model_dump_json()})
                message.content = RecordDict({**message.content, RECORD: record})
        for reply in (replies := super().send_and_receive(messages, timeout=timeout)):
            if not reply.has_error():
                continue
            if reply.metadata.message_type == UNMASK:
                self._keyless.add(reply.metadata.src_node_id)
            if (reason := reply.error.reason or "no reason") not in self.faults:
                self.faults.append(reason)
                log(WARNING, "Node %d did not answer: %r", reply.metadata.src_node_id, reason)
        return replies

    def explained(self, problem: object) -> UserError:
        said = f" Nodes said: {'; '.join(map(repr, self.faults[:3]))}." if self.faults else ""
        return UserError(f"{problem}{said}")


@dataclass(frozen=True)
class OwnApp:
    """What a strategy was told when it was made without a job."""

    features: Sequence[str] | None
    classes: Sequence[str] | None
    min_available_nodes: int

    def __post_init__(self) -> None:
        for name, given, key, fewest in [
            ("features", self.features, name_key, 1),
            ("classes", self.classes, value_key, 2),
        ]:
            if given is not None and (
                isinstance(given, str) or not fewest <= len({key(str(each)) for each in given}) == len(given)
            ):
                raise UserError(f"{name} must list {fewest} or more different names, but is {given!r}.")
        if self.min_available_nodes < 1:
            raise UserError(f"min_available_nodes must be 1 or more, but is {self.min_available_nodes}.")

    def job(self, grid: MemberGrid, everyone: Grid, settings: Settings, timeout: float) -> Job:
        if settings.availability.pattern:
            raise UserError(
                "[availability] describes simulated phones. Remove it from a Flower app's settings."
            )
        if settings.privacy.epsilon and self.classes is None:
            raise UserError(f"Under differential privacy nothing is read off the labels. {GIVE_CLASSES}")
        nodes, seats = self._gather(grid, everyone, settings.seed, timeout)
        features = tuple(map(str, self.features)) if self.features is not None else _common_features(nodes)
        delay = chosen(settings.label_delay)

        def agree(classes: tuple[str, ...] | None) -> None:
            terms = Terms(features=features, classes=classes, label_delay=delay, seed=settings.seed)
            grid.terms = {node: terms.model_copy(update={"seats": own}) for node, own in seats.items()}

        members, budget = cast(Grid, grid), settings.privacy.budget
        federation = Federation(
            members,
            Rules(masked=True),
            ledger=Ledger(budget=budget),
            roster=Roster(members, deadline=timeout),
        )
        agree(classes := None if self.classes is None else tuple(map(str, self.classes)))
        if classes is None:
            agree(classes := find_classes(federation))
        log(INFO, "Features: %s. Classes: %s.", listed(features), listed(classes))

        columns = next(iter(nodes.values())).columns
        synthetic = any(each.synthetic for each in nodes.values())
        manifest = Manifest(
            features=features, classes=classes, columns=columns, label_delay=delay, synthetic=synthetic
        )
        if odd := list(filter(looks_demographic, features)):
            log(WARNING, "Training sees %s. An attribute should not be a feature.", listed(odd))
        if warning := budget and noise_warning(budget, federation.size("training"), len(features)):
            log(WARNING, "%s", warning)
        job = Job(federation, manifest, settings.but(folds=1, privacy={"secure": True}), _log_event)
        if self.classes is not None and not budget:
            _check_classes(job)
        return job

    def _gather(
        self, grid: MemberGrid, everyone: Grid, seed: int, timeout: float
    ) -> tuple[dict[int, Description], dict[int, tuple[Role, ...]]]:
        """It goes on once there are enough, and no node has come since it last looked."""
        nodes, asked, told = dict[int, Description](), set[int](), ""
        deadline = time.monotonic() + timeout
        while True:
            if arrivals := set(everyone.get_node_ids()) - asked:
                asked |= arrivals
                nodes |= _describe(grid, arrivals, timeout)
                continue
            seats = deal_seats(nodes, seed)
            held = Counter(role for own in seats.values() for role in own)
            for description in nodes.values():
                held.update(description.given)
            standing = f"Nodes: {len(nodes)}. Participants: {tally(held)}"
            # Owners who give roles themselves may do without an audit.
            needed = ROLES if any(seats.values()) or not nodes else ROLES[:2]
            if (
                len(nodes) >= self.min_available_nodes
                and min(map(held.__getitem__, needed)) >= MIN_PARTICIPANTS
            ):
                log(INFO, "%s.", standing)
                return nodes, seats
            shortage = (
                f"{standing}. Training needs {self.min_available_nodes} nodes (min_available_nodes), and "
                f"{MIN_PARTICIPANTS} participants in each role."
            )
            if (grid.faults and len(asked) >= self.min_available_nodes) or time.monotonic() > deadline:
                raise UserError(shortage)
            if shortage != told:
                log(INFO, "Waiting for nodes. %s", told := shortage)
            time.sleep(LOOK_EVERY)


def _describe(grid: MemberGrid, nodes: Iterable[int], timeout: float) -> dict[int, Description]:
    described = {}
    for reply in grid.send_and_receive(
        [Message(RecordDict(), node, DESCRIBE) for node in nodes], timeout=timeout
    ):
        try:
            if reply.has_content():
                sent = str(reply.content.config_records[RECORD][FIELD])
                described[reply.metadata.src_node_id] = Description.model_validate_json(sent)
        except (KeyError, ValidationError):
            grid.faults.append("something other than the description that `wearfair.client_app` gives")
    return {node: description for node, description in described.items() if description.participants}


def deal_seats(nodes: Mapping[int, Description], seed: int) -> dict[int, tuple[Role, ...]]:
    """Roles for each node's free participants. Each role is spread over the nodes as evenly as it can be."""
    taken = [role for each in nodes.values() for role in Counter(each.given).elements()]
    counts = Counter(deal(taken, sum(each.free for each in nodes.values())))
    spread = sorted(((seat + 0.5) / count, role) for role, count in counts.items() for seat in range(count))
    queue = sorted(nodes, key=lambda node: (nodes[node].partition, node))
    random.Random(seed).shuffle(queue)
    roles = (role for _, role in spread)
    return {node: tuple(next(roles) for _ in range(nodes[node].free)) for node in queue}


def _common_features(nodes: Mapping[int, Description]) -> tuple[str, ...]:
    first, *others = (nodes[node] for node in sorted(nodes, key=lambda node: (nodes[node].partition, node)))
    spelled = {name_key(name): name for each in (*others, first) for name in each.header}
    shared = set(spelled).intersection(*(map(name_key, each.header) for each in nodes.values()))
    if uneven := [name for key, name in spelled.items() if key not in shared]:
        raise UserError(
            f"Only some nodes have the columns {listed(uneven)}. Name those to train on, as in "
            'Flare(features=["steps", "sleep"]).'
        )
    if words := sorted({name for each in nodes.values() for name in each.words}):
        raise UserError(
            f"The columns {listed(words)} hold words, which nodes don't reveal. Name the features, with a "
            'level for each word that counts, as in Flare(features=["steps", "weekday=Sat", "weekday=Sun"]).'
        )
    if not first.header:
        raise UserError("The nodes' rows have no feature columns. Add at least one column of numbers.")
    return first.header


def find_classes(federation: Federation) -> tuple[str, ...]:
    """The labels that enough training participants have, sorted as a table's would be."""
    buckets = tuple(np.flatnonzero(federation.sum(LabelBuckets()).cells).tolist())
    if len(buckets) > MAX_CLASSES:
        raise UserError(f"There are over {MAX_CLASSES} different labels. Cut a score into classes first.")
    found = {}
    if buckets:
        total = federation.sum(LabelSpellings(buckets=buckets))
        for place, slot in np.argwhere(total.cells).tolist():
            weight, *letters = total.values[place, slot]
            spelled = np.rint(np.divide(letters, weight)).astype(np.uint8).tobytes()
            label = spelled.rstrip(b"\0").decode(errors="replace")
            if place_of(label) != (buckets[place], slot):
                raise UserError(
                    f"A label can't be read, perhaps for being over {LONGEST} bytes. {GIVE_CLASSES}"
                )
            found[value_key(label)] = label
    left_out = f"A label is found only if more than {MIN_PARTICIPANTS} or so training participants have it."
    if len(found) < 2:
        raise UserError(f"Training needs two classes, and {len(found)} was found. {left_out} {GIVE_CLASSES}")
    log(INFO, "%s Rows with any other label count as unlabelled.", left_out)
    return tuple(sorted(found.values(), key=lambda name: (name.casefold(), name)))


def _check_classes(job: Job) -> None:
    """Nodes say nothing of a label that is not a class, so a misspelt class shows only as an empty one."""
    classes, shares = job.manifest.classes, class_balance(job).shares
    if absent := [name for name, share in zip(classes, shares, strict=True) if share <= ABSENT]:
        problem = (
            f"No training row has the label {listed(absent)}, or hardly any. Is it spelt as on the nodes?"
        )
        if len(classes) - len(absent) < 2:
            raise UserError(problem)
        log(WARNING, "%s", problem)


def _log_event(event: Event) -> None:
    if isinstance(event, Round):
        log(INFO, "%s, %s: round %d of %d", event.strategy, event.stage, event.round, event.rounds)
    elif isinstance(event, Note):
        log(INFO, "%s", event.text)
