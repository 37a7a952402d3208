import pytest

from tealtiger.actions import Action, Actor
from tealtiger.checks.accounts import PUBLISHED
from tealtiger.engine import TealEngine
from tealtiger.operations.spending import recent_spending
from tealtiger.policies import PolicyError
from tests.policies.support import SSN, call, codes, judge, message
from tests.support.core import guard_with

ALLOWLIST = {"type": "tool_allowlist", "allowed": ["search", "read_*"]}


@pytest.mark.parametrize("tool", ["search", "read_file"])
def test_allowlist_allows(tool):
    assert codes(ALLOWLIST, call(tool=tool)) == []


@pytest.mark.parametrize("tool", ["shell", "search\n", "research", "Search", "unread_file", "*", "", None])
def test_allowlist_denies(tool):
    assert codes(ALLOWLIST, call(tool=tool)) == ["TOOL_NOT_ALLOWED"]


def test_an_empty_allowlist_allows_nothing():
    assert codes({**ALLOWLIST, "allowed": []}, call()) == ["TOOL_NOT_ALLOWED"]


def test_plumbing_passes_an_allowlist_but_a_tool_of_the_same_name_does_not():
    engine = TealEngine([ALLOWLIST])
    assert not engine.evaluate(call(tool="transfer_to_clerk", plumbing=True)).violations
    assert engine.evaluate(call(tool="transfer_to_clerk")).violations


def test_plumbing_can_be_held_to_the_lists():
    handoff = call(tool="transfer_to_clerk", plumbing=True)
    assert codes({**ALLOWLIST, "allow_plumbing": False}, handoff) == ["TOOL_NOT_ALLOWED"]
    assert codes({"type": "tool_blocklist", "blocked": ["transfer_*"]}, handoff) == ["TOOL_BLOCKED"]


@pytest.mark.parametrize("tool", ["shell", "SHELL", "cre\u0301er_tout"])
def test_a_blocklist_ignores_letter_case_and_how_accents_are_encoded(tool):
    assert codes({"type": "tool_blocklist", "blocked": ["Shell", "Créer_*"]}, call(tool=tool)) == [
        "TOOL_BLOCKED"
    ]


def test_a_blocklist_beats_an_allowlist():
    policies = [ALLOWLIST, {"type": "tool_blocklist", "blocked": ["read_secret?"]}]
    assert codes(policies, call(tool="read_secrets")) == ["TOOL_BLOCKED"]
    assert codes(policies, call(tool="read_file")) == []


@pytest.mark.parametrize(
    ("fields", "last", "may_speak"),
    [
        ({"allowed": ["coder", "rev*"]}, None, ["coder", "reviewer"]),
        ({"blocked": ["deployer"]}, "coder", ["coder", "reviewer"]),
        ({"allowed": ["*er"], "blocked": ["coder"]}, None, ["reviewer", "deployer"]),
        ({"allowed": ["reviewer"], "after": ["coder"]}, "coder", ["reviewer"]),
        ({"allowed": ["reviewer"], "after": ["coder"]}, "reviewer", ["coder", "reviewer", "deployer"]),
        ({"allowed": ["reviewer"], "after": ["*"]}, None, ["coder", "reviewer", "deployer"]),
    ],
)
def test_speaker(fields, last, may_speak):
    engine = TealEngine([{"type": "speaker", **fields}])
    turns = [Action("speaker", Actor(name), recipient=last) for name in ("coder", "reviewer", "deployer")]
    assert [turn.actor.agent for turn in turns if not engine.evaluate(turn).violations] == may_speak


def test_a_speaker_policy_leaves_tool_calls_alone():
    assert codes({"type": "speaker", "blocked": ["coder"]}, call()) == []


@pytest.mark.parametrize(
    ("glob", "advice"),
    [
        *((glob, "its own item") for glob in ("a; b", "a b", "a|b", "[a, b]", "{a,b}", "a\uff0cb")),
        *((glob, "except_tools") for glob in ("!step", "-step", "not step")),
        *((glob, "write read_") for glob in ("read_.*", "^a$", "(a)", "a[", "a_[^b]", "[a-z]+", r"a\d")),
        *((glob, "stray quote") for glob in ("'a'", '"a"', "a'", "`a`")),
        ("refund.", "without it"),
    ],
)
@pytest.mark.parametrize("field", ["blocked", "tools", "except_tools"])
def test_a_name_that_can_never_match_is_an_error(field, glob, advice):
    with pytest.raises(PolicyError, match=advice):
        judge({"type": "tool_blocklist", "blocked": ["shell"], field: [glob]}, call())


@pytest.mark.parametrize(
    ("glob", "name"), [("git[.]*", "git.push"), ("fs.read", "fs.read"), ("a[;]b", "a;b"), ("[!a]*", "b")]
)
def test_an_unusual_name_can_still_be_written(glob, name):
    policy = {"type": "tool_blocklist", "blocked": [glob], "agents": ["Ana's clerk (EU)"]}
    assert codes(policy, call(tool=name, agent="Ana's clerk (EU)")) == ["TOOL_BLOCKED"]


def test_exceptions_are_left_alone_and_need_the_exact_case():
    policy = {"type": "pii_block", "except_tools": ["crm_*"], "except_agents": ["payroll"]}
    cases = [("crm_add", "coder"), ("mail", "payroll"), ("mail", "coder"), ("CRM_add", "Payroll")]
    found = [bool(codes(policy, call({"ssn": SSN}, tool, agent))) for tool, agent in cases]
    assert found == [False, False, True, True]
    assert codes(policy, message(f"SSN {SSN}")) == ["PII_DETECTED"]


@pytest.mark.parametrize(
    "fields", [{"except_tools": ["*"]}, {"agents": ["a1"], "except_agents": ["a?"]}], ids=str
)
def test_exceptions_that_leave_nothing_are_an_error(fields):
    with pytest.raises(PolicyError, match="leaves none"):
        judge({"type": "pii_block", **fields}, call())


def test_a_stored_limit_with_such_a_name_can_still_be_read():
    guard = guard_with()
    stored = [{"id": "old", "agents": ["coder", "a; b"], "max_per_agent": 5.0}]
    guard.store.transact(lambda tx: tx.put(PUBLISHED, guard.engine.digest, stored))
    guard.check_tool("coder", "search")
    assert [line.limit for line in recent_spending(guard.store) if line.policy_id == "old"] == [5]
