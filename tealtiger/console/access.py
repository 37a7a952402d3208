"""Who may use the console: a page that has the token.

There is no cookie, since a browser would send one to every port of the host. The token arrives in the
address's fragment, which is never sent, and the page keeps it in storage that only its own origin can read.
"""

from secrets import compare_digest

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

HOSTS = ["127.0.0.1", "localhost"]
"""Any other name that leads here is a web page's attempt at DNS rebinding."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Gate(BaseHTTPMiddleware):
    """Only the empty page and its files are open. They say nothing of the store."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        super().__init__(app)
        self._expected = f"Bearer {token}".encode()

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        path, given = request.scope["path"], request.headers.get("authorization", "").encode()
        if path == "/" or path.startswith("/static/") or compare_digest(given, self._expected):
            response = await call_next(request)
        else:
            response = PlainTextResponse(
                "Open the address that `tealtiger console` printed at its start.", 401
            )
        response.headers.update(_HEADERS)
        return response
