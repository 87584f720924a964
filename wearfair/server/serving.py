"""Everything that `wearfair server` runs besides the study itself, on one event loop in one thread."""

import asyncio
import ipaddress
import logging
import os
import resource
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from wearfair.errors import UserError
from wearfair.files import locked
from wearfair.server.chore import Chore
from wearfair.server.delivery import ModelDelivery
from wearfair.server.fleet import Fleet
from wearfair.server.public_port import PublicPort
from wearfair.server.sighting_log import SightingLog
from wearfair.server.superlink import SuperLink
from wearfair.study.folder import Study
from wearfair.study.protocol import MAX_MESSAGE, PING_SECONDS

MOST_CONNECTIONS = 10_000
FIRST_REQUEST = 10.0
"""Seconds that a new connection has to send its request's headers."""
TICK = 0.1
"""Seconds between looks at the register and the released model."""


class _BoundedHeaders(H11Protocol):
    """Bounds the size of headers, as uvicorn's default parser does not, and the time that they take."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(FIRST_REQUEST, self._dismiss_if_silent)

    def _dismiss_if_silent(self) -> None:
        if self.cycle is None and self in self.connections:  # a WebSocket has left that set
            self.transport.abort()


@contextmanager
def serving(study: Study, *, listen: str | None = None, control_port: int | None = None) -> Iterator[Fleet]:
    """Serve the fleet on the public port, and Flower's control API on loopback if it is given a port."""
    logging.getLogger("flwr").setLevel(logging.WARNING)
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < MOST_CONNECTIONS:  # the usual 1,024 open files would cap the nodes
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(MOST_CONNECTIONS + 240, ceiling % 2**64), ceiling))
    with ExitStack() as stack:
        stack.enter_context(
            locked(study.path / ".server.lock", busy=f"A server is already running {study.path}.")
        )
        fleet = Fleet(SuperLink(study.flower_app, study.authority.resolve(), control_port or 0))
        port = PublicPort(study, fleet)
        public = stack.enter_context(bind(*_where(study, listen)))
        servers = {public: _server(study, port.app, lifespan="off")}
        if control_port:
            # Flower starts its helper programs by name.
            os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
            servers[stack.enter_context(bind("127.0.0.1", control_port))] = _server(study, fleet.link.control)
        up = Future[None]()
        thread = threading.Thread(
            target=lambda: asyncio.run(_run(study, fleet, port, servers, up)), daemon=True
        )
        thread.start()
        try:
            up.result()
            yield fleet
        finally:
            for server in servers.values():
                server.should_exit = True
            thread.join(5)


async def _run(
    study: Study,
    fleet: Fleet,
    port: PublicPort,
    servers: dict[socket.socket, uvicorn.Server],
    up: Future[None],
) -> None:
    tasks = [asyncio.create_task(server.serve([bound])) for bound, server in servers.items()]
    delivery = ModelDelivery(study, fleet, port.models, port.problems)
    relaying, admitting = Chore("relay messages"), Chore("follow the register")
    delivering, reporting = Chore("deliver the model"), Chore("save nodes' problems")
    sightings, sighting = SightingLog(study), Chore("save who is online")
    while not any(task.done() for task in tasks):
        if not up.done() and all(server.started for server in servers.values()):
            up.set_result(None)
        with relaying:
            fleet.link.relay(fleet.connections, fleet.ask)
            fleet.link.settle()
        with admitting:
            await port.follow_register()
        with delivering:
            delivery.deliver()
        with reporting:
            port.problems.save()
        with sighting:
            sightings.note(fleet.link.online(), port.models)
        await asyncio.sleep(TICK)
    if up.done():
        await asyncio.gather(*tasks, return_exceptions=True)
    else:
        fault = next(task.exception() for task in tasks if task.done())
        up.set_exception(
            UserError(f"Cannot serve with the certificates in {study.certificate.parent}: {fault}")
        )


def _where(study: Study, listen: str | None) -> tuple[str, int]:
    if listen:
        host, _, port = listen.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise UserError(f"--listen takes ADDRESS:PORT, such as 127.0.0.1:9443, not {listen!r}.")
        return host.strip("[]"), int(port)
    host = "127.0.0.1" if study.settings.host == "localhost" else study.settings.host
    try:
        private = ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = False
    return host if private else "::" if ":" in host else "0.0.0.0", study.settings.port


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return bound


def quiet_server(app: ASGIApp, **options: Any) -> uvicorn.Server:
    """One that names no software, logs only errors and is quick to stop."""
    config = uvicorn.Config(
        app, timeout_graceful_shutdown=1, server_header=False, log_config=None, log_level="error", **options
    )
    return uvicorn.Server(config)


def _server(study: Study, app: ASGIApp, **options: Any) -> uvicorn.Server:
    return quiet_server(
        app,
        ssl_certfile=study.certificate,
        ssl_keyfile=study.certificate_key,
        http=_BoundedHeaders,
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE,
        ws_per_message_deflate=False,
        ws_ping_interval=PING_SECONDS,
        ws_ping_timeout=PING_SECONDS,
        limit_concurrency=MOST_CONNECTIONS,
        **options,
    )
