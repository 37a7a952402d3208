"""The console's routes. The page asks for each of its panels again every few seconds."""

from pathlib import Path
from typing import Any, Literal, cast

import jinja2
import msgspec
from markupsafe import Markup
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tealtiger.actions import EVERYONE
from tealtiger.audit import search
from tealtiger.audit.filter import Filter, Question
from tealtiger.checks.referrals import ReferralError
from tealtiger.console.access import HOSTS, Gate, Secrets
from tealtiger.console.chart import spend_chart
from tealtiger.display import (
    dollars,
    grounds,
    json_lines,
    moment,
    printable,
    read_arguments,
    spender,
    verdict,
)
from tealtiger.operations import freezing
from tealtiger.operations.controls import Controls
from tealtiger.operations.spending import recent_spending
from tealtiger.storage import BackendUnavailable

AUDIT_ROWS = 50
AUDIT_REACH = 20_000
"""How many entries one request searches, so that a filter which matches nothing is answered at once."""
MAX_REQUEST_BYTES = 2**20

_FILTERS = ("agent", "tool", "action", "code")


class FreezeRequest(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    frozen: bool
    reason: str = ""


class ResolveRequest(msgspec.Struct, forbid_unknown_fields=True):
    resolution: Literal["ALLOW", "DENY"]
    approver: str
    note: str = ""
    arguments: str | None = None
    """As typed: JavaScript would round a long number."""


def build_app(controls: Controls, namespace: str, secrets: Secrets) -> Starlette:
    views = Views(controls)
    page = _render("page.html", namespace=namespace, csrf=secrets.csrf)
    return Starlette(
        routes=[
            Route("/", lambda _: HTMLResponse(page.body)),
            Route("/agents", views.agents),
            Route("/spending", views.spending),
            Route("/chart", views.chart),
            Route("/audit", views.audit),
            Route("/referrals", views.pending_ids),
            Route("/referrals/{id}", views.referral),
            Route("/referrals/{id}", views.resolve, methods=["POST"], max_body_size=MAX_REQUEST_BYTES),
            Route("/freeze", views.freeze, methods=["POST"], max_body_size=MAX_REQUEST_BYTES),
            Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")),
        ],
        middleware=[Middleware(TrustedHostMiddleware, HOSTS), Middleware(Gate, secrets)],
        exception_handlers=dict.fromkeys((ValueError, msgspec.DecodeError, BackendUnavailable), _refusal),
    )


class Views:
    def __init__(self, controls: Controls) -> None:
        self._controls = controls

    def agents(self, _: Request) -> Response:
        controls = self._controls
        agents, all_frozen = controls.agents(), controls.is_frozen(EVERYONE)
        return _render("agents.html", agents=agents, all_frozen=all_frozen, today=controls.day_spend())

    def spending(self, _: Request) -> Response:
        return _render("spending.html", lines=recent_spending(self._controls.store))

    def chart(self, _: Request) -> Response:
        return _render("chart.html", chart=spend_chart(self._controls))

    def audit(self, request: Request) -> Response:
        query = request.query_params
        wanted = Filter(**cast(Question, {name: query.get(name) or None for name in _FILTERS}))
        before = int(query["before"]) if query.get("before") else None
        backend = self._controls.store.backend
        found = search.search(backend, wanted, AUDIT_ROWS, before=before, reach=AUDIT_REACH)
        return _render("audit.html", found=found, live=before is None)

    def pending_ids(self, _: Request) -> Response:
        return JSONResponse(self._controls.pending_referral_ids())

    def referral(self, request: Request) -> Response:
        return _render("referral.html", receipt=self._controls.get_referral(request.path_params["id"]))

    async def resolve(self, request: Request) -> Response:
        answer = msgspec.json.decode(await request.body(), type=ResolveRequest)
        await run_in_threadpool(self._resolve, request.path_params["id"], answer)
        return Response(status_code=204)

    def _resolve(self, decision_id: str, answer: ResolveRequest) -> None:
        edited = None if answer.arguments is None else read_arguments(answer.arguments)
        self._controls.resolve_refer(
            decision_id, answer.resolution, answer.approver, note=answer.note, arguments=edited
        )

    async def freeze(self, request: Request) -> Response:
        wish = msgspec.json.decode(await request.body(), type=FreezeRequest)
        act = freezing.freeze if wish.frozen else freezing.unfreeze
        outcome = await run_in_threadpool(act, self._controls, wish.agent, wish.reason)
        return JSONResponse({"warnings": [printable(warning) for warning in outcome.warnings]})


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, BackendUnavailable):
        return PlainTextResponse(printable(f"The store is unavailable. {error}"), 503)
    return PlainTextResponse(printable(str(error)), 409 if isinstance(error, ReferralError) else 400)


def _visible(value: object) -> object:
    """Applied to all that a template prints, before HTML escaping."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tealtiger.console"),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters.update(
    dollars=dollars, moment=moment, json_lines=json_lines, verdict=verdict, grounds=grounds, spender=spender
)


def _render(template: str, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values))
