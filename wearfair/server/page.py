"""Serving the operator's page, the metrics and the health route. None of them can change anything."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from wearfair.errors import UserError
from wearfair.report.links import as_served, pages_of
from wearfair.report.live import LivePage
from wearfair.server.metrics import Metrics
from wearfair.server.page_access import OPEN_ROUTES, Access, study_access
from wearfair.server.serving import bind, quiet_server
from wearfair.study.folder import Study
from wearfair.study.snapshot import Snapshot, of_study

log = logging.getLogger("wearfair")

SCRIPTS = ("live_vendor/idiomorph-0.8.0.min.js", "live.js")
HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
}


@contextmanager
def page(study: Study) -> Iterator[str]:
    """Serve a study's page as its `[page]` settings say, and give its address."""
    settings, access = study.settings.page, study_access(study)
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
    with serve(page_app(lambda: of_study(study), access), bound, **tls) as root:
        if not settings.on_loopback:  # its certificate is for the study's own name
            root = f"https://{study.settings.address.rpartition(':')[0]}:{bound.getsockname()[1]}/"
        log.info("The operator's page is at %s", url := root + access.query)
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


def page_app(look: Callable[[], Snapshot], access: Access) -> Starlette:
    live, templates = LivePage(access.query), files("wearfair.report") / "templates"
    script = ";\n".join((templates / name).read_text(encoding="utf-8") for name in SCRIPTS)

    def page_of_a_run(request: Request) -> Response:
        reports = look().reports
        report = reports.get(request.path_params.get("run", max(reports, default=0)))
        if report and (file := pages_of(report).get(f"{request.path_params['name']}.html")):
            return HTMLResponse(as_served(file, access.query))
        return PlainTextResponse("That page has not been written, or has been moved.", 404)

    def health(request: Request) -> Response:
        now = look()
        return JSONResponse({"healthy": now.healthy, "state": now.state}, 200 if now.healthy else 503)

    async def guard(request: Request, answer: RequestResponseEndpoint) -> Response:
        response = access.refusal(request) or await answer(request)
        response.headers.update(HEADERS)
        return response

    def unreadable(request: Request, error: Exception) -> Response:
        return PlainTextResponse(
            "A file is unreadable." if request.scope["path"] in OPEN_ROUTES else str(error), 503
        )

    return Starlette(
        routes=[
            Route("/", lambda _: HTMLResponse(live.render(look(), "live.html"))),
            Route("/sections", lambda _: HTMLResponse(live.render(look(), "live_sections.html"))),
            Route("/live.js", lambda _: Response(script, media_type="text/javascript")),
            Route("/{name}.html", page_of_a_run),
            Route("/runs/{run:int}/{name}.html", page_of_a_run),
            Route(
                "/metrics",
                lambda _: Response(generate_latest(Metrics(look())), media_type=CONTENT_TYPE_LATEST),
            ),
            Route("/health", health),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={UserError: unreadable, OSError: unreadable},
    )
