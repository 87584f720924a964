"""The public port: the fleet routes and nothing else, for enrolled keys, within limits of size and rate."""

from base64 import b64decode
from datetime import UTC, datetime
from http import HTTPStatus
from typing import cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from limits import RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from wearfair.files import stamp
from wearfair.server.copied_kits import CopiedKits
from wearfair.server.fleet import DaemonConnection, Fleet
from wearfair.server.problem_log import ProblemLog
from wearfair.server.superlink import ROUTES, RequestRefused
from wearfair.study import protocol
from wearfair.study.folder import EnrolledNode, Study
from wearfair.study.protocol import MAX_MESSAGE, HangUp, Problem

CLOCK_TOLERANCE = 300
"""Seconds by which a node's clock may be ahead or behind."""
REQUESTS = RateLimitItemPerSecond(200, 4, "requests")
FAILURES = RateLimitItemPerSecond(20, 20, "failures")
RECORDED_REFUSALS = RateLimitItemPerSecond(50, 500, "refusals")


class PublicPort:
    def __init__(self, study: Study, fleet: Fleet) -> None:
        self._study, self._fleet = study, fleet
        self._register_stamp: object = None
        self._members: dict[str, EnrolledNode] = {}
        self._rates = FixedWindowRateLimiter(MemoryStorage())
        self._copies = CopiedKits()
        self.problems = ProblemLog(study)
        self.models: dict[int, str] = {}
        """The digest of the released model that each node is known to hold."""
        self.app = Starlette(
            routes=[
                WebSocketRoute(protocol.STREAM, self._stream),
                *(
                    Route(protocol.FLEET + route, self._request, methods=["POST"], name=route)
                    for route in ROUTES
                ),
            ],
            exception_handlers=dict.fromkeys(
                [404, 405], lambda *_: _refuse(404, "Only the fleet is served here.")
            ),
        )
        self.app.router.redirect_slashes = False

    async def follow_register(self) -> None:
        """Admit whoever has been enrolled, and cut off whoever has been revoked."""
        if (current := stamp(self._study.register_file)) == self._register_stamp:
            return
        self._register_stamp = current
        self._members = {member.key: member for member in self._study.members()}
        active = {key: member.node for key, member in self._members.items() if not member.revoked}
        self._fleet.link.admit(active)
        for node in self._fleet.connections.keys() - active.values():
            await self._fleet.connections.pop(node).hang_up(HangUp.FOR_GOOD, "This kit has been revoked.")

    async def _stream(self, socket: WebSocket) -> None:
        await socket.accept()  # a refusal is a close frame, whose reason reaches the phone's owner
        try:
            member = await self._identify(socket)
            await self._vet_daemon(member.node, socket.headers)
        except RequestRefused as refusal:
            self._record(socket, str(refusal))
            for_good = refusal.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.UPGRADE_REQUIRED)
            await socket.close(HangUp.FOR_GOOD if for_good else HangUp.FOR_NOW, str(refusal))
            return

        connections, node, connection = self._fleet.connections, member.node, DaemonConnection(socket)
        earlier, connections[node] = connections.get(node), connection
        self.models[node] = socket.headers.get(protocol.MODEL_HEADER, "")
        self._fleet.link.drop(node)
        self._fleet.link.hold_online(node)
        try:
            if earlier:
                await earlier.hang_up(HangUp.FOR_NOW, "Another process has connected with this kit.")
            if fault := await connection.serve():
                self._record(socket, f"{member.name} sent {fault}.")
        finally:
            if connections.get(node) is connection:
                del connections[node]
                self._fleet.link.drop(node)

    async def _vet_daemon(self, node: int, headers: Headers) -> None:
        """Take note of its problems, and refuse it if it cannot take part."""
        version = headers.get(protocol.VERSION_HEADER, "")
        if version != str(protocol.VERSION):
            self.problems.set(node, [Problem.OTHER_VERSION])
            if version.isdecimal() and int(version[:9]) > protocol.VERSION:
                raise RequestRefused(409, "The server runs an older wearfair. Its operator must upgrade it.")
            raise RequestRefused(
                426, "Upgrade wearfair on this device, then start it again with the same kit."
            )
        if headers.get(protocol.SCHEMA_HEADER) != self._study.schema.digest():
            raise RequestRefused(409, "The study's schema differs from this kit's. Ask for a new kit.")
        if self._copies.is_copied(node, headers.get(protocol.DAEMON_HEADER, "")[:32]):
            self.problems.set(node, [Problem.KIT_COPIED])
            reason = "This kit runs on two devices. Stop one, and the other is let in after five minutes."
            if other := self._fleet.connections.get(node):
                await other.hang_up(HangUp.FOR_NOW, reason)
            raise RequestRefused(409, reason)
        told = headers.get(protocol.PROBLEMS_HEADER, "").split(",")
        self.problems.set(node, (problem for problem in Problem if problem in told))

    async def _request(self, request: Request) -> Response:
        try:
            member = await self._identify(request)
            route = request.url.path.removeprefix(protocol.FLEET)
            if route == "activate-node":
                self.models.pop(member.node, None)
                self.problems.set(member.node, ())
            answer = self._fleet.link.call(route, member.node, await _body(request))
        except RequestRefused as refusal:
            self._record(request, str(refusal))
            return _refuse(refusal.status, str(refusal))
        except ClientDisconnect:
            return Response(status_code=400)
        return Response(answer, media_type="application/protobuf")

    async def _identify(self, connection: HTTPConnection) -> EnrolledNode:
        """Reads headers only, so a stranger's body is never taken in."""
        await self.follow_register()
        try:
            member = self._members[b64decode(connection.headers[protocol.KEY_HEADER]).decode()]
        except (KeyError, ValueError):
            raise RequestRefused(401, "This key is not enrolled in the study.") from None
        if member.revoked:
            raise RequestRefused(401, "This kit has been revoked.")

        # Failures count against the address as well, so that knowing a public key cannot lock its owner out.
        caller = str(member.node), _address(connection)
        if not self._rates.test(FAILURES, *caller):
            raise RequestRefused(429, "Too many failed attempts.")
        try:
            signed = connection.headers[protocol.TIME_HEADER]
            key = cast(ec.EllipticCurvePublicKey, load_pem_public_key(member.key.encode()))
            key.verify(
                b64decode(connection.headers[protocol.SIGNATURE_HEADER]), signed.encode(), ec.ECDSA(SHA256())
            )
            skew = (datetime.fromisoformat(signed) - datetime.now(UTC)).total_seconds()
        except (KeyError, ValueError, TypeError, InvalidSignature):
            self._rates.hit(FAILURES, *caller)
            raise RequestRefused(401, "The signature is not this key's.") from None
        if not self._rates.hit(REQUESTS, str(member.node)):
            raise RequestRefused(429, "Too many requests.")
        if abs(skew) > CLOCK_TOLERANCE:
            raise RequestRefused(400, f"This device's clock is {skew:+.0f} s off the server's. Set it.")
        return member

    def _record(self, connection: HTTPConnection, reason: str) -> None:
        if self._rates.hit(RECORDED_REFUSALS):  # a flood must not fill the disk
            self._study.record("refuse", address=_address(connection), reason=reason)


def _refuse(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status, {"connection": "close"})


async def _body(request: Request) -> bytes:
    too_large = RequestRefused(413, f"A message may have {MAX_MESSAGE} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_MESSAGE:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_MESSAGE:
            raise too_large
    return bytes(body)


def _address(connection: HTTPConnection) -> str:
    return connection.client.host if connection.client else ""
