"""Serving the operator's page, the metrics and the health route. None of them can change anything."""

import ipaddress
import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from websockets.exceptions import InvalidHeader
from websockets.headers import build_www_authenticate_basic, parse_authorization_basic

from wearfair.errors import UserError
from wearfair.report.live import LivePage
from wearfair.server.metrics import Metrics
from wearfair.server.serving import bind, quiet_server
from wearfair.study.folder import Study
from wearfair.study.snapshot import Snapshot, of_study

log = logging.getLogger("wearfair")

SHORTEST_PASSWORD = 16
"""Guesses are not rationed, so it must be too long to guess."""
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
}


@contextmanager
def page(study: Study) -> Iterator[str]:
    """Serve a study's page as its `[page]` settings say, and give its address."""
    settings = study.settings.page
    password = _read_password(study.path / settings.password_file) if settings.password_file else None
    bound = (
        bind(settings.host, settings.port)
        if settings.port
        else bind_near(settings.host, study.settings.port + 1)
    )
    # A password must not cross a network in the clear.
    tls = (
        {}
        if settings.on_loopback
        else {"ssl_certfile": study.certificate, "ssl_keyfile": study.certificate_key}
    )
    with serve(page_app(lambda: of_study(study), password), bound, **tls) as url:
        log.info("The operator's page is at %s", url)
        yield url


def bind_near(host: str, port: int) -> socket.socket:
    """On `port` or, if that is taken, on any."""
    with suppress(UserError, OverflowError):
        return bind(host, port)
    return bind(host, 0)


@contextmanager
def serve(app: Starlette, bound: socket.socket, **tls: Any) -> Iterator[str]:
    server = quiet_server(app, http="h11", ws="none", lifespan="off", limit_concurrency=100, **tls)
    thread = threading.Thread(target=server.run, args=[[bound]], daemon=True)
    host, port, *_ = bound.getsockname()
    with bound:
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
        finally:
            server.should_exit = True
            thread.join(5)


def page_app(look: Callable[[], Snapshot], password: bytes | None = None) -> Starlette:
    """Without a password it answers only to loopback names."""
    live, script = LivePage(), (files("wearfair.report") / "templates" / "live.js").read_text()

    def report(request: Request) -> Response:
        folder = look().report
        return (
            FileResponse(folder / "report.html")
            if folder
            else PlainTextResponse("There is no report yet.", 404)
        )

    def health(request: Request) -> Response:
        now = look()
        return JSONResponse({"healthy": now.healthy, "state": now.state}, 200 if now.healthy else 503)

    async def guard(request: Request, answer: RequestResponseEndpoint) -> Response:
        response = _refusal(request, password) or await answer(request)
        response.headers.update(HEADERS)
        return response

    def unreadable(request: Request, error: Exception) -> Response:
        return PlainTextResponse(
            "A file is unreadable." if request.scope["path"] == "/health" else str(error), 503
        )

    return Starlette(
        routes=[
            Route("/", lambda _: HTMLResponse(live.render(look(), "live.html"))),
            Route("/sections", lambda _: HTMLResponse(live.render(look(), "live_sections.html"))),
            Route("/live.js", lambda _: Response(script, media_type="text/javascript")),
            Route("/report.html", report),
            Route(
                "/metrics",
                lambda _: Response(generate_latest(Metrics(look())), media_type=CONTENT_TYPE_LATEST),
            ),
            Route("/health", health),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={UserError: unreadable, OSError: unreadable},
    )


def _refusal(request: Request, password: bytes | None) -> Response | None:
    if password is None:
        # Any website can point its own name at loopback, and then read from it in the operator's browser.
        with suppress(ValueError):
            host = request.url.hostname or ""
            if host == "localhost" or ipaddress.ip_address(host).is_loopback:
                return None
        return PlainTextResponse("Open this page as localhost, or give it a password.", 403)
    if request.scope["path"] == "/health" or secrets.compare_digest(_given_password(request), password):
        return None
    return PlainTextResponse(
        "This page needs its password.", 401, {"WWW-Authenticate": build_www_authenticate_basic("wearfair")}
    )


def _given_password(request: Request) -> bytes:
    with suppress(InvalidHeader, UnicodeError):
        return parse_authorization_basic(request.headers.get("Authorization", ""))[1].encode()
    return b""


def _read_password(file: Path) -> bytes:
    password = file.read_bytes().strip()
    if len(password) < SHORTEST_PASSWORD:
        raise UserError(
            f"The password in {file} needs {SHORTEST_PASSWORD} characters or more. "
            "`openssl rand -hex 16` makes one."
        )
    return password
