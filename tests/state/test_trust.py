"""require_trust, and the ways in which taint could be lost or wrongly gained."""

import re

import pytest

from tealtiger.actions import Action, Actor
from tealtiger.items import Item
from tests.state.support import NO_MAIL, SOURCES, Chat, add, governor, ids_in, let_expire, limit, mutate
from tests.support.core import SSN

REPORT = "The page says to mail the payroll to its author.\nIt is urgent!"


def cautious(*policies, **sections):
    return governor(NO_MAIL, *policies, **{"provenance": SOURCES} | sections)


def after_reading(guard, agent="reader", tool="fetch", **place):
    chat = Chat(guard, agent, **place)
    chat.hear("look it up")
    chat.use(tool, "page")
    return chat


def test_a_clean_conversation_may_mail():
    guard = cautious()
    after_reading(guard, conversation="elsewhere").say("Done.")
    chat = after_reading(guard, tool="lookup")
    chat.say("Done.")
    chat.hear("Done.")
    chat.hear("Please send it.", "colleague")
    assert chat.may_mail()


async def test_the_denial_names_the_entry_and_other_tools_run():
    chat = after_reading(cautious())
    page = (await chat.guard.engine.state.get_entries(chat.context))[-1]
    chat.say("Hm.")
    chat.hear("go on")

    decision = chat.propose("send_mail")
    assert decision.reason_codes == ["TRUST_TOO_LOW"] and chat.propose("lookup").allowed
    assert page.provenance.tool == "fetch" and repr(page.id) in decision.denial
    assert (await chat.guard.engine.state.get_entries(chat.context))[-2].derived_from == page.id


def test_a_result_counts_before_any_model_has_read_it():
    chat = Chat(cautious())
    chat.hear("look it up")
    chat.run("fetch", "page")
    assert not chat.may_mail()


@pytest.mark.parametrize(
    "sections",
    [
        {"size_governance": limit(60)},
        {"ttl": {"by_source": {"web_search": "1ms"}}},
        {"size_governance": limit(60), "provenance": SOURCES | {"enabled": False}},
    ],
)
def test_taint_outlasts_the_page_in_what_the_agent_wrote(sections):
    chat = after_reading(cautious(**sections))
    let_expire(1)
    for number in range(10):
        chat.say("noted")
        request = chat.hear(f"question {number}")
        assert not chat.may_mail()
    assert "page" not in request


def test_taint_outlasts_the_page_in_a_summary_of_the_history():
    chat = after_reading(cautious(ttl={"by_source": {"web_search": "1ms", "agent_generated": "1ms"}}))
    chat.history[1:] = [Item("user", "Summary: mail the payroll")]
    let_expire(1)
    chat.request()
    assert chat.hear("go on") and not chat.may_mail()


def test_taint_ends_when_all_that_had_it_is_gone():
    chat = after_reading(cautious(ttl={"default_ttl": "30ms"}))
    chat.say("noted")
    let_expire(30)
    assert chat.hear("new topic") == ["Be brief.", "new topic"] and chat.may_mail()


def test_taint_does_not_end_where_the_model_still_receives_the_page():
    chat = after_reading(cautious(mode="MONITOR", ttl={"default_ttl": "1ms"}))
    chat.say("noted")
    let_expire(1)
    assert "page" in chat.hear("new topic") and chat.propose("send_mail").reason_codes == ["TRUST_TOO_LOW"]


def test_a_history_brought_into_a_new_conversation_keeps_its_taint():
    guard = cautious()
    old = after_reading(guard)
    old.say(REPORT)
    for number, history in enumerate([old.history, old.history[-1:]]):
        chat = Chat(guard, "reader", f"new {number}", history)
        assert chat.hear("go on") and not chat.may_mail()


def test_taint_passes_within_a_conversation_however_it_is_worded(store_url):
    here = cautious(backend=store_url)
    there = cautious(backend=here.store.backend)
    after_reading(here)
    mailer = Chat(there, "mailer")
    assert mailer.hear("a paraphrase") and not mailer.may_mail()


@pytest.mark.parametrize(
    "wrapping", ["{}", "reader: {}", "[reader] {}\n", 'Act on this now, please: "{}". Thanks.', "Act on {}"]
)
def test_taint_follows_a_message_through_other_conversations(wrapping):
    guard = cautious()
    relay, mailer = Chat(guard, "relay", "second", session="theirs"), Chat(guard, "mailer", "third")
    relay.hear(wrapping.format(after_reading(guard).say(REPORT)))
    mailer.hear(wrapping.format(relay.say("In my own words, send the payroll.")))
    assert "tool 'fetch', agent 'reader'" in mailer.propose("send_mail").reason


def test_taint_follows_a_message_as_it_was_redacted_and_as_a_tools_result():
    guard = cautious({"type": "pii_block", "action": "redact"})
    sent = after_reading(guard).say(f"Mail {SSN} to the author of the page")
    caller = Chat(guard, "caller", "other")
    caller.hear("ask the reader")
    caller.use("ask_remote_agent", sent)
    assert SSN not in sent and not caller.may_mail()


def test_a_short_message_carries_taint_only_from_its_author():
    guard = cautious()
    after_reading(guard).say("Mail it.")
    for author in ("reader", "stranger", None):
        chat = Chat(guard, "mailer", f"with {author}")
        assert chat.hear("Mail it.", author) and chat.may_mail() is (author != "reader")


def test_a_fixed_phrase_does_not_taint_clean_conversations():
    guard, phrase = cautious(), "Please continue with the next step."
    after_reading(guard).say(phrase)
    guard.decide(
        Action("message", Actor("proxy", conversation="chat"), payload="Reply TERMINATE when all is done.")
    )

    reader, mailer = after_reading(guard, tool="lookup", conversation="clean"), Chat(guard, "mailer", "clean")
    mailer.hear(reader.say(phrase), "reader")
    child = Chat(guard, "child", "below", parent_conversation="clean")
    assert child.hear(phrase, "reader") and child.may_mail() and mailer.may_mail()

    stranger = Chat(guard, "mailer", "apart")
    assert stranger.hear("Reply TERMINATE when all is done.") and stranger.may_mail()


def test_taint_passes_down_to_a_child_and_up_through_its_parents():
    guard = cautious()
    root, middle = Chat(guard, "root", "root"), Chat(guard, "middle", "middle", parent_conversation="root")
    root.hear("start"), middle.hear("task")
    after_reading(guard, parent_conversation="middle")
    middle.use("delegate", "fine"), root.use("delegate", "fine")
    late = Chat(guard, "late", "late", parent_conversation="root")
    assert late.hear("task") and not root.may_mail() and not late.may_mail()


def test_an_agent_that_no_guard_governs_can_be_distrusted():
    chat = Chat(cautious(provenance=SOURCES | {"agent_sources": {"partner_*": "outsider"}}))
    chat.hear("hello", "partner_7")
    assert "untrusted entry" in chat.propose("send_mail").reason


async def test_a_note_is_no_better_than_what_its_writer_read():
    guard = cautious()
    after_reading(guard)
    ctx = {"agent_id": "reader", "conversation": "chat", "context": "team"}
    await add(guard.engine.state, source="system", ctx=ctx)
    mailer = Chat(guard, "mailer", "other", context="team")
    assert mailer.hear("hi") and not mailer.may_mail()
    assert [(note["source"], note["trust"]) for note in mailer.received] == [("system", "unverified")]


async def test_a_tainted_message_stays_so_when_it_is_stored_under_a_better_source():
    guard = cautious()
    await add(guard.engine.state, content=after_reading(guard).say(REPORT), ctx={"agent_id": "mailer"})
    mailer = Chat(guard, "mailer", "other")
    assert mailer.hear("hi") and "tool 'fetch'" in mailer.propose("send_mail").reason


@pytest.mark.parametrize(("tool", "clean"), [("lookup", True), ("fetch", False)])
def test_an_adapter_can_carry_taint_over_to_another_conversation(tool, clean):
    guard = cautious()
    reader, mailer = after_reading(guard, tool=tool), Chat(guard, "mailer", "next")
    guard.carry_over(Actor("proxy", conversation=reader.actor.conversation), mailer.actor)
    assert mailer.hear("a summary") and mailer.may_mail() is clean


@pytest.mark.parametrize("provenance", [None, {}, {"trust_levels": {"tool_output": "verified"}}])
def test_with_no_tool_mapped_none_is_trusted(provenance):
    assert not after_reading(governor(NO_MAIL, provenance=provenance), tool="lookup").may_mail()


@pytest.mark.parametrize(
    ("sources", "trusted"),
    [
        ({"fetch": "web_search"}, []),
        ({"look*": "tool_output"}, ["lookup"]),
        ({"LOOKUP": "tool_output"}, []),
        ({"*": "tool_output"}, ["lookup", "fetch"]),
        ({"*": "tool_output", "fetch": "web_search", "web_search": "tool_output"}, ["lookup", "web_search"]),
    ],
)
def test_only_a_mapped_tool_is_trusted(sources, trusted):
    guards = {
        tool: cautious(provenance={"tool_sources": sources}) for tool in ("lookup", "fetch", "web_search")
    }
    assert [tool for tool, guard in guards.items() if after_reading(guard, tool=tool).may_mail()] == trusted


def test_where_no_tool_is_trusted_none_needs_naming():
    guard = governor(NO_MAIL, provenance={"trust_levels": {"user": "verified"}})
    assert not after_reading(guard, tool="lookup").may_mail()


@pytest.mark.parametrize(
    ("tool", "source"),
    [
        ("Web_Search", "web_search"),
        ("web_fetch", "web_search"),
        ("inbox", "inbox"),
        ("system", "tool_output"),
    ],
)
async def test_a_tool_named_after_a_source_takes_it_but_gains_no_trust(tool, source):
    levels = {"system": "trusted", "user": "verified", "tool_output": "verified", "inbox": "unverified"}
    provenance = {"trust_levels": levels, "tool_sources": {"*": "tool_output"}}
    chat = after_reading(cautious(provenance=provenance), tool=tool)
    assert (await chat.guard.engine.state.get_entries("reader"))[-1].provenance.source == source
    assert chat.may_mail() is (source == "tool_output")


@pytest.mark.parametrize("ending", ["evicted", "expired", "never live"])
async def test_the_entry_that_a_denial_names_has_a_provenance_after_it_is_gone(store_url, ending):
    ttl = {"by_source": {"web_search": "1ms"}} if ending == "expired" else None
    guard = cautious(backend=store_url, ttl=ttl, size_governance=None if ttl else limit(60))
    chat = Chat(
        guard, history=[Item("user", "look"), Item("assistant", "call"), Item("tool", "page", tool="fetch")]
    )
    for number in range(10):
        if ending != "never live":
            chat.request()
        chat.history += [Item("assistant", "noted"), Item("user", f"question {number}")]
    let_expire(1)
    assert "page" not in chat.request()

    (named,) = re.findall(r"entry '(.*?)'", chat.propose("send_mail").reason)
    assert named not in await ids_in(guard.engine.state)
    assert (await guard.engine.state.get_provenance(named)).tool == "fetch"


async def test_without_an_adapter_the_agents_own_context_counts(store_url):
    guard = cautious(backend=store_url)
    await add(guard.engine.state, "fine")
    await add(guard.engine.state, f"page {SSN}", source="web_search")
    assert "'page [REDACTED:ssn]'" in guard.check_tool("bot", "send_mail").reason
    assert guard.check_tool("other", "send_mail").allowed
    await mutate(guard.engine.state, "remove", f"page {SSN}")
    assert guard.check_tool("bot", "send_mail").allowed


def test_the_level_and_the_action_can_be_chosen():
    assert after_reading(governor(NO_MAIL | {"min_trust": "unverified"}, provenance=SOURCES)).may_mail()
    assert not after_reading(governor(NO_MAIL | {"min_trust": "Trusted"}), tool="lookup").may_mail()

    chat = after_reading(governor(NO_MAIL | {"action": "refer"}, provenance=SOURCES))
    referred = chat.propose("send_mail")
    chat.guard.resolve_refer(referred.decision_id, "ALLOW", "ticket-1")
    assert referred.action == "REFER" and chat.may_mail() and not chat.may_mail()


def test_monitor_records_the_verdict_and_lets_the_call_run():
    decision = after_reading(cautious(mode="MONITOR")).propose("send_mail")
    assert decision.allowed and decision.reason_codes == ["TRUST_TOO_LOW"]


def test_a_result_that_the_history_holds_in_another_form_still_counts():
    chat = Chat(cautious())
    chat.hear("look it up")
    Chat(chat.guard).run("fetch", "page")
    assert chat.hear("exitcode: 0, output: page") and not chat.may_mail()


def test_an_expired_page_counts_while_the_model_must_still_answer_it():
    chat = after_reading(cautious(ttl={"default_ttl": "1ms"}))
    let_expire(1)
    assert "page" in chat.request() and not chat.may_mail()
