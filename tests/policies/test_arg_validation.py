from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel

from tests.policies.support import call, codes, judge

NAN, INFINITY = float("nan"), float("inf")


class Mode(Enum):
    READ = "read"
    WRITE = "write"


class Item(BaseModel):
    price: Decimal


@dataclass
class Order:
    items: tuple


def reason(constraints, arguments, **fields):
    violations = judge(
        {"type": "arg_validation", "constraints": constraints}, call(arguments, **fields)
    ).violations
    assert all(found.code == "ARG_VALIDATION" for found in violations)
    return violations[0].reason if violations else None


CHECKS = [
    ("type", "int", [1, 10**30], [True, 1.0, "1", None]),
    ("type", "float", [1, 1.5, Decimal("1.5")], [False, "1.5"]),
    ("type", "bool", [False], [0, "true"]),
    ("type", "str", ["", Mode.READ, PurePosixPath("a")], [1, ["a"]]),
    ("type", "list", [[], (1,), {1}], ["ab", {}]),
    ("type", "dict", [{}, Item(price=1)], [[]]),
    ("required", True, [0, "", False], [None]),
    (
        "allowed_values",
        ["read", 1],
        ["read", Mode.READ, 1.0, Decimal(1)],
        ["READ", Mode.WRITE, True, "1", None],
    ),
    ("allowed_values", [True, None], [True, None], [1, [True], NAN, Decimal("sNaN")]),
    (
        "max",
        100,
        [100, -5, 99.9, Decimal(100), "99.50"],
        [100.01, 10**400, NAN, Decimal("NaN"), "101", "NaN", "1,000", "010", True, [5], None],
    ),
    ("min", 0.1, [0.1, Decimal("0.1"), 10**400], [0, NAN, -INFINITY, INFINITY, None]),
    ("max_length", 3, ["abc", "ééé", 123, None], ["abcd", ["abcd"], 1234]),
    ("min_length", 1, ["a"], ["", None]),
    ("max_items", 1, [[], ["long text"], {"a": 1}], [[1, 2], "a"]),
    ("min_items", 1, [[0]], [[], "abc"]),
    ("pattern", "[a-z]+", ["abc"], ["abc\n", "1abc", ["abc"], "a\ud800"]),
    (
        "blocked_terms",
        ["DROP", ";--"],
        ["select", ["dr", "op"], None],
        ["x;--", "\uff44rop", [{"a": "drop"}], {"Drop": 1}, b"drop", "\ud800drop"],
    ),
    (
        "blocked_patterns",
        [r"\.\./", r"^/etc", r"rm\s+-rf"],
        ["a/etc", "a./b"],
        ["a/../b", ["ok", "/etc/x"], PurePosixPath("/etc"), {"run": "rm\t-rf"}],
    ),
]


@pytest.mark.parametrize(("check", "setting", "good", "bad"), CHECKS)
def test_each_check(check, setting, good, bad):
    constraints = {"value": {check: setting}}
    assert [value for value in good if reason(constraints, {"value": value})] == []
    assert {reason(constraints, {"value": value}) for value in bad} == {f"Argument 'value' fails {check}."}


def test_an_absent_argument_fails_only_when_required():
    assert reason({"limit": {"max": 5}}, {}) is None
    assert reason({"limit": {"required": True}}, {}) == "Argument 'limit' fails required."


def test_null_is_a_value_unless_it_is_the_tools_default():
    constraints = {"limit": {"max": 5}}
    assert reason(constraints, {"limit": None}, proposed={}) is None
    assert reason(constraints, {"limit": None, "n": 1}, proposed={"limit": None})
    assert reason(constraints, {"limit": 9}, proposed={})
    assert reason({"limit": {"max": 5, "nullable": True}}, {"limit": None}) is None


@pytest.mark.parametrize("path", ["order.items.*.price", "order.items[*].price", "*.items.1.price"])
@pytest.mark.parametrize(
    "order",
    [
        lambda price: {"items": [{"price": 1}, {"price": price}, {}]},
        lambda price: Order((Item(price=1), Item(price=price))),
    ],
)
def test_paths_reach_into_json_and_objects(path, order):
    assert reason({path: {"max": 10}}, {"order": order(10)}) is None
    assert reason({path: {"max": 10}}, {"order": order(11)}) == f"Argument {path!r} fails max."


@pytest.mark.parametrize(
    "arguments",
    [
        {"options": '{"depth": 9}'},
        {"options": [{"depth": 9}]},
        {"options.depth": 9},
        {"options.depth": 1, "options": {"depth": 9}},
    ],
)
def test_another_shape_does_not_get_round_a_path(arguments):
    assert reason({"options.depth": {"max": 5}}, arguments)


def test_a_required_path_needs_its_parents():
    constraints = {"options.tags.0": {"required": True}}
    assert all(reason(constraints, given) for given in ({}, {"options": None}, {"options": {"tags": []}}))
    assert reason(constraints, {"options": {"tags": ["a"]}}) is None


def test_every_failing_argument_is_named():
    constraints = {"b": {"max": 1}, "a": {"type": "str"}}
    assert reason(constraints, {"a": 2, "b": 2}) == "Argument 'a' fails type. Argument 'b' fails max."


def test_tool_is_a_glob():
    policy = {"type": "arg_validation", "tool": "sql_*", "constraints": {"query": {"required": True}}}
    assert codes(policy, call(tool="sql_read")) == ["ARG_VALIDATION"]
    assert codes(policy, call(tool="search")) == []


@pytest.mark.timeout(10)
def test_a_pattern_that_would_backtrack_takes_linear_time():
    assert reason({"text": {"blocked_patterns": ["(a+)+$"]}}, {"text": "a" * 100_000 + "!"}) is None
