"""The commands for a service with many users: limits, freezes of labels, pushes and checked approvals."""

import getpass
import json
import os
from typing import Literal

import pytest
from msgspec.structs import replace

from tealtiger import TealEngine
from tealtiger.actions import read_row
from tealtiger.audit import index
from tealtiger.checks.running import SETS
from tealtiger.policies.base import Policy
from tealtiger.store.tables import DAY_MS
from tests.cli.support import REFER_PAYMENTS, refer, tealtiger
from tests.support.core import entries_with, guard_with, spend

MONTHLY = {"type": "cost_limit", "id": "monthly", "max": 5, "per": "user", "period": "month"}
CEILING = {"type": "condition", "id": "ceiling", "when": "args.amount > 1000"}


def spend_as(guard, user, dollars):
    with guard.scope(labels={"user": user}):
        return spend(guard, dollars).allowed


def test_a_users_limit_is_listed_raised_reset_and_forgotten(guard):
    guard.engine = TealEngine([MONTHLY])
    assert spend_as(guard, "ann", 5) and spend_as(guard, "Bob", 1) and not spend_as(guard, "ann", 1)
    top = tealtiger("spending", "--per", "user", "--json").json["spenders"]
    assert [tuple(each.values()) for each in top] == [("ann", 5, 5, "limit reached"), ("Bob", 1, 1, "")]
    assert tealtiger("spending", "--per", "user", "--search", "bO").out.split()[-3:] == [
        "Bob",
        "$1.00",
        "$1.00",
    ]
    assert "monthly budget of $5.00 for each user" in tealtiger("limit", "list").out

    ann = ("--label", "user=ann")
    assert "$7.00 (its own)" in tealtiger("limit", "set", "monthly", "7", *ann).out
    assert spend_as(guard, "ann", 2)
    [listed] = tealtiger("limit", "list", *ann, "--json").json
    assert (listed["overrides"], [each["used"] for each in listed["sharers"]]) == (1, [7])
    assert tealtiger("limit", "set", "monthly", "none", *ann, "--json").json["limit"] == 5
    assert tealtiger("limit", "reset", "monthly", *ann, "--json").json["used"] == 0
    assert spend_as(guard, "ann", 3)
    assert tealtiger("forget", *ann, "--yes", "--json").json["removed"] > 0
    assert tealtiger("limit", "show", "monthly", *ann, "--json").json["used"] == 0

    guard.engine = TealEngine([REFER_PAYMENTS])
    spend(guard, 1)
    assert tealtiger("limit", "list", "--json").json == []


def test_a_tool_and_a_label_are_frozen(local_guard):
    assert tealtiger("freeze", "--tool", "read", "--by", "ana").out == "Froze the tool 'read'.\n"
    tealtiger("freeze", "--tool", "read", "--label", "user=ann")
    assert local_guard.check_tool("coder", "read").reason_codes == ["TOOL_FROZEN"]
    assert "the tool 'read' for user 'ann'" in tealtiger("status").out
    assert (
        "because of the freeze on the tool 'read'"
        in tealtiger("unfreeze", "--tool", "read", "--label", "user=ann").err
    )
    assert tealtiger("unfreeze", "--tool", "READ").err == ""
    assert "no freeze on user 'bo'" in tealtiger("unfreeze", "--label", "user=bo").err
    assert local_guard.check_tool("coder", "read").allowed


def test_every_act_records_who_did_it(local_guard, monkeypatch, tmp_path):
    monkeypatch.delenv("SUDO_USER", raising=False)
    (tmp_path / "p.json").write_text(json.dumps({"policies": [MONTHLY]}))
    ids = [refer(local_guard, {"n": number}) for number in range(2)]
    spend_as(guard_with(MONTHLY), "ann", 1)
    for command in [
        *("freeze a", "unfreeze a", "budget set coder 9", "budget reset coder"),
        *("limit set monthly 1 --label user=ann", "limit reset monthly --label user=ann"),
        *("forget --label user=ann -y", "policy push p.json", "policy rollback 1"),
        *(f"referrals approve {ids[0]}", f"referrals revoke {ids[0]}", f"referrals deny {ids[1]}"),
        *("budget prune --before 0s -y", "audit prune --keep 1 -y"),
    ]:
        assert tealtiger(*command.split()).code == 0
        assert local_guard.audit_trail[-1].metadata["by"] == getpass.getuser(), command
    tealtiger("freeze", "b", "--by", "pager")
    assert "by 'pager'" in tealtiger("audit", "tail", "-n", 1).out


def test_policies_are_pushed_counted_and_rolled_back(guard, tmp_path):
    watch = {"type": "condition", "id": "watch", "when": "args.amount > 10", "action": "flag"}
    for name, policies in {"a.json": [CEILING, watch, REFER_PAYMENTS], "b.json": [], "c.json": [{}]}.items():
        (tmp_path / name).write_text(json.dumps({"policies": policies}))
    follower, trial = guard_with(follow_policies=True), guard_with(CEILING, mode="MONITOR")
    assert not follower.check_tool("coder", "pay", {"amount": 1}).allowed
    assert "none have been pushed" in tealtiger("policy", "running").out
    trial.check_tool("critic", "pay", {"amount": 2000})
    assert "1 process will not take this up" in tealtiger("policy", "push", "a.json").err
    follower.check_tool("coder", "pay", {"amount": 2000})
    follower.resolve_refer(refer(follower, {"amount": 5}), "ALLOW", by="ana")
    assert follower.check_tool("clerk", "pay", {"amount": 5}).allowed
    assert "in MONITOR, so not enforced" in tealtiger("audit", "tail", "--agent", "critic").out
    assert "policy 'ceiling'" in tealtiger("audit", "tail", "--agent", "coder", "-n", 1).out

    counts = {
        each["policy_id"]: list(each.values())[2:] for each in tealtiger("policy", "report", "--json").json
    }
    assert [counts[name] for name in ("ceiling", "payments", "watch")] == [
        [1, 0, 0, 0, 1],
        [0, 2, 0, 0, 0],
        [0, 0, 0, 1, 0],
    ]
    assert not any(
        each["denied"] for each in tealtiger("policy", "report", "--since", "2999-01-01", "--json").json
    )
    running = tealtiger("policy", "running", "--json").json
    assert {(s["version"], p["pid"], p["mode"]) for s in running for p in s["processes"]} == {
        (1, os.getpid(), "ENFORCE"),
        (None, os.getpid(), "MONITOR"),
    }

    assert tealtiger("policy", "push", "c.json").code == 2
    tealtiger("policy", "push", "b.json")
    assert follower.check_tool("coder", "pay", {"amount": 2000}).allowed
    assert "restores version 1" in tealtiger("policy", "rollback").out
    assert not follower.check_tool("coder", "pay", {"amount": 2000}).allowed
    assert [each["restores"] for each in tealtiger("policy", "history", "--json").json] == [None, None, 1]
    assert TealEngine.from_json(tealtiger("policy", "history", 1).out).digest == follower.engine.digest


def approve(referral, *more):
    return tealtiger("referrals", "approve", referral, *more)


def test_an_edit_is_checked_against_the_set_that_will_judge_it(guard):
    total = {"type": "total_limit", "id": "total", "tool": "pay", "argument": "amount", "max": 700}
    guard.push_policies(TealEngine([REFER_PAYMENTS]))
    follower = guard_with(follow_policies=True)
    referral = refer(follower, {"amount": 900, "account": 12345678})
    guard.push_policies(TealEngine([REFER_PAYMENTS, CEILING, total]))
    entries = len(guard.audit_trail)

    assert "refused. ceiling:" in approve(referral, "--arguments", '{"amount": 1001}', "--force").err
    assert "would be blocked. total:" in approve(referral).err
    assert (guard.referral_status(referral).state, len(guard.audit_trail)) == ("pending", entries)
    edit = {"amount": 700, "account": 87654321}
    assert approve(referral, "--arguments", json.dumps(edit)).code == 0
    assert follower.check_tool("clerk", "pay", edit).allowed  # So the check used up none of the total.
    assert entries_with(guard, "REFER_RESOLVED")[0].metadata["edited_numbers"] == {"amount": [900, 700]}
    assert "Edited account, amount from 900 to 700." in tealtiger("audit", "tail").out


def test_an_approval_that_could_not_run_needs_force(local_guard):
    guard = guard_with(REFER_PAYMENTS, tool_costs={"pay": 2})
    referral = refer(guard, {})
    guard.set_budget("clerk", 1)
    ran = approve(referral)
    assert ran.code == 2 and "cannot cover this call's $2.00" in ran.err
    assert approve(referral, "--force").code == 0


class Vetting(Policy):
    type: Literal["vetting"] = "vetting"
    key: str

    def check(self, action):
        return None


def test_a_policy_of_the_users_own_is_named_but_not_stored(local_guard):
    guard = guard_with(REFER_PAYMENTS, Vetting(id="vetting", key="hunter2"))
    ran = approve(refer(guard, {}), "--arguments", '{"a": 1}')
    assert ran.code == 0 and "own program can check this edit against: vetting" in ran.err
    [(_, stored)] = guard.store.backend.scan("tealpolicysets")
    assert b"hunter2" not in stored.value


def test_many_are_rejected_and_a_changed_note_is_told(local_guard):
    ids = [refer(local_guard, {"n": n}, agent=agent) for n, agent in enumerate("aabc")]
    ran = tealtiger("referrals", "deny", "--all", "-y", "--agent", "a", "--note", "Ask finance@example.com")
    assert ran.out == "Rejected 2 referrals.\n"
    assert f'The agent gets: "{local_guard.referral_status(ids[0]).note}"' in ran.err
    ran = tealtiger("referrals", "deny", ids[0], ids[2])
    assert ran.code == 5 and "already rejected" in ran.err
    assert local_guard.pending_referral_ids() == [ids[3]]


@pytest.mark.parametrize("field", ["max_per_agent", "max_per_session", "max_per_day"])
@pytest.mark.parametrize(("mode", "state"), [("ENFORCE", "out of budget"), ("MONITOR", "over budget")])
def test_an_agent_under_a_spent_policy_is_not_active(local_guard, field, mode, state):
    guard = guard_with({"type": "cost_limit", field: 2, "agents": ["coder"]}, mode=mode)
    spend(guard, 1.5)
    spend(guard, 1, "critic")
    assert [each["state"] for each in tealtiger("status", "--json").json["agents"]] == [state, "active"]


def test_an_edit_is_not_passed_in_silence_when_the_policies_are_missing(local_guard):
    referral = refer(local_guard, {})
    local_guard.store.transact(lambda tx: tx.delete(SETS, local_guard.engine.digest))
    assert "which the store does not have" in approve(referral, "--arguments", '{"a": 1}').err


def test_spending_reads_only_the_days_that_it_shows(guard, monkeypatch):
    guard.engine = TealEngine([{"type": "cost_limit", "max_per_agent": 2}])
    assert spend_as(guard, "ann", 2)
    paid = next(row for _, line in guard.store.backend.read_log(1, 9) if (row := read_row(line)).cost)
    monkeypatch.setattr(index, "PAGE", 1)
    for ago in (9, 8, 7, 1, 0):
        guard.store.transact(lambda tx, ago=ago: tx.log(replace(paid, timestamp_ms=tx.now - ago * DAY_MS)))
    pages, read_lines = [], index.read_lines
    monkeypatch.setattr(index, "read_lines", lambda *given: pages.append(given[1]) or read_lines(*given))

    def shown(*options):
        pages.clear()
        [line] = tealtiger("spending", *options, "--json").json["spenders"]
        return line["total"], line["state"], len(pages)

    assert shown() == (2, "out of budget", 3)
    assert shown("--per", "user", "--days", "2") == (4, "", 3)
    assert shown("--per", "user") == (12, "", len(guard.audit_trail))
    assert "--per session" in tealtiger("spending", "--days", "2").err
