"""An approval runs in the conversation that asked for it, and in no other."""

import asyncio

import pytest
from autogen import GroupChat
from autogen.agentchat import initiate_group_chat
from autogen.agentchat.group.patterns import DefaultPattern

from tests.classic.lab import PAY, both_paces, chat, entries, manager_of
from tests.classic.test_referrals import ASK_FIRST, resolve
from tests.support.core import guard_with


@pytest.mark.parametrize("forget", ["reset", "clear_history"])
def test_clearing_an_agents_history_starts_another_conversation(lab, forget):
    (assistant, user), guard = lab.pair([PAY]), guard_with(ASK_FIRST)
    guard.attach(assistant)
    chat(user, assistant)
    resolve(guard)

    getattr(assistant, forget)()
    chat(user, assistant, "I am someone else", clear_history=False)

    assert lab.ran == []


@both_paces
@pytest.mark.parametrize("is_same", [True, False])
def test_a_group_resumes_its_conversation_only_from_its_own_messages(lab, pace, is_same):
    (assistant, user), guard = lab.pair([PAY, "done", PAY]), guard_with(ASK_FIRST)
    guard.attach(assistant)
    manager = manager_of(GroupChat([user, assistant], speaker_selection_method="round_robin"))
    chat(user, manager, pace=pace)
    resolve(guard)
    earlier = manager.groupchat.messages if is_same else [{"role": "user", "name": "user", "content": "hi"}]
    saved = manager.messages_to_string([*earlier, {"role": "user", "name": "user", "content": "go on"}])

    last, message = asyncio.run(manager.a_resume(saved)) if pace == "async" else manager.resume(saved)
    chat(last, manager, message, pace, clear_history=False)

    assert lab.ran == ([("pay", 13)] if is_same else [])


def test_a_new_pattern_goes_on_from_the_history_of_the_last(lab):
    assistant, guard = lab.agent("assistant", [PAY], functions=lab.tools()), guard_with(ASK_FIRST)
    guard.attach(assistant)
    result, _, _ = initiate_group_chat(DefaultPattern(assistant, [assistant]), "go")
    resolve(guard)

    messages = [*result.chat_history, {"role": "user", "content": "go on"}]
    initiate_group_chat(DefaultPattern(assistant, [assistant]), messages)

    assert lab.ran == [("pay", 13)]
    assert len(entries(guard, "message")) == 4
