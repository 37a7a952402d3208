from contextlib import suppress
from dataclasses import make_dataclass
from decimal import Decimal

import pytest

from tealtiger.policies import PolicyError
from tealtiger.policies.expression import FUNCTIONS
from tests.policies.support import call, judge
from tests.support.core import guard_with

Payee = make_dataclass("Payee", ["country"])


def objections(when, arguments, **fields):
    policy = {"type": "condition", "when": when, "action": "refer", **fields}
    return judge(policy, call(arguments, tool="pay")).violations


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ("args.amount > 100", {"amount": 100.5}, {"amount": 100}),
        ("args.amount > 100", {"amount": Decimal("100.01")}, {"amount": Decimal(3), "note": "\ud800"}),
        ("args.amount > 100", {"amount": 2**70}, {"amount": -(2**70)}),
        ("agent == 'coder' && tool == 'pay' && args['a b']", {"a b": True}, {"a b": False}),
        ("has(args.force) && args.force", {"force": True}, {}),
        ("args.payee.country != 'NO'", {"payee": Payee("SE")}, {"payee": {"country": "NO"}}),
        ("args.to.exists(x, x.matches('(?i)[.]ru$'))", {"to": ("a.de", "b.RU")}, {"to": []}),
        ("args.to.filter(x, x > 1).size() > 1", {"to": [2, 3]}, {"to": [1, 2]}),
        ("args.a == 1 && args.size() > 1", {"a": 1, "b": 2}, {"a": 1}),
        ("args.exists(name, name == 'sudo')", {"sudo": 1}, {"a": 1}),
        ("args.amount * 2 > 100", {"amount": 50.5}, {"amount": 49.5}),
        ("args.amount * 1.2 > 100", {"amount": 84}, {"amount": 83}),
        ("args.count * args.price - 1 > 1e+2", {"count": 3, "price": 34.5}, {"count": 2.5, "price": 40}),
        (
            "args.a[0][1] + 1 > 2 && args.b1 == '1'",
            {"a": [[0, 1.5]], "b1": "1"},
            {"a": [[0, 0.5]], "b1": "1"},
        ),
        ("args['a'][0] + 1 > 2", {"a": [1.5]}, {"a": [0.5]}),
        ("args.items.exists(i, i.n * i.price > 9)", {"items": [{"n": 4, "price": 2.5}]}, {"items": []}),
        ("args.a / 2 == 1", {"a": 3}, {"a": 3.0}),
        (
            "args.a * 2 > 1 && args.id != 1152921504606846978",
            {"a": 1.5, "id": 2**60 + 1},
            {"a": 1.5, "id": 2**60 + 2},
        ),
        ("type(args.a) == string", {"a": ""}, {"a": 1}),
    ],
)
def test_a_true_condition_takes_its_action(when, matching, other):
    (found,) = objections(when, matching, reason="Needs a\nsecond look.\n")
    assert (found.effect, found.code, found.reason) == ("refer", "CONDITION_MATCHED", "Needs a second look.")
    assert objections(when, other) == ()


@pytest.mark.parametrize(
    "when", ["args.amount > 100", "!(args.amount <= 100)", "double(args.amount) > 100.0"]
)
@pytest.mark.parametrize("amount", ["private", "NaN", None, float("nan"), Decimal("NaN"), [1], 10**400])
def test_a_value_that_breaks_a_condition_is_denied_unless_it_only_flags(when, amount):
    for action, effect in [("refer", "deny"), ("flag", "flag")]:
        (found,) = objections(when, {"amount": amount}, action=action)
        assert (found.effect, found.code) == (effect, "CONDITION_ERROR")
        assert "private" not in found.reason


@pytest.mark.parametrize(
    "when",
    [
        "timestamp('2026-01-05T01:00:00+02:00').getHours() == 23",
        "timestamp('2026-01-05T01:00:00+02:00').getDayOfWeek() == 0",
        "timestamp('2026-07-01T12:00:00Z').getHours('Europe/Oslo') == 14",
        "timestamp('2026-01-01T12:00:00Z').getMinutes('-03:30') == 30",
        "size(args.word) == 2 && args.word.size() == 2 && size(bytes(args.word)) == 5",
        "args.word.matches('^..$')",
        "duration('1h30m').getMinutes() == 90",
        "size(args.word) > 1.5 && double('2.5') > 2 && 1u < 2",
        "[1, 2].existsOne(x, x == 2) // it's a comment",
        "args.percent / 100 * 2.5 == 1.25",
        "'double(1.00000000000000000001)'.size() == 30",
    ],
)
def test_answers_follow_the_specification(when):
    assert [found.code for found in objections(when, {"word": "é你", "percent": 50})] == ["CONDITION_MATCHED"]


def test_a_condition_sees_the_labels():
    guard = guard_with({"type": "condition", "when": "labels.user != args.owner"})
    assert guard.check_tool("clerk", "read", {"owner": "u-1"}).reason_codes == ["CONDITION_ERROR"]
    with guard.scope(labels={"user": "u-1"}):
        assert guard.check_tool("clerk", "read", {"owner": "u-1"}).allowed
        assert guard.check_tool("clerk", "read", {"owner": "u-2"}).reason_codes == ["CONDITION_MATCHED"]


@pytest.mark.parametrize(
    ("when", "arguments", "cause"),
    [
        ("args.amount > 100", {}, "missing. It uses: amount."),
        ("args.a * 2 > 1 && type(args.b) == int", {"a": 1.5, "b": 1}, "wrong type"),
        ("args.amount", {"amount": 0}, "not a boolean"),
        ("args.rows.map(x, x).size() > 1", {"rows": [1] * 50_000}, "too large"),
        ("!args.to.endsWith('.org')", {"to": "a.org\0.example"}, "NUL"),
        ("double(args.a) > 100", {"a": "100.00000000000000001"}, "exactly"),
    ],
)
def test_the_denial_says_what_broke(when, arguments, cause):
    (found,) = objections(when, arguments)
    assert found.effect == "deny"
    assert cause in found.reason


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_that_is_accepted_exists(function):
    time = "'2020-01-01T00:00:00Z'"
    forms = [f"{function}({value})" for value in ("'1'", "'1s'", time)]
    forms += [f"'a'.{function}('a')", f"timestamp({time}).{function}()"]
    answers = []
    for form in forms:
        with suppress(PolicyError):
            answers.append(objections(f"[{form}].size() == 0", {}))
    assert () in answers
