"""The specification's names alone, with a real agent of each AG2."""

import re

import pytest

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger import TealEngine, TealState
from tests.cli.support import tealtiger
from tests.state.support import NO_MAIL, SOURCES, add

MAIL = Call("send_mail", {"to": "ann"})


def fetch(url: str) -> str:
    return "page"


def send_mail(to: str) -> str:
    return "sent"


def v1_agent(guard, model):
    ag2 = pytest.importorskip("ag2")
    from ag2_tealtiger.testing.v1 import ScriptedConfig

    agent = ag2.Agent("bot", config=ScriptedConfig(model), tools=[fetch, send_mail])
    guard.attach(agent)
    return agent.ask


def classic_agent(guard, model):
    autogen = pytest.importorskip("autogen")
    from ag2_tealtiger.testing.classic import scripted_config

    agent = autogen.ConversableAgent("bot", llm_config=scripted_config(model))
    user = autogen.ConversableAgent(
        "user", human_input_mode="NEVER", is_termination_msg=lambda message: not message.get("tool_calls")
    )
    for tool in (fetch, send_mail):
        autogen.register_function(tool, caller=agent, executor=user, description="A tool.")
    guard.attach(agent)
    return lambda text: user.a_initiate_chat(agent, message=text, silent=True)


@pytest.fixture(params=[v1_agent, classic_agent])
def chatting(request, monkeypatch):
    monkeypatch.setenv("TEALTIGER_BACKEND", "sqlite:///store.db")

    def start(*script):
        state, model = TealState(provenance=SOURCES), ScriptedModel(script)
        guard = TealTigerGuard(TealEngine([NO_MAIL], modules=[state]))
        return state, model.requests, request.param(guard, model)

    return start


async def test_an_agents_name_shows_its_unnamed_conversation(chatting):
    state, requests, ask = chatting(Call("fetch", {"url": "example.net"}), MAIL)
    await ask("go")

    (named,) = re.findall(r"entry '(.*?)'", requests[-1]["messages"][-1]["content"])
    records = [await state.get_provenance(entry.id) for entry in await state.get_entries("bot")]
    assert [record.source for record in records[:3]] == ["user", "agent_generated", "web_search"]
    assert records[2].entry_id == named
    assert (await state.get_context_budget("bot")).entries == len(records)
    assert (await state.audit_context("bot")).by_trust_level == {"verified": 2, "unverified": 3}
    assert re.search(f"{named} +web_search", tealtiger("context", "show", "bot").out)


@pytest.mark.parametrize(("source", "result"), [("user", "sent"), ("web_search", "TRUST_TOO_LOW")])
async def test_each_conversation_receives_the_standing_context_and_no_other(chatting, source, result):
    state, requests, ask = chatting("hello", MAIL)
    await add(state, content="Refunds take 5 days.", source=source)
    await ask("I like tea")
    await ask("mail it")

    assert all("Refunds take 5 days." in str(request) for request in requests)
    assert "I like tea" not in str(requests[1:]) and result in requests[-1]["messages"][-1]["content"]
