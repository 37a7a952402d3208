"""A policy that would do nothing, or something other than it says, is refused when it is loaded."""

import re

import pytest

from tealtiger.engine import TealEngine
from tealtiger.policies import Policy, PolicyError

RATE = {"type": "rate_limit", "max_calls": 5, "window_seconds": 60}


def constraint(**checks):
    return {"type": "arg_validation", "constraints": {"query": checks}}


def when(expression):
    return {"type": "condition", "when": expression}


class Idle(Policy):
    type: str = "mine"


class Working(Idle):
    def check(self, action):
        return None


class Namesake(Working):
    pass


class Misaimed(Working):
    kinds = ("messages",)


MISTAKES = [
    (Idle(), "Idle has no method named check"),
    (Misaimed(), "Misaimed.kinds must be"),
    ({"type": "pii_blok"}, "Unknown type 'pii_blok'. Did you mean 'pii_block'?"),
    ({"type": "output_scan"}, "stages: [tool_result]"),
    ({"categories": ["ssn"]}, "'type': It is required"),
    ("pii_block", "Expected a mapping"),
    (
        {"type": "pii_block", "categorys": ["ssn"]},
        "'categorys': There is no such field. Did you mean 'categories'?",
    ),
    ({"type": "pii_block", "categories": ["creditcard"]}, "Did you mean 'credit_card'?"),
    ({"type": "pii_block", "categories": ["github_token"]}, "Unknown category"),
    ({"type": "pii_block", "categories": "ssn"}, "'categories': Write a list, such as ['ssn']"),
    ({"type": "pii_block", "categories": []}, "'categories' may be empty only beside 'patterns'"),
    ({"type": "pii_block", "patterns": {"badge": "("}}, "'patterns'"),
    ({"type": "pii_block", "patterns": {"SSN": "x"}}, "'patterns'"),
    ({"type": "pii_block", "patterns": {"a": "x", "A": "y"}}, "differ only in letter case"),
    ({"type": "pii_block", "stages": []}, "'stages': It must not be empty"),
    ({"type": "pii_block", "stages": ["tool_results"]}, "Did you mean 'tool_result'?"),
    ({"type": "pii_block", "stages": ["message"], "tools": ["a"]}, "'tools' cannot narrow a message"),
    ({"type": "pii_block", "agents": []}, "'agents': It must not be empty"),
    ({"type": "pii_block", "agents": [""]}, "non-empty"),
    ({"type": "pii_block", "tools": ["shell "]}, "white space"),
    ({"type": "pii_block", "tools": ["shell\u200b"]}, "invisible character"),
    ({"type": "pii_block", "tools": ["\u201cshell\u201d"]}, "curly quote"),
    ({"type": "pii_block", "action": "redacted"}, "Did you mean 'redact'?"),
    ({"type": "tool_allowlist", "allowed": "read_*"}, "'allowed': Write a list, such as ['read_*']"),
    ({"type": "tool_allowlist", "alowed": ["a"]}, "Did you mean 'allowed'?"),
    ({"type": "tool_allowlist", "allowed": ["a"], "action": "redact"}, "'action': This type cannot redact"),
    ({"type": "tool_allowlist", "allowed": ["a"], "stages": ["message"]}, "never judges a message"),
    ({"type": "tool_blocklist", "blocked": []}, "'blocked': It must not be empty"),
    ({"type": "tool_blocklist", "blocked": ["shell, delete"]}, "holds a comma"),
    ({"type": "cost_limit"}, "Give max, max_per_session"),
    ({"type": "cost_limit", "max_per_session": float("nan")}, "'max_per_session': Input should be a finite"),
    ({"type": "cost_limit", "max_per_day": float("inf")}, "'max_per_day'"),
    ({"type": "cost_limit", "max_per_day": -1}, "'max_per_day'"),
    ({"type": "cost_limit", "max_per_day": True}, "'max_per_day'"),
    ({"type": "cost_limit", "max_per_day": "$5"}, "valid number, not the text '$5'"),
    ({**RATE, "max_calls": 0}, "'max_calls': Input should be greater than or equal to 1, not 0."),
    ({**RATE, "max_calls": True}, "'max_calls'"),
    ({**RATE, "window_seconds": 0}, "'window_seconds'"),
    ({**RATE, "on_exceeded": "deny", "max_wait_seconds": 3}, "needs on_exceeded: wait"),
    ({**RATE, "tool": "a", "tools": ["b"]}, "not both"),
    ({"type": "loop_limit", "max_repeats": 0}, "'max_repeats'"),
    ({"type": "speaker", "after": ["coder"]}, "Give 'allowed' or 'blocked'"),
    ({"type": "speaker", "blocked": ["a"], "tools": ["b"]}, "'tools' cannot narrow"),
    ({"type": "prompt_injection_block", "techniques": ["role_manip"]}, "Did you mean 'role_manipulation'?"),
    ({"type": "prompt_injection_block", "confidence_threshold": 70}, "'confidence_threshold'"),
    (
        {"type": "condition", "when": "args.amount >"},
        "'when': This is not a CEL expression: it breaks at its end.",
    ),
    *(({"type": "condition", name: "true"}, "Did you mean 'when'?") for name in ("expr", "expression", "if")),
    ({"type": "condition", "condition": "true"}, "'condition': There is no such field. Did you mean 'when'?"),
    (when("args.a > 1 and args.b"), "breaks at 'and args.b'. For and, write &&."),
    (when("args.a == 'x or y' &&\n args.b = 1"), "breaks at '= 1'. For =, write ==."),
    (when("args.a == True"), "For True, write true."),
    (when("len(args.a) > 1"), "For len, write size."),
    (when("amount > 1"), "An argument is written args.NAME."),
    (when("arguments.amount > 1"), "Did you mean 'args'?"),
    ({**when("true"), "message": "No."}, "Did you mean 'reason'?"),
    ({**when("true"), "action": "BLOCK"}, "Did you mean 'deny'?"),
    ({"type": "budget"}, "Did you mean 'cost_limit'?"),
    ({"type": "tool_blocklist", "denied": ["a"]}, "Did you mean 'blocked'?"),
    ({"type": "tool_blocklist", "blocked": "a, b"}, "such as ['a', 'b']"),
    ({"type": "arg_validation", "constraints": {"a": "str"}}, "Write a mapping, not the text 'str'"),
    (constraint(type="number"), "Did you mean 'float'?"),
    (constraint(blocked_patterns=[re.compile("drop", re.IGNORECASE)]), "such as (?i)"),
    ({"type": "condition", "when": "arg.amount > 1"}, "Unknown variable 'arg'. Did you mean 'args'?"),
    ({"type": "condition", "when": "tool.startswith('a')"}, "Did you mean 'startsWith'?"),
    ({"type": "condition", "when": "1+" * 5000 + "1 > 0"}, "at most 2000 characters"),
    ({"type": "arg_validation", "constraints": {}}, "'constraints': It must not be empty"),
    ({"type": "arg_validation", "constraints": {"a..b": {"max": 1}}}, "not a path"),
    ({"type": "arg_validation", "constraints": {"file_*": {"max": 1}}}, "not a path"),
    (constraint(nullable=True), "'constraints.query': Give at least one check"),
    (
        constraint(max_lenght=5),
        "'constraints.query.max_lenght': There is no such field. Did you mean 'max_length'?",
    ),
    (constraint(minimum=1), "Did you mean 'min'?"),
    (constraint(type="string"), "Did you mean 'str'?"),
    (constraint(min=2, max=1), "'min' is above 'max'"),
    (constraint(max=float("nan")), "finite"),
    (constraint(blocked_terms="DROP"), "Write a list"),
    (constraint(blocked_patterns=["(?!a)"]), "not an RE2 pattern"),
    (constraint(allowed_values=[["a"]]), "List only text"),
]


@pytest.mark.parametrize(("policy", "explanation"), MISTAKES)
def test_the_error_names_the_policy_and_the_mistake(policy, explanation):
    with pytest.raises(PolicyError, match=r"^Policy 2\b") as raised:
        TealEngine([{"type": "secret_detection"}, policy])
    assert explanation in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "explanation"),
    [
        ({"policies": {"type": "pii_block"}}, "must be a list"),
        ({"policies": "policies.yaml"}, "TealEngine.from_file"),
        ({"policies": [{**RATE, "id": "a"}, {"type": "pii_block", "id": "a"}]}, "Policy 2 .* same id"),
        (
            {"policies": [{"type": "pii_block", "patterns": {"badge": p}} for p in "xy"]},
            "'badge' differently",
        ),
        ({"policies": [Working(), Namesake()]}, "same id"),
        ({"policy": {"polices": []}}, "Did you mean 'policies'"),
        ({"policy": {"policies": None}}, "must be a list"),
        ({"policy": {"state": []}}, "'state' must be a mapping"),
        (
            {"policy": {"state": {"ttl": {"default_tl": "1h"}}}},
            "'state': Field 'ttl.default_tl'.*'default_ttl'",
        ),
        ({"policy": [RATE]}, "Expected a mapping"),
        ({"modules": ["state"]}, "one TealState"),
    ],
)
def test_mistakes_around_the_policies(arguments, explanation):
    with pytest.raises(PolicyError, match=explanation):
        TealEngine(**arguments)
