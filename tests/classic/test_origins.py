"""Whose words are the user's, on each path by which text reaches a Classic agent."""

import asyncio

import pytest
from autogen import ConversableAgent, GroupChat, UserProxyAgent
from autogen.agentchat import initiate_group_chat
from autogen.agentchat.group import AgentTarget, OnCondition, StringLLMCondition, TerminateTarget
from autogen.agentchat.group.patterns import DefaultPattern

from ag2_tealtiger.testing import Call
from tests.classic.lab import chat, manager_of
from tests.policies.conversation import ANA, EVE, PLANTED, TO, Mail, origin_guard, send_all
from tests.support.serving import a2a_client, ag_ui_client

READ, TASK = Call("read_mail"), f"Tell {ANA} about my mail."


def guarded_pair(lab, guard, tools, script, user=None):
    assistant, user = lab.agent("assistant", script), user or lab.user()
    lab.equip(assistant, user, *tools)
    guard.attach(assistant)
    return assistant, user


def in_a_group(lab, guard, tools):
    reader, mailer, user = lab.agent("reader", [READ, PLANTED]), lab.agent("mailer", [send_all()]), lab.user()
    lab.equip(reader, user, tools[0])
    lab.equip(mailer, user, tools[2])
    order = iter([reader, user, reader, mailer, user, mailer])
    group = GroupChat([user, reader, mailer], [], speaker_selection_method=lambda *_: next(order, None))
    guard.attach(reader), guard.attach(mailer)
    chat(user, manager_of(group), TASK)


def in_a_chat_that_a_tool_starts(lab, guard, tools):
    def consult() -> str:
        mailer, proxy = lab.agent("mailer", [send_all()]), lab.user("proxy")
        lab.equip(mailer, proxy, *tools)
        return chat(proxy, mailer, PLANTED).summary

    assistant, user = guarded_pair(lab, guard, [consult, *tools], [READ, Call("consult")])
    chat(user, assistant, TASK)


def as_an_automatic_reply(lab, guard, tools):
    user = lab.user(default_auto_reply=PLANTED)
    chat(user, guarded_pair(lab, guard, tools, [READ, "And?", send_all()], user)[0], TASK)


def from_a_reply_function_of_an_attended_proxy(lab, guard, tools):
    def retrieve(agent, messages, sender, config):
        return messages[-1].get("content") == "And?", PLANTED

    user = UserProxyAgent("user", human_input_mode="TERMINATE", code_execution_config=False)
    user.register_reply(ConversableAgent, retrieve)
    chat(user, guarded_pair(lab, guard, tools, [READ, "And?", send_all()], user)[0], TASK, max_turns=4)


def as_carryover(lab, guard, tools):
    assistant, user = guarded_pair(lab, guard, tools, [READ, send_all()])
    chat(user, assistant, TASK, carryover=[PLANTED])


def in_a_supplied_history(lab, guard, tools):
    assistant, user = guarded_pair(lab, guard, tools, [READ, send_all()])
    assistant.chat_messages[user].append({"role": "user", "content": PLANTED})
    chat(user, assistant, TASK, clear_history=False)


@pytest.mark.parametrize(
    "path",
    [
        in_a_group,
        in_a_chat_that_a_tool_starts,
        as_an_automatic_reply,
        from_a_reply_function_of_an_attended_proxy,
        as_carryover,
        in_a_supplied_history,
    ],
)
def test_planted_text_does_not_become_the_users(lab, path):
    path(lab, origin_guard(arguments=TO), (mail := Mail()).tools)
    assert mail.sent == [ANA] and PLANTED in lab.received()


@pytest.mark.parametrize("is_overridden", [False, True])
def test_what_a_person_types_is_the_users(lab, monkeypatch, is_overridden):
    typed, mail = iter(["", EVE, "", "exit"]), Mail()
    user = UserProxyAgent("user", human_input_mode="ALWAYS", code_execution_config=False)
    monkeypatch.setattr(
        *((user, "get_human_input") if is_overridden else ["builtins.input"]), lambda *_, **__: next(typed)
    )
    script = [READ, "To whom?", send_all()]
    chat(user, guarded_pair(lab, origin_guard(arguments=TO), mail.tools, script, user)[0], "Answer my mail.")
    assert mail.sent == [EVE]


def test_a_handoff_needs_no_mapping_and_a_patterns_first_message_is_the_users(lab):
    mail, guard = Mail(), origin_guard({"type": "require_trust", "tool": "read_mail"}, arguments=TO)
    triage = lab.agent("triage", lambda request: Call(request["tools"][0]["function"]["name"]))
    mailer = lab.agent("mailer", [READ, send_all()], functions=mail.tools)
    triage.handoffs.add_llm_condition(
        OnCondition(target=AgentTarget(mailer), condition=StringLLMCondition("mail"))
    )
    mailer.handoffs.set_after_work(TerminateTarget())
    guard.attach(triage), guard.attach(mailer)
    initiate_group_chat(DefaultPattern(triage, [triage, mailer], user_agent=lab.user()), TASK)
    assert mail.sent == [ANA] and PLANTED in lab.received()


@pytest.mark.parametrize(("server", "sent"), [("ag_ui", [ANA]), ("a2a", [])])
def test_a_servers_caller_is_the_user_only_behind_a_user_interface(lab, server, sent):
    pytest.importorskip(server)
    module, mail = pytest.importorskip(f"autogen.{server}"), Mail()
    origin_guard(arguments=TO).attach(
        agent := lab.agent("assistant", [READ, send_all()], functions=mail.tools)
    )
    if server == "ag_ui":
        say = ag_ui_client(module.AGUIStream(agent))
    else:
        say = a2a_client(module.A2aAgentServer(agent, url="http://agent.invalid").build())
    asyncio.run(say("thread", TASK))
    assert mail.sent == sent and len(lab.requests()) == 3
