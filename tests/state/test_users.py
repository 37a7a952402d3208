"""Clients choose a conversation's name, so two users may have the same one."""

import pytest
from msgspec.structs import replace

from tealtiger.actions import Action
from tealtiger.items import Item
from tests.state.support import SOURCES, Chat, add, governor, limit
from tests.state.test_trust import after_reading, cautious
from tests.support.core import guard_with

ANA, BO = (("user", "ana"),), (("user", "bo"),)


@pytest.mark.parametrize("label", ["user", "customer"])
async def test_a_conversations_entries_reach_only_their_own_labels(label):
    guard = governor(size_governance=limit(500, "deny"))
    ana, bo, nobody = (Chat(guard, labels=labels) for labels in (((label, "ana"),), ((label, "bo"),), ()))
    with guard.scope(conversation="chat", labels={label: "ana"}):
        await add(guard.engine.state, "address", content="She lives in Oslo.", tokens=400)

    assert all(chat.hear("hello") for chat in (ana, bo, nobody))
    assert (ana.notes, bo.notes, nobody.notes) == (["She lives in Oslo."], [], [])
    with guard.scope(conversation="chat", labels={label: "bo"}):
        assert (await add(guard.engine.state, "address", tokens=400)).allowed
        assert {entry.content for entry in await guard.engine.state.get_entries("bot")} == {None, "text"}


def test_one_users_taint_neither_stops_another_nor_is_lifted_by_them():
    guard = cautious()
    ana, bo = after_reading(guard, labels=ANA), after_reading(guard, tool="lookup", labels=BO)
    bo.say("Done.")
    bo.hear("Send it.")

    assert bo.may_mail() and not ana.may_mail()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((("request", "1"), *ANA), (("request", "2"), *ANA)),
        ((("request", "1"),), (("request", "2"),)),
        (ANA, ()),
        ((), ANA),
    ],
)
def test_other_labels_shed_no_taint(before, after):
    guard = cautious()
    first, second = after_reading(guard, "bot", labels=before), Chat(guard, labels=after)
    assert not second.may_mail()

    second.hear("A summary of the page.")

    assert not second.may_mail() and not first.may_mail()


def test_taint_follows_a_history_that_another_user_goes_on_with():
    guard = cautious()
    after_reading(guard, "bot", labels=ANA)
    bo = Chat(guard, history=[Item("user", "A summary of the page.")], labels=BO)

    bo.hear("Send it.")

    assert not bo.may_mail()


def test_a_child_that_is_given_the_user_shares_taint_with_its_parent():
    guard = cautious()
    parent, place = Chat(guard), {"conversation": "child", "parent_conversation": "chat", "labels": ANA}
    parent.hear("go")
    after_reading(guard, **place)
    assert not parent.may_mail()

    after_reading(guard := cautious())
    assert not Chat(guard, **place).may_mail()


def test_loop_counts_are_each_users_own():
    guard = guard_with({"type": "loop_limit", "max_repeats": 2})

    def searches(user):
        with guard.scope(conversation="chat", labels={"user": user}):
            return guard.check_tool("bot", "search").allowed

    assert [searches(user) for user in ("ana", "ana", "bo", "ana", "bo")] == [True, True, True, False, True]


def test_one_users_calls_can_close_a_tool_for_another_but_not_open_one():
    guard = guard_with(
        {"type": "sequence", "tools": ["refund"], "requires": ["verify"]},
        {"type": "sequence", "tools": ["post"], "not_after": ["verify"]},
    )

    def calls(labels, *tools, conversation="chat"):
        chat, allowed = Chat(guard, conversation=conversation, labels=labels), []
        for tool in tools:
            allowed.append((call := chat.propose(tool)).allowed)
            if call.allowed:
                guard.decide(Action("tool_result", chat.actor, tool, "Done.", call=call))
        return allowed

    assert calls(ANA, "verify", "refund", "post") == [True, True, False]
    assert calls((*ANA, ("request", "2")), "refund", "post") == [True, False]
    assert calls(BO, "refund", "post") == [False, False]
    assert calls((), "verify", conversation="other") + calls(BO, "post", conversation="other") == [
        True,
        False,
    ]


def test_what_one_user_wrote_is_no_origin_for_another():
    guard = governor(
        {"type": "require_origin", "tools": ["mail"], "arguments": {"to": ["user"]}}, provenance=SOURCES
    )
    ana, bo = (after_reading(guard, labels=labels).actor for labels in (ANA, BO))
    writer = replace(bo, agent="user", role="user")
    guard.decide(Action("message", writer, payload="Mail it to bo@shop.example", from_person=True))

    mails = [
        guard.decide(Action("tool_call", actor, "mail", {"to": "bo@shop.example"})) for actor in (ana, bo)
    ]

    assert [mail.reason_codes for mail in mails] == [["ORIGIN_UNKNOWN"], []]
