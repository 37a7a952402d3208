"""Turns that are cut off while a settlement waits to be committed."""

import asyncio
import gc
import threading
import weakref

import pytest
from ag2 import Agent

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.faults.support import BUDGET, FORK, Tripwire, money
from tests.support.core import guard_with
from tests.v1.support import entries


async def test_a_tool_that_ran_is_charged_if_its_turn_is_cancelled_while_another_settles(shared_url):
    async def pay() -> str:
        paying.set()
        await asyncio.to_thread(stalled.wait, 30)
        return "paid"

    def stall_its_settlement(_):
        store.before = lambda: (stalled.set(), go_on.wait(30))
        return "Hello."

    paying, stalled, go_on = asyncio.Event(), threading.Event(), threading.Event()
    guard = guard_with(BUDGET, backend=(store := Tripwire(shared_url)), tool_costs={"pay": 1})
    models = ScriptedModel([Call("pay")]), ScriptedModel(stall_its_settlement)
    payer, other = (
        Agent("coder", config=ScriptedConfig(model), tools=[pay], plugins=[guard.plugin(conversation="one")])
        for model in models
    )
    cancelled = asyncio.create_task(payer.ask("Pay."))
    await paying.wait()
    settling = asyncio.create_task(other.ask("Hello."))
    await asyncio.to_thread(stalled.wait, 30)
    await asyncio.sleep(0.1)
    cancelled.cancel()
    go_on.set()
    await asyncio.wait([cancelled, settling])

    assert cancelled.cancelled()
    assert [entry.cost_tracked for entry in entries(guard, "tool_result")] == [1]
    assert money(guard) == (pytest.approx(1 + sum(model.bill for model in models)), 0)


def close_loop_on_reply(guard, model):
    """The model has answered, and its settlement waits on the loop."""
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    agent = Agent("coder", config=ScriptedConfig(model), plugins=[guard.plugin()])
    turn = loop.create_task(agent.ask("Hello."))
    while not (guard._settling or turn.done()):
        loop.call_soon(loop.stop)
        loop.run_forever()
    loop.close()
    assert not turn.done() and money(guard)[0] == 0
    return weakref.ref(loop)


def take_a_turn(guard, model):
    asyncio.run(Agent("coder", config=ScriptedConfig(model), plugins=[guard.plugin()]).ask("Hello."))


@pytest.mark.parametrize("then", ["turn", "flush", "close", "fork"])
def test_a_call_is_charged_once_although_its_loop_was_closed(shared_url, then, monkeypatch):
    # Python complains of a turn that is collected unfinished, and pytest would keep its loop alive.
    monkeypatch.setattr("sys.unraisablehook", lambda _: None)
    guard, model = guard_with(BUDGET, backend=shared_url), ScriptedModel()
    loop = close_loop_on_reply(guard, model)

    if then == "turn":
        take_a_turn(guard, model)
    elif then == "fork":
        (child := FORK.Process(target=guard.flush)).start()
        child.join()
        guard.flush()
    else:
        getattr(guard, then)()
    gc.collect()

    assert money(guard_with(backend=shared_url)) == (pytest.approx(model.bill), 0)
    assert loop() is None
