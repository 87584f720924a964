"""What a daemon and the server agree on.

A daemon holds one WebSocket among the fleet routes. The server sends a Flower message in one frame, and the
daemon answers in one. It proves its key as a stock SuperNode does, by signing the time.
"""

from enum import IntEnum, StrEnum, auto

VERSION = 3
"""Rises whenever a daemon and a server of the version before could no longer work together."""

FLEET = "/v1/fleet/"
STREAM = FLEET + "stream"
MAX_MESSAGE = 16 * 2**20
"""Bytes, in either direction."""
PING_SECONDS = 20
"""Each side pings this often, and hangs up when no answer comes within as long again."""

KEY_HEADER = "flwr-public-key"
TIME_HEADER = "flwr-timestamp"
SIGNATURE_HEADER = "flwr-signature"
SCHEMA_HEADER = "wearfair-schema"
"""The digest of the schema by which the daemon reads its rows."""
MODEL_HEADER = "wearfair-model"
"""The digest of the released model that the daemon holds."""
VERSION_HEADER = "wearfair-protocol"
"""The daemon's `VERSION`. The first sent none."""
DAEMON_HEADER = "wearfair-daemon"
"""A random name that lasts as long as the daemon's process."""
PROBLEMS_HEADER = "wearfair-problems"
"""The daemon's `Problem`s, with commas between them."""

RELEASE = "query.release"
"""The type of the message that carries a released model."""


class Problem(StrEnum):
    """All that the operator learns of what is wrong with a node. No text of the node's own goes with one."""

    DATA_UNREADABLE = auto()
    ROWS_SKIPPED = auto()
    ATTRIBUTES_UNREADABLE = auto()
    KIT_UNUSABLE = auto()
    MODEL_NOT_INSTALLED = auto()
    """The server finds this one and the rest for itself."""
    OTHER_VERSION = auto()
    KIT_COPIED = auto()
    GARBLED = auto()


class HangUp(IntEnum):
    """WebSocket close codes. The reason that goes with one is meant for the phone's owner."""

    FOR_GOOD = 4401
    FOR_NOW = 4409
