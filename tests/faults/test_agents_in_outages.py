"""Real agents of both AG2s, attached while the store is down."""

import threading

import pytest

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger import TealEngine, TealState
from tests.faults.support import BUDGET, MODES, codes, money


def v1_agent(guard, model, tool):
    ag2 = pytest.importorskip("ag2")
    from ag2_tealtiger.testing.v1 import ScriptedConfig

    agent = ag2.Agent("coder", config=ScriptedConfig(model), tools=[tool])
    guard.attach(agent)

    async def ask():
        return (await agent.ask("Search.")).body

    return ask


def classic_agent(guard, model, tool):
    autogen = pytest.importorskip("autogen")
    from ag2_tealtiger.testing.classic import scripted_config

    agent = autogen.ConversableAgent("coder", llm_config=scripted_config(model), human_input_mode="NEVER")
    user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    autogen.register_function(tool, caller=agent, executor=user, description="A tool.")
    guard.attach(agent)

    async def ask():
        return (await user.a_initiate_chat(agent, message="Search.", max_turns=2, silent=True)).summary

    return ask


def threads_that_use(store):
    threads, transact = set(), store.transact
    store.transact = lambda step: (threads.add(threading.current_thread()), transact(step))[1]
    return threads


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("agent_on", [v1_agent, classic_agent])
async def test_an_agent_meets_an_outage_off_its_loop_and_then_carries_on(server, agent_on, mode):
    ran = []

    def search() -> str:
        ran.append("search")
        return "found"

    server.kill()
    model = ScriptedModel(
        lambda request: "done" if request["messages"][-1]["role"] == "tool" else Call("search")
    )
    with TealTigerGuard(TealEngine([BUDGET], modules=[TealState()]), mode, server.url) as guard:
        threads = threads_that_use(guard.store)
        ask = agent_on(guard, model, search)

        during = await ask()
        if mode == "ENFORCE":
            assert "BACKEND_UNAVAILABLE" in during and not model.requests
        else:
            assert (during, ran) == ("done", ["search"])

        server.start()
        codes(guard)
        assert await ask() == "done" and len(ran) == (1 if mode == "ENFORCE" else 2)
        assert threads and threading.current_thread() not in threads
        assert money(guard) == (pytest.approx(model.bill), 0)
