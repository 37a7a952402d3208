"""Who may use the console: a browser that has shown the token, on a page that the console served."""

from dataclasses import dataclass, field
from secrets import compare_digest, token_hex, token_urlsafe

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

HOSTS = ["127.0.0.1", "localhost"]
"""Any other name that leads here is a web page's attempt at DNS rebinding."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, repr=False)
class Secrets:
    """New at each start."""

    token: str = field(default_factory=token_urlsafe)
    session: str = field(default_factory=token_urlsafe)
    csrf: str = field(default_factory=token_urlsafe)
    cookie_name: str = field(default_factory=lambda: f"tealtiger-{token_hex(4)}")
    """Cookies ignore the port, so two consoles with one name would sign each other out."""


class Gate(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, secrets: Secrets) -> None:
        super().__init__(app)
        self._secrets = secrets

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._intercept(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def _intercept(self, request: Request) -> Response | None:
        secrets, token = self._secrets, request.query_params.get("token")
        if _same(token, secrets.token):
            response = RedirectResponse("/", 303)
            response.set_cookie(secrets.cookie_name, secrets.session, httponly=True, samesite="strict")
            return response
        if token is not None or not _same(request.cookies.get(secrets.cookie_name), secrets.session):
            return PlainTextResponse("Open the address that `tealtiger console` printed at its start.", 401)
        if request.method not in ("GET", "HEAD") and not self._is_from_our_page(request):
            return PlainTextResponse("This request did not come from the console's own page.", 403)
        return None

    def _is_from_our_page(self, request: Request) -> bool:
        own_origin = f"http://{request.headers['host']}"
        same_origin = request.headers.get("origin", own_origin) == own_origin
        return same_origin and _same(request.headers.get("x-csrf-token"), self._secrets.csrf)


def _same(given: str | None, secret: str) -> bool:
    return given is not None and compare_digest(given.encode(), secret.encode())
