"""The ClientApp of a user's own Flower app, whose rows come from the user's own function."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace

import polars as pl
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod

from wearfair.client import app as answering
from wearfair.client.node import Node
from wearfair.client.secure import keep_faults_private, secure_mod
from wearfair.data.attributes import attribute_columns, read_attributes
from wearfair.data.delay import due_rows
from wearfair.data.ids import SYNTHETIC_PREFIX, match_ids
from wearfair.data.samples import Columns, Samples, read_samples
from wearfair.data.tables import Source, read_table
from wearfair.data.values import NumberReader, is_missing, listed, name_key, value_key
from wearfair.errors import UserError
from wearfair.model.randomness import keys_of, uniform
from wearfair.model.threads import one_thread
from wearfair.roles import MIN_PARTICIPANTS, ROLES, Role
from wearfair.study.app_protocol import DESCRIBE, FIELD, RECORD, Description, Terms
from wearfair.sums.masks import Holder, Refusal

log = logging.getLogger("wearfair")

TERMS, KEYS, ROWS = "wearfair.terms", "wearfair.keys", "wearfair.rows"
"""Records in `context.state`, which is all that Flower keeps for a node from one message to the next."""


def client_app(
    load_rows: Callable[[Context], Source],
    *,
    attributes: Callable[[Context], Source | None] | None = None,
    roles: Callable[[Context], Role | Mapping[str, Role] | None] | None = None,
    columns: Columns | None = None,
    mods: Sequence[Mod] = (),
) -> ClientApp:
    """A ClientApp for a ServerApp that starts `Flare` or another of our strategies. Its answers are masked.

    Args:
        load_rows: Gives the node's samples, as a path or a polars or pandas frame. They hold for a whole run.
        attributes: Gives its participants' attributes in the same way. Only the audit reads them.
        roles: Gives one role for all its participants, or one for each. The server deals any that are left.
        columns: The names of the participant, label and time columns.
        mods: Flower mods, which see replies once they are masked.
    """
    for name, given in [("load_rows", load_rows), ("attributes", attributes), ("roles", roles)]:
        if not callable(given) and (given is not None or name == "load_rows"):
            raise UserError(
                f"{name} must be a function of a node's Context, and not a {type(given).__name__}."
            )
    own = OwnRows(load_rows, attributes, roles, columns or Columns())
    app = answering.client_app(own.node, [*mods, keep_faults_private, _under_terms])

    @app.query("describe")
    def describe(message: Message, context: Context) -> Message:
        record = ConfigRecord({FIELD: own.description(context).model_dump_json()})
        return Message(RecordDict({RECORD: record}), reply_to=message)

    return app


def _under_terms(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    if message.metadata.message_type == DESCRIBE:
        return call_next(message, context)
    if RECORD not in message.content.config_records:
        raise Refusal("this node answers only a wearfair strategy, such as Flare")
    context.state[TERMS] = message.content.config_records[RECORD]
    with one_thread():
        return secure_mod(StateHolder)(message, context, call_next)


class StateHolder(Holder):
    """It keeps its keys in the node's context."""

    def __init__(self, context: Context) -> None:
        super().__init__(None, MIN_PARTICIPANTS)
        self._state = context.state
        if KEYS in self._state:
            self._keys = self._keys.model_validate_json(str(self._state.config_records[KEYS][FIELD]))

    def _save(self) -> None:
        self._state[KEYS] = ConfigRecord({FIELD: self._keys.model_dump_json()})


@dataclass
class OwnRows:
    load_rows: Callable[[Context], Source]
    load_attributes: Callable[[Context], Source | None] | None
    load_roles: Callable[[Context], Role | Mapping[str, Role] | None] | None
    columns: Columns
    _nodes: dict[tuple[int, int], tuple[Terms, Node]] = field(default_factory=dict)
    """By run and node, since one process of Flower's simulation serves many."""

    def description(self, context: Context) -> Description:
        who, label, time = astuple(self.columns)
        with _telling_only("its rows could not be loaded, or lack the participant or the label column"):
            table = read_table(
                self.load_rows(context), required=[who, label], optional=[time], file_column=who
            )
            table.filled(who)
            frame = table.unified(who, ids=True).frame
        _, never = self._attributes(context)
        others = [
            column
            for column in frame.drop(who, label, time, strict=False)
            if name_key(column.name) not in never
        ]
        given = self._given_roles(context, participants := frame[who].unique().to_list())
        partition = context.node_config.get("partition-id")
        return Description(
            columns=self.columns,
            header=tuple(column.name for column in others),
            words=tuple(column.name for column in others if _holds_words(column)),
            given=Counter(given.values()),
            free=len(participants) - len(given),
            synthetic=any(name.startswith(SYNTHETIC_PREFIX) for name in participants),
            partition=partition if isinstance(partition, int) else 0,
        )

    def node(self, context: Context) -> Node:
        terms = Terms.model_validate_json(str(context.state.config_records[TERMS][FIELD]))
        key = context.run_id, context.node_id
        if key not in self._nodes or self._nodes[key][0] != terms:
            self._nodes[key] = terms, self._read(context, terms)
        return self._nodes[key][1]

    def _read(self, context: Context, terms: Terms) -> Node:
        source, never = self._attributes(context)
        barred = never | set(map(name_key, astuple(self.columns)))
        if both := [
            name for name in terms.features if {name_key(name), name_key(name.partition("=")[0])} & barred
        ]:
            raise Refusal(
                f"{listed(both)} can't be a feature: it is an attribute, the id, the label or the time"
            )
        with _telling_only("its rows could not be read, or lack one of the features"):
            samples = read_samples(self.load_rows(context), columns=self.columns, features=terms.features)
        _check_unchanged(context, samples)
        samples = samples if terms.classes is None else _labelled(samples, terms.classes)
        with _telling_only("its times are missing, or don't suit the label delay"):
            due_rows(samples, terms.label_delay)
        with _telling_only("its attributes could not be read"):
            known = (
                None
                if source is None
                else read_attributes(
                    source, participants=samples.participants, participant_column=self.columns.participant
                )
            )
        given = self._given_roles(context, samples.participants)
        free = [name for name in samples.participants if name not in given]
        queue = [free[place] for place in uniform(keys_of(free), terms.seed, 1)[:, 0].argsort()]
        return Node(samples, given | dict(zip(queue, terms.seats, strict=False)), known)

    def _attributes(self, context: Context) -> tuple[Source | None, set[str]]:
        """And the keys of their names."""
        with _telling_only("its attributes could not be read"):
            source = self.load_attributes(context) if self.load_attributes else None
            names = [] if source is None else attribute_columns(source, self.columns.participant)
        return source, set(map(name_key, names))

    def _given_roles(self, context: Context, participants: Sequence[str]) -> dict[str, Role]:
        with _telling_only(f"its roles could not be read, or are not among {listed(ROLES)}"):
            given = (self.load_roles(context) if self.load_roles else None) or {}
            if isinstance(given, str):
                given = dict.fromkeys(participants, given)
            if strange := set(given.values()) - set(ROLES):
                raise UserError(f"There is no role {listed(strange)}.")
            named = {str(name): role for name, role in given.items()}
            spelled, here = match_ids(list(named), participants), set(participants)
            return {own: role for name, role in named.items() if (own := spelled.get(name, name)) in here}


@contextmanager
def _telling_only(reason: str) -> Iterator[None]:
    """The server hears `reason`. The error itself may quote a row, so it stays in the node's log."""
    try:
        yield
    except Exception as error:
        log.error("%s: %s", reason.capitalize(), error, exc_info=not isinstance(error, UserError))
        raise Refusal(f"{reason}; its own log says why") from None


def _holds_words(column: pl.Series) -> bool:
    cells = column.drop_nulls()
    cells = cells.filter(~is_missing(cells))
    return len(cells) > 0 and not NumberReader().read([cells], strict=False)[0].count()


def _labelled(samples: Samples, classes: Sequence[str]) -> Samples:
    """Any other label counts as none. To refuse would tell the server that someone here has it."""
    assert samples.label is not None
    index = {value_key(name): place for place, name in enumerate(classes)}
    codes = {label: index.get(value_key(label), -1) for label in samples.label.drop_nulls().unique()}
    if others := [label for label, code in codes.items() if code < 0]:
        log.warning(
            "%s is not among the classes %s, and counts as no label.", listed(others), listed(classes)
        )
    y = (
        samples.label.replace_strict(codes, default=-1, return_dtype=pl.Int64).to_numpy(writable=True)
        if codes
        else samples.y
    )
    return replace(samples, classes=tuple(classes), y=y)


def _check_unchanged(context: Context, samples: Samples) -> None:
    """Two sums that differed by a node's new rows alone would show those rows."""
    labels = [] if samples.label is None else samples.label.gather(samples.order).to_list()
    parts = repr((samples.participants, labels)).encode(), samples.x[samples.order].tobytes()
    features, rows = (
        hashlib.sha256(part).hexdigest() for part in (repr(samples.features).encode(), b"".join(parts))
    )
    if ROWS not in context.state:
        context.state[ROWS] = ConfigRecord()
    if context.state.config_records[ROWS].setdefault(features, rows) != rows:
        raise Refusal("its rows have changed since the run began")
