"""What a model receives, turn by turn."""

import gc
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tealtiger import TealEngine, TealState, tokens
from tealtiger.cache import BoundedCache
from tealtiger.checks.context import tables
from tealtiger.items import Item, tokens_of
from tests.state.support import Chat, add, governor, ids_in, let_expire, limit, mutate
from tests.support.core import SSN, DrivenGuard, entries_with, stored_bytes

LONG = "many words " * 200


def talk(chat, turns):
    for number in range(turns):
        chat.hear(f"question {number}")
        chat.use("lookup", "found", "found")
        chat.say("ok")


def added_in(guard):
    return sum(entry.metadata["added_count"] for entry in entries_with(guard, "CONTEXT_TURN"))


@settings(max_examples=40)
@given(
    st.sampled_from(["deny", "truncate_oldest", "truncate_lowest_priority"]),
    st.lists(st.tuples(st.sampled_from(["ask", "use", "cut", "move"]), st.integers(1, 40)), max_size=30),
)
def test_any_request_fits_and_is_whole_and_nothing_comes_back(strategy, steps):
    guard = governor(size_governance=limit(120, strategy), mutations={"max_entries": 9})
    chat, gone = Chat(guard), []
    chat.hear("hello")
    for number, (step, size) in enumerate(steps):
        if step == "ask":
            chat.say("ok")
            chat.hear(f"{number} " + "word " * size)
        elif step == "use":
            chat.history += [Item("assistant", "call", key=str(number))]
            chat.history += [Item("tool", "word " * size, tool="t", key=str(number))] * (1 + size % 2)
        elif step == "cut" and (
            starts := [i for i, item in enumerate(chat.history) if item.role == "user"][1:]
        ):
            del chat.history[1 : starts[0]]
        else:
            chat.guard = governor(backend=guard.store.backend, size_governance=limit(120, strategy))
        if not chat.request():
            continue
        question = next(item for item in reversed(chat.history) if item.role == "user")
        assert sum(map(tokens_of, chat.sent)) <= 120
        assert chat.sent[0].role == "system" and question in chat.sent and chat.sent[-1] is chat.history[-1]
        sent, whole = (Counter(item.key for item in items if item.key) for items in (chat.sent, chat.history))
        assert all(count == whole[key] for key, count in sent.items())
        assert not any(item in gone for item in chat.sent if item.text != "ok")
        gone += [item for item in chat.history if item not in chat.sent]


def test_what_was_evicted_stays_gone_in_another_process(shared_url):
    chat = Chat(governor(backend=shared_url, size_governance=limit(100)))
    talk(chat, 8)
    before = chat.hear("last")
    roomy = governor(backend=shared_url, size_governance=limit(10_000))

    assert Chat(roomy, history=chat.history).request() == before and "question 0" not in before
    assert added_in(roomy) == len(chat.history) - 1


def test_two_processes_take_turns(shared_url):
    guards = [governor(backend=shared_url, size_governance=limit(100)) for _ in range(2)]
    chat, alone = Chat(guards[0]), Chat(governor(size_governance=limit(100)))
    for number in range(12):
        chat.guard = guards[number % 2]
        assert chat.hear("again") == alone.hear("again")
        chat.say("ok"), alone.say("ok")


@pytest.mark.parametrize("window", [100, 4])
def test_equal_messages_are_separate_entries(window):
    chat = Chat(governor())
    for number in range(6):
        chat.hear("yes")
        chat.say(f"answer {number}")
        chat.history = chat.history[-window:]
    assert added_in(chat.guard) == 11


def test_two_histories_in_one_conversation_keep_their_messages():
    guard = governor()
    chats = [Chat(guard, history=[Item("user", opening)]) for opening in ("from Ann", "from Bob")]
    for number in range(6):
        for side, chat in enumerate(chats):
            assert chat.hear(f"yes {side}") == [item.text for item in chat.history]
            chat.say(f"answer {side} {number}")
    assert added_in(guard) == sum(len(chat.history) - 1 for chat in chats)


def test_an_expired_result_takes_its_call_along_and_stays_gone():
    chat = Chat(governor(ttl={"by_source": {"tool_output": "1ms"}}))
    chat.hear("first")
    chat.use("lookup", "stale")
    let_expire(1)
    assert chat.request()[-2:] == ["call lookup", "stale"], "The model has yet to answer this."
    chat.say("ok")
    assert chat.hear("second") == chat.request() == ["Be brief.", "first", "ok", "second"]


def test_a_reply_is_as_old_as_the_request_that_it_answered():
    chat = Chat(governor(ttl={"default_ttl": "30ms"}))
    chat.hear("first")
    chat.say("old news")
    let_expire(30)
    assert chat.hear("second") == ["Be brief.", "second"]


async def test_messages_are_entries_that_can_be_removed_but_not_rewritten():
    chat = Chat(governor(provenance={"tool_sources": {"web_*": "web_search"}}))
    state = chat.guard.engine.state
    chat.hear("first")
    chat.use("Web_Get", "page")
    chat.hear("second", "colleague")
    records = [entry.provenance for entry in await state.get_entries(chat.context)]
    assert [(record.source, record.trust_level, record.tool, record.added_by) for record in records] == [
        ("user", "verified", None, "bot"),
        ("agent_generated", "unverified", None, "bot"),
        ("web_search", "unverified", "Web_Get", "bot"),
        ("agent_generated", "unverified", None, "colleague"),
    ]

    page, ctx = records[2].entry_id, {"conversation": "chat"}
    assert (await mutate(state, "update", page, content="x", ctx=ctx)).reason_codes == ["ENTRY_READ_ONLY"]
    await mutate(state, "remove", page, ctx=ctx)
    assert chat.request() == ["Be brief.", "first", "second"]


@pytest.mark.parametrize("strategy", ["deny", "truncate_oldest"])
def test_a_question_that_cannot_fit_is_denied_and_the_chat_goes_on(strategy):
    chat = Chat(governor(size_governance=limit(100, strategy)))
    chat.hear("first")
    chat.say("ok")
    for _ in range(2):
        chat.history[3:] = []
        assert chat.hear(LONG) == [] and "CONTEXT_SIZE_EXCEEDED" in chat.view.denial
    assert chat.guard.audit_trail[-1].decision_id in chat.view.denial
    assert chat.hear("shorter") == ["Be brief.", "first", "ok", "shorter"]


def test_deny_never_truncates_and_a_prompt_counts():
    chat = Chat(governor(size_governance=limit(100, "deny")))
    requests = [chat.hear("another question") for _ in range(30)]
    allowed = [len(request) for request in requests if request]
    assert allowed == list(range(2, len(allowed) + 2)) and requests[-1] == [] and len(allowed) > 3
    assert Chat(chat.guard, "verbose", history=[Item("system", LONG)]).hear("hi") == []


def test_deny_lets_go_of_what_the_history_itself_dropped():
    chat = Chat(governor(size_governance=limit(100, "deny")))
    for number in range(30):
        chat.history = chat.history[-2:]
        assert chat.hear(f"question {number}")


def test_a_request_with_part_of_the_history_does_not_cost_the_newest_messages():
    chat = Chat(governor(size_governance=limit(100)))
    talk(chat, 8)
    before = chat.hear("last")
    older = [item for item in chat.sent[:-1] if item.role != "system"]
    Chat(chat.guard, history=[Item("system", "Summarise this for me, please."), *older]).request()
    chat.say("ok")
    assert chat.hear("next")[-3:] == [before[-1], "ok", "next"]


def test_a_result_that_can_never_fit_is_withheld():
    chat = Chat(governor(size_governance=limit(300)))
    chat.hear("first")
    assert "CONTEXT_SIZE_EXCEEDED" in chat.use("lookup", LONG)[-1]


def test_max_entries_evicts_in_a_chat():
    chat = Chat(governor(size_governance=limit(10_000), mutations={"max_entries": 3}))
    assert [chat.hear(str(number)) for number in range(9)][-1] == ["Be brief.", "6", "7", "8"]


@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR"])
async def test_other_modes_only_record(mode):
    chat = Chat(governor(mode=mode, size_governance=limit(100)), context="team")
    await add(chat.guard.engine.state, ctx={"context": "team"})
    talk(chat, 5)
    assert chat.use("lookup", LONG) == [item.text for item in chat.history] and chat.view.shared is None
    assert entries_with(chat.guard, "CONTEXT_EVICTED") and entries_with(chat.guard, "CONTEXT_SIZE_EXCEEDED")


async def test_a_frozen_agents_turn_changes_nothing():
    chat = Chat(governor(mode="OBSERVE"))
    chat.guard.freeze("bot")
    assert chat.hear("hi") == [] and "AGENT_FROZEN" in chat.view.denial
    assert await chat.guard.engine.state.list_contexts() == {}


async def test_conversations_are_apart_and_each_guard_uses_its_own_store():
    engine = TealEngine(modules=[TealState()])
    guard, other = DrivenGuard(engine), DrivenGuard(engine)
    await add(engine.state, content="private", ctx={"conversation": "chat"})
    chats = [Chat(guard), Chat(guard, conversation="next"), Chat(guard, session="theirs"), Chat(other)]
    for chat in chats:
        chat.hear("hi")
    assert [chat.notes for chat in chats] == [["private"], [], [], []]


def test_a_turn_is_one_commit_and_counts_only_what_is_new(monkeypatch):
    chat = Chat(governor(size_governance=limit(200)))
    talk(chat, 20)
    backend, counted, commits = chat.guard.store.backend, [], []
    monkeypatch.setattr(tokens, "_count", lambda text: counted.append(text) or 5)
    monkeypatch.setattr(tokens, "_counts", BoundedCache(1000))
    monkeypatch.setattr(
        backend, "commit", lambda batch, real=backend.commit: commits.append(1) or real(batch)
    )
    chat.hear("new")
    assert len(commits) == 1
    Chat(governor(backend=backend), history=chat.history).hear("newer")
    assert counted == ["ok", "new", "Be brief.", "newer"]


def test_no_message_is_stored_or_kept_alive(shared_url, tmp_path):
    class Text(str):
        pass

    chat = Chat(governor(backend=shared_url))
    chat.hear(Text(f"my number is {SSN}"))
    chat.history = chat.sent = []
    assert SSN.encode() not in stored_bytes(shared_url, tmp_path)
    assert not any(type(thing) is Text for thing in gc.get_objects())


async def test_an_idle_conversation_is_forgotten(store_url, monkeypatch):
    monkeypatch.setattr(tables, "IDLE_MS", 1)
    chat = Chat(governor(backend=store_url))
    chat.hear("hi")
    let_expire(1)
    assert await ids_in(chat.guard.engine.state, chat.context) == []
    for table in (tables.CONTEXTS, tables.ENTRIES, tables.SLOTS, tables.SEEN, tables.LATEST):
        assert list(chat.guard.store.scan(table)) == []
    assert chat.hear("back") == ["Be brief.", "hi", "back"]


async def test_a_message_never_evicts_an_entry_of_higher_priority():
    chat = Chat(governor(size_governance=limit(100, "truncate_lowest_priority")))
    await add(chat.guard.engine.state, "rule", 95, priority="high", ctx={"conversation": "chat"})
    assert chat.hear("hi") == [] and await ids_in(chat.guard.engine.state, chat.context) == ["rule"]


async def test_a_process_does_not_remember_the_text_of_an_entry_that_it_sent():
    chat = Chat(governor())
    state = chat.guard.engine.state
    await add(state, content=SSN, ctx={"conversation": "chat"})
    assert chat.hear("hi") and SSN in chat.view.shared
    assert SSN not in repr([vars(chat.guard._pipeline.context), chat.guard.store.cache])
