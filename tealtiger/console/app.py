"""The console's routes. The page asks for each panel that it shows again every few seconds."""

import mimetypes
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tealtiger.audit.index import TrailIndex
from tealtiger.checks.referrals import ReferralError
from tealtiger.console import acts
from tealtiger.console.access import HOSTS, Gate
from tealtiger.console.cards import Cards, CardsRequest
from tealtiger.console.rendering import render
from tealtiger.console.views import Views
from tealtiger.display import printable
from tealtiger.operations.controls import Controls
from tealtiger.storage import BackendMisconfigured, BackendUnavailable
from tealtiger.store.writers import Sent, did_apply

MAX_REQUEST_BYTES = 2**20
_PANELS = ("spenders", "chart", "trail", "entry", "conversation", "limits", "freezes", "policies", "tools")


class Indexer:
    """Reads the trail in the background, and gives way to requests, which would otherwise wait for it."""

    def __init__(self, index: TrailIndex) -> None:
        self._index, self._requests = index, 0
        self._idle, self._stopped = threading.Event(), threading.Event()
        self._idle.set()

    @asynccontextmanager
    async def running(self, _: Starlette) -> AsyncIterator[None]:
        threading.Thread(target=self._run, name="tealtiger-index", daemon=True).start()
        yield
        self._stopped.set()

    async def ahead(self, work: Callable[[], Any]) -> Any:
        self._requests += 1
        self._idle.clear()
        try:
            return await run_in_threadpool(work)
        finally:
            self._requests -= 1
            if not self._requests:
                self._idle.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            is_behind = False
            with suppress(BackendUnavailable, BackendMisconfigured):  # The page's own requests report it.
                self._index.catch_up(0.02)
                is_behind = self._index.unread > 0
            self._stopped.wait(0.001 if is_behind else 5)
            self._idle.wait(0.2)


def build_app(controls: Controls, namespace: str, token: str) -> Starlette:
    index, page = TrailIndex(controls.store), render("page.html")
    views, cards, indexer = Views(controls, index, namespace), Cards(controls, index), Indexer(index)

    def reading(view: Callable[[Any], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            query = {name: value for name, value in request.query_params.items() if value}
            return _as_response(await indexer.ahead(lambda: view(query)))

        return answer

    def posting(path: str, shape: Any, work: Callable[[Any], Any]) -> Route:
        async def answer(request: Request) -> Response:
            body = msgspec.json.decode(await _body_of(request), type=shape)
            return _as_response(await indexer.ahead(lambda: work(body)))

        return Route(path, answer, methods=["POST"])

    # Windows' registry may call these plain text, which a browser would then refuse.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")

    return Starlette(
        routes=[
            Route("/", lambda _: HTMLResponse(page)),
            Route("/api/pulse", reading(views.pulse)),
            *(Route(f"/api/{name}", reading(getattr(views, name))) for name in _PANELS),
            posting("/api/cards", CardsRequest, cards.read),
            posting("/api/act", acts.AnyAct, lambda act: acts.perform(act, controls, index)),
            posting("/api/doubt", Sent, lambda sent: {"applied": did_apply(sent, controls.store.backend)}),
            Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")),
        ],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=HOSTS), Middleware(Gate, token=token)],
        exception_handlers=dict.fromkeys((ValueError, msgspec.DecodeError, BackendUnavailable), _refusal),
        lifespan=indexer.running,
    )


async def _body_of(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413)
    return body


def _as_response(answer: object) -> Response:
    return HTMLResponse(answer) if isinstance(answer, str) else JSONResponse(answer)


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, BackendUnavailable | BackendMisconfigured):
        return PlainTextResponse(printable(f"The store is unavailable. {error}"), 503)
    return PlainTextResponse(printable(str(error)), 409 if isinstance(error, ReferralError) else 400)
