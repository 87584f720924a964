"""A Flower grid over the nodes that are connected now. A reply wakes whoever waits for it at once."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from uuid import uuid4

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from starlette.websockets import WebSocket, WebSocketDisconnect

from wearfair.server.superlink import Run, SuperLink, decode_reply, encode, failure, resolve, set_id
from wearfair.study.protocol import HangUp


class DaemonConnection:
    """One daemon's connection. It carries one message at a time, so a slow phone builds up no backlog."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._queue: list[tuple[Message, Future[Message]]] = []
        self._in_flight: tuple[Message, Future[Message]] | None = None
        self._free = asyncio.Event()
        self._open = True

    @property
    def overdue(self) -> bool:
        """Whether the daemon still owes a reply whose deadline has passed."""
        in_flight = self._in_flight
        return in_flight is not None and in_flight[1].cancelled()

    def ask(self, message: Message) -> Future[Message]:
        """Safe to call from any thread."""
        reply = Future[Message]()
        self._loop.call_soon_threadsafe(self._enqueue, message, reply)
        return reply

    async def serve(self) -> str | None:
        """Carry messages until the connection ends. Returns the fault, if the daemon's ended it."""
        sender = asyncio.create_task(self._send())
        try:
            while (event := await self._socket.receive())["type"] == "websocket.receive":
                if self._in_flight is None:
                    await self.hang_up(HangUp.FOR_NOW, "Nothing was asked.")
                    return "a message that nobody asked for"
                (message, reply), self._in_flight = self._in_flight, None
                resolve(reply, decode_reply(event.get("bytes") or b"", message))
                self._free.set()
            return "an oversized message" if event.get("code") == 1009 else None
        finally:
            sender.cancel()
            self._abandon()

    async def hang_up(self, code: HangUp, reason: str) -> None:
        if self._open:
            self._abandon()
            with suppress(WebSocketDisconnect, RuntimeError):  # the daemon has hung up first
                await self._socket.close(code, reason)

    def _enqueue(self, message: Message, reply: Future[Message]) -> None:
        self._queue = [*(waiting for waiting in self._queue if not waiting[1].done()), (message, reply)]
        self._free.set()
        if not self._open:
            self._abandon()

    async def _send(self) -> None:
        while await self._free.wait():
            self._free.clear()
            while self._queue and self._in_flight is None:
                if not (next_up := self._queue.pop(0))[1].done():
                    self._in_flight = next_up
                    try:
                        await self._socket.send_bytes(encode(next_up[0]))
                    except (WebSocketDisconnect, RuntimeError):
                        return  # `serve` learns of it too

    def _abandon(self) -> None:
        owed = [*self._queue, *filter(None, [self._in_flight])]
        self._open, self._queue, self._in_flight = False, [], None
        for message, reply in owed:
            resolve(reply, failure(message, "the node went offline"))


class Fleet(Grid):
    """Daemons on their connections and stock SuperNodes on the SuperLink, as one grid."""

    def __init__(self, link: SuperLink) -> None:
        self.link = link
        self.connections: dict[int, DaemonConnection] = {}
        self._pushed: dict[str, Future[Message]] = {}

    def ask(self, message: Message) -> Future[Message]:
        connection = self.connections.get(message.metadata.dst_node_id)
        if connection is None:
            return self.link.ask(message)
        set_id(message, message.metadata.message_id or uuid4().hex)
        return connection.ask(message)

    def get_node_ids(self) -> list[int]:
        overdue = {node for node, connection in self.connections.copy().items() if connection.overdue}
        return sorted(self.link.online() - overdue)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        replies = [self.ask(message) for message in messages]
        self.link.settle()
        wait(replies, timeout)
        return [reply.result() for reply in replies if not reply.cancel()]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        asked = [(self.ask(message), message) for message in messages]
        self._pushed |= {message.metadata.message_id: reply for reply, message in asked}
        return [message.metadata.message_id for _, message in asked]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        arrived = [asked for asked in message_ids if asked in self._pushed and self._pushed[asked].done()]
        return [self._pushed.pop(asked).result() for asked in arrived]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    @property
    def run(self) -> Run:
        return self.link.run

    def set_run(self, run: Run) -> None:
        self.link.run = run
