"""When the adapter's patches are in AG2, and how the guard keeps its place among an agent's middleware."""

import asyncio
import gc
import importlib
import multiprocessing
import os
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ag2 import Agent, KnowledgeConfig, MemoryStream, TaskConfig
from ag2.compact import CompactTrigger, SummarizeCompact
from ag2.events import ModelMessage, ModelResponse
from ag2.knowledge import MemoryKnowledgeStore
from ag2.middleware import BaseMiddleware
from ag2.network import Hub

from ag2_tealtiger.testing import Call
from tests.support.core import SSN, guard_with
from tests.v1.support import NO_PII, NO_WIPE, Desk

SUBTASK = [Call("run_subtask", {"task": "work"}), [Call("search"), Call("wipe")]]


def functions_of_ag2():
    modules = [module for name, module in list(sys.modules.items()) if name.split(".")[0] == "ag2"]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    owners = [*modules, *(kind for kind in classes if kind.__module__.startswith("ag2."))]
    return {
        (owner, name): value for owner in owners for name, value in vars(owner).items() if callable(value)
    }


async def importing_changes_nothing(desk, is_patched):
    import ag2_tealtiger.v1

    for module in pkgutil.walk_packages(ag2_tealtiger.v1.__path__, "ag2_tealtiger.v1."):
        importlib.import_module(module.name)
    guard_with(NO_WIPE)
    assert not is_patched()


async def the_last_detach_undoes_the_patches(desk, is_patched):
    guard = guard_with(NO_WIPE)
    first, second = desk.agent([Call("wipe")], guard), desk.agent([Call("wipe")], guard)
    await first.ask("go")
    guard.detach(first)
    await second.ask("go")
    assert is_patched() and desk.ran == []
    guard.detach(second)
    assert not is_patched()

    again = desk.agent([Call("wipe")], guard)
    await again.ask("go")
    assert is_patched() and desk.ran == []


async def agents_that_share_a_middleware_keep_them_until_the_last_is_detached(desk, is_patched):
    gc.disable()
    guard = guard_with(NO_WIPE)
    first = desk.agent([Call("wipe")], guard)
    attached, given = (
        desk.agent([Call("wipe")], own, middleware=[entry.middleware for entry in first.middleware])
        for own in (guard, None)
    )
    replies = []
    for agent in (first, attached, given):
        replies.append(await agent.ask("go"))
        guard.detach(agent)
    assert [reply.body for reply in replies] == ["done"] * 3 and desk.ran == [] and not is_patched()


async def a_plugin_keeps_them_while_anything_has_it(desk, is_patched):
    guard = guard_with(NO_WIPE)
    plugins = [guard.plugin()]
    first, second = (desk.agent([Call("wipe")], plugins=plugins) for _ in range(2))
    guard.detach(first)
    await second.ask("go")
    guard.detach(second)
    replies = [await desk.agent(["hello", Call("wipe")]).ask("go", plugins=plugins)]
    plugins.clear()
    gc.collect()
    await replies.pop().ask("again")
    assert desk.ran == []
    async with asyncio.timeout(10):  # the loop and the model's thread let go of the turn a moment later
        while is_patched():
            gc.collect()
            await asyncio.sleep(0.01)


async def a_turn_under_way_is_governed_to_its_end(desk, is_patched):
    guard = guard_with(NO_WIPE)
    agent = desk.agent(SUBTASK, guard, tasks=TaskConfig())
    agent.prompt(lambda: guard.detach(agent) or "Detached.")
    await agent.ask("go")
    assert desk.ran == [("search", "")] and not is_patched()


async def a_hub_keeps_them_until_it_closes(desk, is_patched):
    async with await Hub.open(MemoryKnowledgeStore()) as hub:
        guard_with().attach_hub(hub)
        await asyncio.sleep(0.1)
        assert is_patched()
    assert not is_patched()


async def a_patch_laid_over_ours_stays(desk, is_patched):
    guard, seen = guard_with(NO_WIPE), []
    agent = desk.agent([Call("wipe"), "one", Call("wipe"), "two", Call("wipe")], guard)
    ours = Agent._turn_scope
    Agent._turn_scope = lambda *arguments, **options: seen.append("turn") or ours(*arguments, **options)
    for step in (guard.attach, guard.detach, guard.attach):
        step(agent)
        await agent.ask("go")
    assert len(seen) == 3 and desk.ran == [("wipe",)]


async def threads_that_attach_and_detach_leave_no_gap(desk, is_patched):
    guard = guard_with(NO_WIPE)

    def work(_):
        agent = desk.agent(SUBTASK, guard, tasks=TaskConfig())
        asyncio.run(agent.ask("go"))
        guard.detach(agent)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(12)))
    assert desk.ran == [("search", "")] * 12 and not is_patched()


async def a_release_without_a_patched_method_is_refused(desk, is_patched):
    del Hub.find_envelope_by_causation
    agent = desk.agent()
    with pytest.raises(RuntimeError, match=r"no Hub\.find_envelope_by_causation"):
        guard_with().attach(agent)
    assert agent.middleware == ()


SCENARIOS = [
    importing_changes_nothing,
    the_last_detach_undoes_the_patches,
    agents_that_share_a_middleware_keep_them_until_the_last_is_detached,
    a_plugin_keeps_them_while_anything_has_it,
    a_turn_under_way_is_governed_to_its_end,
    a_hub_keeps_them_until_it_closes,
    a_patch_laid_over_ours_stays,
    threads_that_attach_and_detach_leave_no_gap,
    a_release_without_a_patched_method_is_refused,
]


def run_scenarios():
    """Each in a fork of this process, which has imported AG2 and has never had a guard."""
    before = functions_of_ag2()
    import genai_prices.data  # noqa: F401

    from ag2_tealtiger.testing.v1 import ScriptedConfig

    def is_patched():
        return any(vars(owner).get(name) is not value for (owner, name), value in before.items())

    def run(scenario):
        asyncio.run(scenario(Desk(ScriptedConfig), is_patched))

    gc.freeze()
    for scenario in SCENARIOS:
        child = multiprocessing.get_context("fork").Process(target=run, args=(scenario,))
        child.start()
        child.join()
        print(scenario.__name__, child.exitcode, flush=True)


def test_in_a_process_with_no_other_guard():
    code = "from tests.v1.test_patches import run_scenarios; run_scenarios()"
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert ended.stdout.splitlines() == [f"{scenario.__name__} 0" for scenario in SCENARIOS], ended.stderr


class Canned(BaseMiddleware):
    async def on_turn(self, call_next, event, context):
        await call_next(event, context)
        return ModelResponse(ModelMessage(SSN))


@pytest.mark.parametrize("as_plugin", [False, True])
@pytest.mark.parametrize("displace", ["insert_middleware", "add_middleware", "reset"])
async def test_the_guard_takes_its_place_back_before_a_turn(desk, as_plugin, displace):
    guard = guard_with(NO_WIPE, NO_PII)
    given = {"plugins": [guard.plugin()]} if as_plugin else {"guard": guard}
    agent = desk.agent(["hello", Call("wipe")], **given)
    await agent.ask("go")
    ours = agent.middleware[0].middleware
    if displace == "reset":
        agent._middleware = [Canned]
    else:
        getattr(agent, displace)(Canned)

    assert "PII_DETECTED" in (await agent.ask("go")).body and desk.ran == []
    assert [entry.middleware for entry in agent.middleware] == [ours, Canned]


async def test_a_plugin_for_one_call_judges_the_agents_middleware_and_leaves_it_alone(desk):
    agent = desk.agent(middleware=[Canned])
    assert "PII_DETECTED" in (await agent.ask("go", plugins=[guard_with(NO_PII).plugin()])).body
    assert (await agent.ask("go")).body == SSN


async def test_a_turn_leaves_its_stream_and_strategy_as_they_were(desk):
    strategy, stream = SummarizeCompact(1, desk.config(["summary"])), MemoryStream()
    stream.send = own_send = stream.send
    before = dict(vars(strategy))
    trigger = CompactTrigger(max_events=1)
    knowledge = KnowledgeConfig(MemoryKnowledgeStore(), compact=strategy, compact_trigger=trigger)
    await desk.agent([], guard_with(NO_PII), knowledge=knowledge).ask("go", stream=stream)

    assert desk.models[0].requests and stream.send is own_send
    assert vars(strategy).keys() == before.keys() and strategy._config is before["_config"]
