"""A daemon's connection to the server. No other module of the client uses Flower's private API."""

import asyncio
import logging
import random
import secrets
import ssl
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as Frame
from websockets.asyncio.client import ClientConnection, connect
from websockets.client import backoff
from websockets.exceptions import ConnectionClosed, WebSocketException

from wearfair.errors import UserError
from wearfair.study import protocol
from wearfair.study.certificates import public_pem
from wearfair.study.kit import Kit

log = logging.getLogger("wearfair")

Answer = Callable[[Message], Awaitable[Message]]

FIRST_WAIT, LONGEST_WAIT = 0.25, 60.0
"""Seconds between attempts to connect. The wait grows from one to the other."""
STEADY = 2.0
"""A connection that lasts this many seconds starts the waits afresh."""


async def stay_connected(kit: Kit, answer: Answer, problems: Collection[protocol.Problem] = ()) -> None:
    """Answer the server's messages until cancelled, or until the server refuses the kit for good."""
    waits = _waits()
    while True:
        opened = float("inf")
        try:
            async with dial(kit, problems) as socket:
                opened = time.monotonic()
                log.info("Connected to %s.", kit.address)
                await _converse(socket, answer)
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == protocol.HangUp.FOR_GOOD:
                raise UserError(f"The server refused {kit.path}. {closed.rcvd.reason}") from None
            reason = (closed.rcvd and closed.rcvd.reason) or "The connection was lost."
        except (OSError, WebSocketException) as error:
            reason = f"Cannot reach {kit.address}: {str(error) or 'no answer'}."
        if time.monotonic() - opened > STEADY:
            waits = _waits()
        pause = next(waits)
        log.warning("%s Trying again in %.1f s.", reason, pause)
        await asyncio.sleep(pause)


def _waits() -> Iterator[float]:
    """They are random, so that a restarted server is not met by every phone at once."""
    return (random.uniform(wait / 2, wait) for wait in backoff(FIRST_WAIT, FIRST_WAIT, LONGEST_WAIT, 2))


def dial(kit: Kit, problems: Collection[protocol.Problem] = ()) -> connect:
    return connect(
        f"wss://{kit.address}{protocol.STREAM}",
        ssl=ssl.create_default_context(cafile=kit.authority),  # trusts this study's server and no other
        additional_headers=credentials(kit) | {protocol.PROBLEMS_HEADER: ",".join(sorted(problems))},
        proxy=None,
        compression=None,  # masked numbers don't compress
        max_size=protocol.MAX_MESSAGE,
        ping_interval=protocol.PING_SECONDS,
        ping_timeout=protocol.PING_SECONDS,
        close_timeout=1,
    )


def credentials(kit: Kit) -> dict[str, str]:
    key, now = kit.key(), datetime.now(UTC).isoformat()
    return {
        protocol.KEY_HEADER: b64encode(public_pem(key).encode()).decode(),
        protocol.TIME_HEADER: now,
        protocol.SIGNATURE_HEADER: b64encode(key.sign(now.encode(), ec.ECDSA(SHA256()))).decode(),
        protocol.SCHEMA_HEADER: kit.schema.digest(),
        protocol.MODEL_HEADER: kit.model_digest(),
        protocol.VERSION_HEADER: str(protocol.VERSION),
        protocol.DAEMON_HEADER: _daemon_name(kit.path),
    }


@cache
def _daemon_name(kit: Path) -> str:
    """It is never written down, so a copy of the kit cannot have the same."""
    return secrets.token_hex(8)


async def _converse(socket: ClientConnection, answer: Answer) -> None:
    while True:
        message = message_from_proto(Frame.FromString(await socket.recv(decode=False)))
        await socket.send(message_to_proto(await answer(message)).SerializeToString())
