"""A guard that only watches changes nothing, and one that enforces loses nothing."""

import asyncio
import sqlite3
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice

import pytest
from ag2 import Agent, MemoryStream, tool
from ag2.events import ToolResultEvent
from pydantic import BaseModel, computed_field

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.support.core import SSN, guard_with
from tests.v1.support import DENIAL, NO_PII, NO_WIPE, entries, said, verdicts

watching = pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR"])
every_mode = pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR", "ENFORCE"])


class Page(BaseModel):
    rows: Iterable[str]


@dataclass(frozen=True)
class Report:
    rows: object


class Lazy(BaseModel):
    _source: object = None

    @computed_field
    @property
    def rows(self) -> list:
        return self._source.fetchall()


def lazy(text):
    page = Lazy()
    page._source = cursor(text)
    return page


class Shelf(BaseModel):
    page: Lazy


class Printed:
    def __init__(self, text):
        self._rows = iter([text])

    def __str__(self):
        return str(list(self._rows))


def cursor(text):
    return sqlite3.connect(":memory:").execute("SELECT ?", [text])


ONE_SHOT = {
    "generator": lambda text: {"rows": (row for row in [text])},
    "cursor": lambda text: {"rows": cursor(text)},
    "deep": lambda text: [({"a": map(str, [text])},)],
    "nested": lambda text: iter([{"a": iter([text])}]),
    "model": lambda text: Page(rows=iter([text])),
    "dataclass": lambda text: {"report": Report(iter([text]))},
    "computed field": lazy,
    "inner computed field": lambda text: [Shelf(page=lazy(text))],
}
one_shot = pytest.mark.parametrize("make", ONE_SHOT.values(), ids=ONE_SHOT)


async def model_gets(desk, guard, make, text):
    """Of the user's message, and of a tool's result."""

    async def fetch():
        return make(text)

    await desk.agent([], guard).ask(make(text))
    await desk.agent([Call("fetch")], guard, tools=[fetch]).ask("go")
    return said(desk.requests[-3], "user") + said(desk.requests[-1], "tool")


@every_mode
@one_shot
async def test_the_model_gets_what_an_iterator_holds(desk, mode, make):
    guard = guard_with(NO_PII, mode=mode)
    bare = await model_gets(desk, None, make, "invoice 7")
    assert await model_gets(desk, guard, make, "invoice 7") == bare and str(bare).count("invoice 7") == 2
    assert len(entries(guard, "tool_result")) == 1


@one_shot
@pytest.mark.parametrize(("action", "stand_in"), [("deny", DENIAL), ("redact", "[REDACTED:ssn]")])
async def test_what_an_iterator_holds_is_scanned(desk, make, action, stand_in):
    texts = await model_gets(desk, guard_with({**NO_PII, "action": action}), make, SSN)
    assert SSN not in desk.sent and all(stand_in in text for text in texts)


async def passing_on(call_next, event, context):
    return await call_next(event, context)


@every_mode
@pytest.mark.parametrize("middleware", [[], [passing_on]], ids=["alone", "with middleware"])
@pytest.mark.parametrize("make", [lazy, Printed])
@pytest.mark.parametrize("text", ["invoice 7", SSN])
async def test_an_iterator_that_an_object_hides_is_scanned_and_sent(desk, mode, middleware, make, text):
    async def fetch():
        return make(text)

    guard = guard_with(NO_PII, mode=mode)
    await desk.agent([Call("fetch")], guard, tools=[tool(fetch, middleware=middleware)]).ask("go")
    (result,) = said(desk.requests[-1], "tool")
    assert (text in result) == ((mode, text) != ("ENFORCE", SSN))
    assert mode == "OBSERVE" or (("clerk", "fetch", "DENY") in verdicts(guard, "tool_result")) == (
        text == SSN
    )


class Total(BaseModel):
    prices: list[int]

    @computed_field
    @property
    def total(self) -> int:
        return sum(self.prices)


@watching
@pytest.mark.parametrize(("make", "recorded"), [(lambda: lazy("a"), 2), (lambda: Total(prices=[1]), 1)])
async def test_middleware_gets_a_model_with_a_computed_field_as_it_is(desk, mode, make, recorded):
    made, seen = [], []

    async def look(call_next, event, context):
        result = await call_next(event, context)
        seen.append(result.result.parts[0].data)
        return result

    async def fetch():
        made.append(make())
        return made[0]

    guard = guard_with(NO_PII, mode=mode)
    await desk.agent([Call("fetch")], guard, tools=[tool(fetch, middleware=[look])]).ask("go")
    assert seen[0] is made[0] and len(entries(guard, "tool_result")) == recorded


@watching
async def test_middleware_gets_the_iterator_itself_and_what_it_makes_of_it_is_judged(desk, mode):
    async def first_page(call_next, event, context):
        rows = (await call_next(event, context)).result.parts[0].data["rows"]
        return ToolResultEvent.from_call(event, list(islice(rows, 2)))

    async def fetch():
        return {"rows": (SSN for _ in count())}

    guard = guard_with(NO_PII, mode=mode)
    await desk.agent([Call("fetch")], guard, tools=[tool(fetch, middleware=[first_page])]).ask("go")
    assert said(desk.requests[1], "tool") == [f'["{SSN}","{SSN}"]']
    assert mode == "OBSERVE" or ("clerk", "fetch", "DENY") in verdicts(guard, "tool_result")


@every_mode
@pytest.mark.filterwarnings("ignore:Default value count")
@pytest.mark.parametrize("text", ["fine", SSN])
async def test_a_tool_gets_what_an_iterator_among_its_arguments_holds(desk, mode, text):
    numbers = count()

    async def add_rows(call_next, event, context):
        event.serialized_arguments = {"names": iter([text]), "more": {"rows": cursor(text)}}
        return await call_next(event, context)

    async def save(names: list[str], more: dict, ids=numbers):
        desk.ran.append((names, next(more["rows"]), next(ids)))

    guard = guard_with(NO_PII, mode=mode)
    await desk.agent([Call("save")], guard, tools=[tool(save, middleware=[add_rows])]).ask("go")
    assert desk.ran == ([] if (mode, text) == ("ENFORCE", SSN) else [([text], (text,), 0)])


def failing_rows():
    yield 1
    raise LookupError("the cursor is closed")


@watching
@pytest.mark.parametrize("make", [lambda: {"rows": failing_rows()}, object], ids=["iterator", "object"])
async def test_a_result_that_ag2_cannot_send_is_left_for_ag2_to_refuse(desk, mode, make):
    async def fetch():
        return make()

    class Serializing:
        """Encodes results as each of AG2's clients does."""

        def create(self):
            return self

        async def __call__(self, messages, context, *, serializer, **options):
            for result in getattr(messages[-1], "results", ()):
                serializer.encode(result.result.parts[0].data)
            return await client(messages, context, **options)

    errors = []
    for guard in (None, guard_with(NO_PII, mode=mode)):
        client = ScriptedConfig(ScriptedModel([Call("fetch")])).create()
        with pytest.raises(ValueError, match=r"cursor is closed|unknown type") as raised:
            await desk.agent(guard=guard, config=Serializing(), tools=[fetch]).ask("go")
        errors.append(str(raised.value))
    assert errors[0] == errors[1]


@every_mode
@pytest.mark.parametrize("name", ["", "x" * 300, "*", "\ud800"], ids=["empty", "long", "star", "surrogate"])
async def test_any_name_that_ag2_accepts_is_governed(desk, mode, name):
    guard = guard_with(NO_WIPE, mode=mode)
    child = desk.agent([Call("wipe"), "from the child"], name=name)

    async def consult() -> str:
        return (await child.ask("work", stream=MemoryStream(id=name))).body

    await desk.agent([Call("consult")], guard, tools=[consult]).ask("go")
    assert said(desk.requests[-1], "tool") == ["from the child"]
    assert (await desk.agent([Call("wipe")], guard, name=name).ask("go", stream=MemoryStream(id=name))).body
    assert len(desk.ran) == (0 if mode == "ENFORCE" else 2)

    (stand_in,) = {entry.agent_id for entry in entries(guard, "tool_call")} - {"clerk"}
    guard.freeze(stand_in)
    assert "AGENT_FROZEN" in (await desk.agent([], guard, name=name).ask("go")).body
    assert (await desk.agent([], guard).ask("go")).body == "done"


async def test_the_scripted_model_needs_no_thread_of_the_default_executor():
    release, loop = threading.Event(), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    agent = Agent("clerk", config=ScriptedConfig(ScriptedModel(["hello"])))
    busy = loop.run_in_executor(None, release.wait)
    try:
        assert (await asyncio.wait_for(agent.ask("go"), 10)).body == "hello"
    finally:
        release.set()
        await busy
