import asyncio
import json
import re

import pytest

from ag2_tealtiger.testing import Call
from tealtiger.display import json_lines, printable
from tests.cli.support import (
    HOSTILE,
    HOSTILE_AS_SHOWN,
    REFER_PAYMENTS,
    clerk,
    in_child,
    on_terminal,
    refer,
    tealtiger,
)
from tests.support.core import entries_with, guard_with, race


def take_a_turn(script):
    """What a new guard and agent pay in a named conversation, and what their model is sent."""
    paid = []
    with guard_with(REFER_PAYMENTS) as guard, guard.scope(conversation="invoice-7"):
        agent, model = clerk(guard, script, paid)
        asyncio.run(agent.ask("Go on." if script else ""))
    return paid, json.dumps(model.requests)


def test_referred_in_one_process_approved_in_a_second_and_run_once_among_eight(guard):
    [(paid, _)] = race(1, take_a_turn, [Call("pay", {"amount": 500})])
    assert paid == []
    [receipt] = tealtiger("referrals", "list", "--json").json
    assert in_child("referrals", "approve", receipt["decision_id"], "--by", "on-call").code == 0

    turns = race(8, take_a_turn, [])

    assert sorted(paid for paid, _ in turns) == [[]] * 7 + [[500]]
    assert [paid for paid, sent in turns if "Paid 500." in sent] == [[500]]
    story = tealtiger("audit", "tail", "--decision", receipt["decision_id"], "--json").json_lines
    assert [(e["teec"]["execution_outcome"], e["teec"]["approval_id"]) for e in story] == [
        ("pending", None),
        ("approved", "on-call"),
        ("allowed", "on-call"),
    ]


def referred_payment(guard):
    take_a_turn([Call("pay", {"amount": 500})])
    return guard.pending_referrals()[0].decision_id


def test_edited_arguments_are_what_runs(local_guard):
    edit = ["--arguments", '{"amount": 50}', "--note", "capped"]
    ran = tealtiger("referrals", "approve", referred_payment(local_guard), "--by", "on-call", *edit)
    assert re.search(r'Arguments.*"amount": 500.*Edited to.*"amount": 50\n', ran.out, re.DOTALL)
    assert take_a_turn([])[0] == [50]
    assert entries_with(local_guard, "REFER_RESOLVED")[0].reason == "capped"


def test_a_rejection_reaches_the_agent_and_cannot_be_overturned(local_guard):
    referral = referred_payment(local_guard)
    assert tealtiger("referrals", "deny", referral, "--by", "first", "--note", "Wrong account.").code == 0
    late = tealtiger("referrals", "approve", referral, "--by", "second", "--json")
    assert (late.code, late.out) == (5, "")
    assert "already rejected by 'first'" in late.err
    paid, sent = take_a_turn([])
    assert paid == []
    assert "Wrong account." in sent
    assert tealtiger("referrals", "list").out == "No referrals are waiting.\n"
    assert tealtiger("referrals", "show", "no-such-id").code == 5


@pytest.mark.parametrize(("typed", "code", "waiting"), [("\n", 1, 1), ("y\n", 0, 0)])
def test_on_a_terminal_all_arguments_are_shown_before_the_question(local_guard, typed, code, waiting):
    arguments = {"memo": "pad " * 500 + "界" * 100 + "; and the rest", "to": HOSTILE}
    ran = on_terminal("referrals", "approve", refer(local_guard, arguments), "--by", "me", typed=typed)
    assert (ran.code, len(local_guard.pending_referrals())) == (code, waiting)
    shown = re.sub(r"\x1b\[0m", "", ran.out[ran.out.index("Arguments") : ran.out.index("Approve this?")])
    first, *others = shown.splitlines()
    assert all(line.startswith(" " * 14) and len(line) + line.count("界") <= 80 for line in others)
    assert json.loads("".join(line[14:] for line in [first, *others])) == arguments


@pytest.mark.parametrize(
    "command", ["status", "budget show", "referrals list", "referrals show", "audit tail"]
)
def test_agent_written_text_stays_text(local_guard, command):
    with local_guard.scope(session=HOSTILE, conversation=HOSTILE):
        referral = refer(local_guard, {HOSTILE: HOSTILE}, agent=HOSTILE, tool="pay" + HOSTILE)
    local_guard.freeze(HOSTILE, HOSTILE)
    arguments = [*command.split(), *([referral] if command == "referrals show" else [])]
    for ran in (tealtiger(*arguments), tealtiger(*arguments, "--json")):
        assert HOSTILE_AS_SHOWN in ran.out
        assert all(line.isprintable() and not line.startswith("FORGED") for line in ran.out.split("\n"))
        assert "\ufe0f" not in ran.out


def test_escaped_arguments_read_back_as_the_same_value():
    every_character = "".join(map(chr, range(0xD800))) + "\U000e0100 \ud800 \\n \U0010ffff"
    shown = [printable(line) for line in json_lines({"text": every_character})]
    assert all(line.isprintable() for line in shown)
    assert json.loads("\n".join(shown)) == {"text": every_character}
    assert printable("Zoë 界 مرحبا") == "Zoë 界 مرحبا"


def test_json_stays_valid_around_a_number_that_json_lacks(local_guard):
    referral = refer(local_guard, {"amount": float("inf")})
    assert tealtiger("referrals", "show", referral, "--json").json["tool_arguments"] == {"amount": "Infinity"}


def test_an_approval_is_listed_revoked_and_looked_up(local_guard):
    with local_guard.scope(labels={"user": "u-17"}):
        first, second = (refer(local_guard, {"amount": amount}) for amount in (500, 600))
    assert f"--after {first}" in tealtiger("referrals", "list", "-n", 1).out
    assert len(tealtiger("referrals", "list", "--after", first, "--label", "user=u-17", "--json").json) == 1
    assert tealtiger("referrals", "list", "--label", "user=other", "--json").json == []

    tealtiger("referrals", "approve", second, "--by", "ana")
    assert "1 approval not yet used" in tealtiger("status").out
    assert [each["decision_id"] for each in tealtiger("referrals", "list", "--approved", "--json").json] == [
        second
    ]
    assert tealtiger("referrals", "revoke", second, "--by", "bo").code == 0

    status = tealtiger("referrals", "status", second, "--json").json
    assert (status["state"], status["by"], status["revoked_by"]) == ("revoked", "ana", "bo")
    assert re.search(r"State +revoked", tealtiger("referrals", "status", second).out)
    again = tealtiger("referrals", "approve", second, "--by", "ana")
    assert again.code == 5 and "revoked by 'bo'" in again.err


def test_an_edit_with_a_mistyped_key_is_refused(local_guard):
    referral_id = referred_payment(local_guard)
    ran = tealtiger("referrals", "approve", referral_id, "--by", "ana", "--arguments", '{"ammount": 50}')
    assert ran.code != 0 and "Did you mean 'amount'?" in ran.err
    assert local_guard.referral_status(referral_id).state == "pending"
