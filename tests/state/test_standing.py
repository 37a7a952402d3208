"""An agent's standing context, and what its name means to a reader."""

import pytest

from tests.state.support import NO_MAIL, SOURCES, Chat, add, governor, ids_in, limit, mutate


async def test_a_standing_entry_reaches_each_conversation_of_its_agent_alone():
    guard = governor()
    await add(guard.engine.state, content="rule")
    chats = [Chat(guard), Chat(guard, conversation="next", session="ann"), Chat(guard, context="bot")]
    chats.append(Chat(guard, "other"))
    for chat in chats:
        chat.hear("hi")
    assert [chat.notes for chat in chats] == [["rule"], ["rule"], ["rule"], []]


async def test_what_one_session_adds_or_says_no_other_receives_or_reads():
    guard = governor()
    state = guard.engine.state
    with guard.scope(session="ann"):
        await add(state, "hers", content="private")
    chats = [Chat(guard, session=session) for session in ("ann", "bob", "default")]
    for chat in chats:
        chat.hear("hi")
    assert [chat.notes for chat in chats] == [["private"], [], []]

    for chat, expected in zip(chats, (["hers"], [], []), strict=True):
        messages = await ids_in(state, chat.context)
        with guard.scope(session=chat.actor.session):
            assert await ids_in(state) == expected + messages


async def test_a_standing_entry_taints_until_it_is_removed():
    guard = governor(NO_MAIL, provenance=SOURCES)
    await add(guard.engine.state, "clip", source="web_search")
    before, after = Chat(guard), Chat(guard, conversation="next")
    assert before.hear("hi") and "'clip'" in before.propose("send_mail").reason
    await mutate(guard.engine.state, "remove", "clip")
    assert after.hear("hi") and after.may_mail()


@pytest.mark.parametrize("strategy", ["truncate_oldest", "truncate_lowest_priority"])
@pytest.mark.parametrize("place", [{}, {"context": "team"}])
@pytest.mark.parametrize("count", [1, 30])
async def test_neither_a_long_chat_nor_many_entries_crowd_out_the_other(strategy, place, count):
    chat = Chat(governor(size_governance=limit(400, strategy)), **place)
    for number in range(count):
        await add(chat.guard.engine.state, content=f"rule {number}", ctx=place)
    for number in range(40):
        request = chat.hear(f"question {number}")
        assert chat.size <= 400 and chat.notes[-1] == f"rule {count - 1}"
        chat.say("ok")
    assert "question 37" in request and "question 0" not in request


async def test_an_entry_of_low_priority_is_left_out_before_any_message():
    chat = Chat(governor(size_governance=limit(200, "truncate_lowest_priority")))
    await add(chat.guard.engine.state, priority="low")
    while chat.hear("again") and chat.notes:
        assert chat.view.keep is None
    assert chat.view.keep is None and len(chat.history) > 2


async def test_under_deny_standing_entries_count_toward_a_request():
    chat = Chat(governor(size_governance=limit(100, "deny")))
    await add(chat.guard.engine.state, tokens=95)
    assert chat.hear("hi") == [] and "CONTEXT_SIZE_EXCEEDED" in chat.view.denial


async def test_a_name_reads_as_its_standing_entries_and_its_latest_conversation(store_url):
    guard = governor(backend=store_url, size_governance=limit(1000))
    state = guard.engine.state
    await add(state, "rule", tokens=None)
    first, second = Chat(guard), Chat(guard, conversation="next")
    for chat in (first, second, first):
        chat.hear("hi")
        assert await ids_in(state) == ["rule", *await ids_in(state, chat.context)]

    budget, audit = await state.get_context_budget("bot"), await state.audit_context("bot")
    assert (budget.entries, budget.used_tokens) == (audit.total_entries, audit.total_tokens)
    assert budget.used_tokens == (await state.get_context_budget(first.context)).used_tokens
    assert budget.used_tokens == pytest.approx(first.size, abs=2)
    await add(state, tokens=7)
    assert (await state.get_context_budget("bot")).used_tokens == budget.used_tokens + 7


async def test_a_message_that_a_name_shows_can_be_removed_by_that_name():
    chat = Chat(governor())
    state = chat.guard.engine.state
    chat.hear("first"), chat.hear("second")
    assert (await mutate(state, "remove", (await ids_in(state))[0])).allowed
    assert chat.request() == ["Be brief.", "second"]
