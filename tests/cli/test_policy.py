import json
from pathlib import Path

import pytest

from tests.cli.support import tealtiger
from tests.support.core import SSN

POLICIES = """
policies:
  - {id: tools, type: tool_allowlist, allowed: [pay, mail]}
  - {id: big, type: arg_validation, tool: pay, constraints: {amount: {max: 100}}, action: refer}
  - {id: interns, type: tool_blocklist, agents: [intern], blocked: [pay]}
  - {id: privacy, type: pii_block, action: redact}
  - {id: pace, type: rate_limit, max_calls: 5, window_seconds: 60}
"""
CASES = f"""
cases:
  - {{tool: pay, arguments: {{amount: 20}}, expect: allow, codes: []}}
  - {{tool: pay, arguments: {{amount: 500}}, expect: Refer, policies: [big], codes: [arg_validation]}}
  - {{agent: intern, tool: pay, expect: deny}}
  - {{stage: message, content: "SSN {SSN}", expect: modify}}
  - {{stage: tool_result, tool: mail, content: sent, expect: allow}}
"""


@pytest.fixture(autouse=True)
def policy_file(own_settings):
    Path("policy.yaml").write_text(POLICIES)


def run_cases(text, name="cases.yaml", *options):
    Path(name).write_bytes(text.encode())
    return tealtiger("policy", "test", "policy.yaml", name, *options)


def test_check_lists_the_policies_or_names_the_mistake():
    assert tealtiger("policy", "check", "policy.yaml").out.startswith("Valid: 5 policies")
    listed = tealtiger("policy", "check", "policy.yaml", "--json").json["policies"]
    assert listed[1] == {"id": "big", "type": "arg_validation", "action": "refer"}
    Path("policy.yaml").write_text(POLICIES.replace("allowed", "alowed"))
    ran = tealtiger("policy", "check", "policy.yaml")
    assert ran.code == 2
    assert "Did you mean 'allowed'?" in ran.err


def test_explain_gives_the_view_of_each_policy():
    ran = tealtiger("policy", "explain", "policy.yaml", "pay", '{"amount": 500}', "--json")
    assert (ran.code, ran.json["action"], ran.json["policy_ids"]) == (1, "REFER", ["big"])
    assert ran.json["policies"] == {
        "tools": "no objection",
        "big": "refer: ARG_VALIDATION. Argument 'amount' fails max.",
        "interns": "does not apply",
        "privacy": "no objection",
        "pace": "not judged: it depends on the store",
    }
    assert tealtiger("policy", "explain", "policy.yaml", "pay", "--agent", "intern").out.startswith("DENY")


def test_explain_shows_what_a_redaction_leaves():
    ran = tealtiger("policy", "explain", "policy.yaml", "mail", json.dumps({"body": SSN}))
    assert ran.code == 0
    assert '"body": "[REDACTED:ssn]"' in ran.out


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("cases.yaml", CASES, 5),
        ("CASES.YML", "\ufeff" + CASES.replace("\n", "\r\n"), 5),
        ("cases.toml", '[[cases]]\ntool = "shell"\nexpect = "deny"', 1),
        ("cases.json", '{"cases": [{"tool": "mail", "expect": "ALLOW"}]}', 1),
    ],
)
def test_expected_decisions_pass(name, text, count):
    assert run_cases(text, name) == (0, f"{count} passed, 0 failed.\n", "")


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ("Refer", "allow", "Expected ALLOW, got REFER"),
        ("[big]", "[tools]", "Expected the policies ['tools'], got ['big']"),
        ("[arg_validation]", "[]", "Expected the codes [], got ['ARG_VALIDATION']"),
    ],
)
def test_an_unexpected_decision_fails(right, wrong, problem):
    ran = run_cases(CASES.replace(right, wrong))
    assert ran.code == 1
    assert f"FAIL case 2: {problem}" in ran.out
    results = run_cases(CASES.replace(right, wrong), "cases.yaml", "--json").json["cases"]
    assert [case["passed"] for case in results] == [True, False, True, True, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty. Expected the one key 'cases'"),
        ("cases: []", "at least one case"),
        (POLICIES, "'cases'"),
        ("cases: [pay]", "Case 1"),
        ("cases: [{tool: pay}]", "'expect': It is required"),
        ("cases: [{tool: pay, expect: alow}]", "Did you mean 'allow'?"),
        ("cases: [{tool: pay, argument: {}, expect: allow}]", "Did you mean 'arguments'?"),
        ("cases: [{expect: allow}]", "needs 'tool'"),
        ("cases: [{tool: pay, content: hi, expect: allow}]", "has no 'content'"),
        ("cases: [{tool: pay, expect: allow, expect: deny}]", "repeated"),
    ],
)
def test_a_case_that_would_test_nothing_is_an_error(text, cause):
    ran = run_cases(text)
    assert (ran.code, ran.out) == (2, "")
    assert "cases.yaml" in ran.err
    assert cause in ran.err
