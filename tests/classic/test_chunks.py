"""Streaming under a policy, where it is particular to AG2 Classic. The rest is in tests/streaming."""

import asyncio

import pytest
from autogen import ConversableAgent
from autogen.io.base import IOStream

from tests.classic.lab import both_paces, chat, entries, needs_openai, served
from tests.streaming.support import (
    DENIAL,
    PII,
    PROSE,
    SECRETS,
    Screen,
    Seen,
    classic_config,
    cut,
    redacting,
    through_classic,
)
from tests.support.core import SSN, guard_with

SAID = f"{PROSE}Yours is {SSN}, as you said. {PROSE}"
REDACTED = SAID.replace(SSN, "[REDACTED:ssn]")
HELLO = [{"role": "user", "content": "go"}]


def clerk(seen, **settings):
    return ConversableAgent("clerk", llm_config=classic_config(seen, **settings), human_input_mode="NEVER")


@pytest.mark.parametrize("client", ["scripted", pytest.param("openai", marks=needs_openai)])
@pytest.mark.parametrize("action", ["redact", "deny"])
def test_the_events_of_run_flow_and_end_before_the_message(lab, client, action):
    agent = (
        lab.agent("clerk", [SAID], settings={"stream": True})
        if client == "openai"
        else clerk(Seen(cut(SAID)))
    )
    (guard := guard_with({**PII, "action": action})).attach(agent)
    events = [each for each in agent.run(message="go", max_turns=1).events if each.type in ("stream", "text")]
    *chunks, message = [event.content.content for event in events[1:]]
    assert "".join(chunks) == (REDACTED if action == "redact" else f"{PROSE}Yours is \n\n{message}")
    assert len(chunks) > 5 and message.startswith(REDACTED if action == "redact" else DENIAL)
    assert [entry.agent_id for entry in entries(guard, "message")].count("clerk") == 1


@both_paces
def test_each_guard_of_a_chat_reads_the_chunks(lab, pace):
    seen = Seen(cut(f"{SAID}password: hunter2hunter2\n{PROSE}"))
    agent, user = clerk(seen), lab.user()
    guard_with(redacting(PII)).attach(agent)
    guard_with(redacting(SECRETS)).attach(user)
    with IOStream.set_default(Screen(seen)):
        reply = chat(user, agent, pace=pace, max_turns=1).chat_history[-1]["content"]
    assert seen.text == reply == f"{REDACTED}password: [REDACTED:password]\n{PROSE}" and seen.first_at <= 105


def test_a_client_that_prints_its_chunks_is_governed_too():
    seen = through_classic(guard_with(redacting(PII)), cut(SAID), prints=True)
    assert seen.text == REDACTED and seen.first_at <= 105


def test_the_mixed_chunks_of_several_choices_are_held():
    seen = through_classic(guard_with(redacting(PII)), cut(SAID), n=2)
    assert seen.chunks == [REDACTED]


def test_a_call_outside_a_turn_streams_to_its_end():
    seen = Seen(cut(f"{PROSE}Yours is {SSN}"))
    guard_with(redacting(PII)).attach(agent := clerk(seen))
    with IOStream.set_default(Screen(seen)):
        agent.client.create(messages=HELLO, agent=agent)
    assert seen.text == f"{PROSE}Yours is [REDACTED:ssn]"


def test_a_fallback_starts_afresh_without_the_broken_tail():
    def fail():
        raise TimeoutError

    broken, seen = Seen([*cut(f"{PROSE}Yours is {SSN[:-1]}"), fail]), Seen(cut(SAID))
    agent = clerk(broken)
    guard_with(redacting(PII)).attach(agent)
    second = clerk(seen).client

    def fall_back(agent, messages, sender, config):
        try:
            return agent.generate_oai_reply(messages, sender)
        except TimeoutError:
            return agent.generate_oai_reply(messages, sender, second)

    agent.register_reply([None], fall_back)
    with IOStream.set_default(Screen(seen)):
        assert agent.generate_reply(HELLO) == REDACTED
    assert seen.text.endswith(REDACTED) and SSN[:3] not in seen.text


@pytest.mark.parametrize("guarded", ["server", "caller", "both"])
def test_either_side_of_a2a_governs_the_chunks(lab, guarded):
    seen, guard, user = Seen(cut(f"{SAID}{SSN}")), guard_with(redacting(PII)), lab.user()
    remote = served(agent := clerk(seen))
    for each in {"server": [agent], "caller": [user], "both": [agent, user, remote]}[guarded]:
        guard.attach(each)
    with IOStream.set_default(Screen(seen)):
        result = asyncio.run(user.a_initiate_chat(remote, message="go", max_turns=1))
    assert (
        seen.text == result.chat_history[-1]["content"] == f"{REDACTED}[REDACTED:ssn]"
        and len(seen.chunks) > 5
    )
