"""Who may read the operator's page: whoever has its password or, where it has none, its token."""

import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from websockets.exceptions import InvalidHeader
from websockets.headers import build_www_authenticate_basic, parse_authorization_basic

from wearfair.errors import UserError
from wearfair.files import write_atomically
from wearfair.study.folder import Study

SHORTEST_SECRET = 16
"""Guesses are not rationed, so it must be too long to guess."""


@dataclass(frozen=True)
class Password:
    secret: bytes = field(repr=False)
    query = ""

    def refusal(self, request: Request) -> Response | None:
        given = b""
        with suppress(InvalidHeader, UnicodeError):
            given = parse_authorization_basic(request.headers.get("Authorization", ""))[1].encode()
        if request.scope["path"] == "/health" or secrets.compare_digest(given, self.secret):
            return None
        challenge = {"WWW-Authenticate": build_www_authenticate_basic("wearfair")}
        return PlainTextResponse("This page needs its password.", 401, challenge)


@dataclass(frozen=True)
class Token:
    """It stays in the address. A cookie would also go to whatever other accounts serve on other ports."""

    secret: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    @property
    def query(self) -> str:
        return f"?token={self.secret}"

    def refusal(self, request: Request) -> Response | None:
        # Any website can point its own name at loopback, and then read from it in the operator's browser.
        if not _names_loopback(request):
            return PlainTextResponse("Open this page as localhost, or give it a password.", 403)
        given = request.query_params.get("token", "").encode()
        if request.scope["path"] in OPEN_ROUTES or secrets.compare_digest(given, self.secret.encode()):
            return None
        return PlainTextResponse(
            "This page needs its token. Open the whole address that `wearfair server` or `wearfair monitor` "
            "printed when it started.",
            403,
        )


Access = Password | Token
OPEN_ROUTES = ("/health", "/metrics")
"""They need no token, so they name no one."""


def study_access(study: Study) -> Access:
    """Its token is kept, so that an open page outlasts a restart of the server."""
    if password_file := study.settings.page.password_file:
        return Password(_read_password(study.path / password_file))
    file = study.path / "page.token"
    with suppress(OSError, ValueError):
        if len(kept := bytes.fromhex(file.read_text())) >= SHORTEST_SECRET:
            return Token(kept.hex())
    token = Token()
    with suppress(OSError):  # a full disk is when the page is most wanted
        write_atomically(file, f"{token.secret}\n", private=True)
    return token


def _names_loopback(request: Request) -> bool:
    with suppress(ValueError):
        host = request.url.hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def _read_password(file: Path) -> bytes:
    password = file.read_bytes().strip()
    if len(password) < SHORTEST_SECRET:
        raise UserError(
            f"The password in {file} needs {SHORTEST_SECRET} characters or more. "
            "`openssl rand -hex 16` makes one."
        )
    return password
