"""Pays for a model call on either AG2: each request that its client sends is decided, capped and settled.

A call is first decided from what AG2 says of it. `wire` then shows each request as it really leaves.
The first uses that decision, if the hold covers it. Any other, such as a retry, is decided by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec.structs import replace

from ag2_tealtiger.wire import a_metered, metered
from tealtiger.actions import Action, Decision, Outcome, Violation
from tealtiger.checks.caps import NO_USABLE_REPLY
from tealtiger.enforcer import Enforcer, Unsettled
from tealtiger.pricing import edition
from tealtiger.scope import report
from tealtiger.usage import ModelRequest, Reply, Usage

T = TypeVar("T")

OUTPUT_CAPS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict")
"""The settings by which providers cap a reply's tokens."""
ENDPOINTS = ("base_url", "host", "client_host", "server_url", "endpoint_url", "azure_endpoint")
"""The settings that hold a provider's URL."""
_PRICE_LIST_NAMES = {
    "bedrock": "aws",
    "gemini": "google",
    "responses": "openai",
    "vertexai": "google",
    "xai": "x-ai",
}
_INTERRUPTIONS = (asyncio.CancelledError, KeyboardInterrupt, SystemExit, GeneratorExit)


class RequestRefused(BaseException):
    """Not an `Exception`, or an SDK would take it for a failed connection and try again."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class Bill:
    """One guard's side of one model call."""

    _has_loaded_prices = False

    def __init__(
        self,
        guard: Enforcer,
        first: Decision,
        *,
        wait_for_review: bool = True,
        unsettled: Unsettled | None = None,
    ) -> None:
        assert first.subject.request is not None
        self.outcome: Outcome = "failed"
        """Why a request that is closed without an answer ended."""
        self.unused: Decision | None = first
        """A decision that waits for a request: the first, or an approved one that the provider refused."""
        self.has_ended = False
        self._cut: Reply | None = None
        """The last reply, if our cap cut it."""
        self._guard, self._wait_for_review = guard, wait_for_review
        self._action, self._expected = first.subject, first.subject.request
        self._current, self._unsettled = first, unsettled

    def open(self, request: ModelRequest) -> int | None:
        action, first, covered = self._next(request)
        if first is not None and covered is None:
            self._guard.settle(first, None, "cancelled")
        return self._use(covered or self._guard.decide(action, wait_for_review=self._wait_for_review))

    async def a_open(self, request: ModelRequest) -> int | None:
        if not Bill._has_loaded_prices:  # Reading a reply needs them, and loading would stall the loop.
            await self._guard.off_loop(edition)
            Bill._has_loaded_prices = True
        action, first, covered = self._next(request)
        if first is not None and covered is None:
            await self._guard.a_settle(first, None, "cancelled")
        return self._use(covered or await self._guard.a_decide(action))

    def close(self, reply: Reply) -> None:
        if self._ends_decision(reply):
            self._guard.settle(self._current, reply, self._outcome_of(reply))

    async def a_close(self, reply: Reply) -> None:
        if self._ends_decision(reply):
            await self._guard.a_settle(self._current, reply, self._outcome_of(reply), self._unsettled)

    def refuse_if_cut(self, *, needs_all: bool) -> None:
        """Half a tool call must not run, and an empty reply would be asked for again."""
        if self._cut is not None and (needs_all or self._cut.is_unusable):
            assert self._current.charge is not None
            refusal = replace(self._current, allowed=False)
            limits = [limit for limit, _ in self._current.charge.limits if limit.effect != "flag"]
            refusal.conclude(
                [Violation(limit.policy_id, "deny", "OUTPUT_CAPPED", NO_USABLE_REPLY, 80) for limit in limits]
            )
            report(refusal)
            raise RequestRefused(refusal)

    def correct(self, reply: Reply) -> None:
        self._guard.correct(self._current, reply)

    def unseen_reply(self, error: BaseException) -> Reply:
        """How a call ended that raised with no request seen. Only a client that we cannot watch sent one."""
        is_cut_off = isinstance(error, _INTERRUPTIONS) or "timeout" in type(error).__name__.lower()
        return Reply("unfinished" if is_cut_off and not self._expected.can_cap else "free")

    def _ends_decision(self, reply: Reply) -> bool:
        call = self._current
        self._cut = reply if reply.hit_cap and call.charge and call.charge.cap else None
        if reply.state == "free" and call.approval_id and not self.has_ended:
            self.unused = call  # An approval is good once, so the SDK's retry needs this decision.
        return self.unused is None

    def _next(self, request: ModelRequest) -> tuple[Action, Decision | None, Decision | None]:
        """The request as an action, any decision that was waiting for it, and that again if it covers it."""
        expected = self._expected
        request = replace(
            request,
            model=expected.model if expected.model in self._guard.settings.prices else request.model,
            provider=request.provider or expected.provider,
            price_per_1k=expected.price_per_1k,
            can_cap=True,
        )
        covered = self._guard.as_sent(self.unused, request) if self.unused else None
        first, self.unused = self.unused, None
        return replace(self._action, request=request, resumable=False, call_id=None), first, covered

    def _use(self, call: Decision) -> int | None:
        if not call.allowed:
            raise RequestRefused(call)
        self._current = call
        return call.charge.cap if call.charge else None

    def _outcome_of(self, reply: Reply) -> Outcome:
        return "executed" if reply.state == "answered" else self.outcome


class _Bills:
    """The guards of one Classic call. A request leaves only if each allows it, under the lowest cap."""

    def __init__(self, bills: Sequence[Bill]) -> None:
        self._bills = bills

    def open(self, request: ModelRequest) -> int | None:
        caps: list[int | None] = []
        try:
            caps += (bill.open(request) for bill in self._bills)
        except BaseException:
            for bill in self._bills[: len(caps)]:
                bill.close(Reply("free"))
            raise
        return min(filter(None, caps), default=None)

    def close(self, reply: Reply) -> None:
        for bill in self._bills:
            bill.close(reply)

    def correct(self, reply: Reply) -> None:
        for bill in self._bills:
            bill.correct(reply)

    # A Classic client that runs an async SDK does so on a loop of its own, which nothing else waits for.
    async def a_open(self, request: ModelRequest) -> int | None:
        return self.open(request)

    async def a_close(self, reply: Reply) -> None:
        self.close(reply)


def pay_for(bills: Sequence[Bill], send: Callable[[], T], usage_of: Callable[[T], Usage | None]) -> T:
    """Make an allowed call, and settle it however it ends. `usage_of` is for a client `wire` cannot see."""
    try:
        with metered(_Bills(bills)), _noting_outcome(bills):
            response = send()
    except BaseException as error:
        for bill in _take_unused(bills):
            bill.close(bill.unseen_reply(error))
        for bill in bills if isinstance(error, Exception) else ():  # an SDK may raise on a cut reply
            bill.refuse_if_cut(needs_all=True)
        raise
    for bill in _take_unused(bills):
        bill.close(Reply("answered", usage_of(response)))
    for bill in bills:
        bill.refuse_if_cut(needs_all=False)
    return response


async def a_pay_for(
    bill: Bill, send: Callable[[], Awaitable[T]], usage_of: Callable[[T], Usage | None], *, needs_all: bool
) -> T:
    """`needs_all`: even plain text is refused if our cap has cut it."""
    try:
        async with a_metered(bill):
            with _noting_outcome([bill]):
                response = await send()
    except BaseException as error:
        if _take_unused([bill]):
            await bill.a_close(bill.unseen_reply(error))
        if isinstance(error, Exception):
            bill.refuse_if_cut(needs_all=True)
        raise
    if _take_unused([bill]):
        await bill.a_close(Reply("answered", usage_of(response)))
    bill.refuse_if_cut(needs_all=needs_all)
    return response


@contextmanager
def _noting_outcome(bills: Sequence[Bill]) -> Iterator[None]:
    try:
        yield
    except _INTERRUPTIONS:
        for bill in bills:
            bill.outcome = "cancelled"
        raise


def _take_unused(bills: Sequence[Bill]) -> list[Bill]:
    unused = [bill for bill in bills if bill.unused is not None]
    for bill in bills:
        bill.unused, bill.has_ended = None, True
    return unused


def output_cap(settings: Mapping[str, Any]) -> int | None:
    """On all the choices together. Ollama's -1 means none."""
    extra = settings.get("extra_body")
    settings = {**settings, **extra} if isinstance(extra, Mapping) else settings
    cap = next(
        (value for name in OUTPUT_CAPS if isinstance(value := settings.get(name), int) and value > 0), None
    )
    return cap and cap * (choices if isinstance(choices := settings.get("n"), int) else 1)


def endpoint(settings: Mapping[str, Any], sdk: object) -> str | None:
    """The SDK's own goes first, since it may come from the environment."""
    found = getattr(sdk, "base_url", None) or next(filter(None, map(settings.get, ENDPOINTS)), None)
    return None if found is None else str(found) if "://" in str(found) else f"http://{found}"


def price_list_name(provider: str) -> str | None:
    """What genai-prices calls the provider that AG2 knows by this name."""
    return _PRICE_LIST_NAMES.get(provider, provider) or None
