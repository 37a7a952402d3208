import json
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from autogen import ConversableAgent
from autogen.tools import Depends, Tool
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from ag2_tealtiger.classic.arguments import read
from ag2_tealtiger.testing import Call
from tests.classic.lab import NO_SSN, ONLY_LOOKUP, both_paces, chat, verdicts
from tests.support.core import SSN, guard_with


def run(lab, call, *policies, tools=(), pace="sync"):
    assistant, user = lab.pair([call], *tools)
    guard = guard_with(*policies)
    guard.attach(assistant)
    chat(user, assistant, pace=pace)
    return guard


@pytest.mark.parametrize("amount", ["13", '"13"', "13.0", "1\n3", '" 13 "', '1, "amount": 13'])
def test_rules_see_a_number_however_it_is_written(lab, amount):
    run(lab, Call("pay", f'{{"amount": {amount}}}'), {"type": "condition", "when": "args.amount == 13"})
    assert lab.ran == []
    assert "ENGINE_ERROR" not in lab.results()[0]


def test_a_number_in_quotes_that_passes_the_rule_runs(lab):
    run(lab, Call("pay", {"amount": "12"}), {"type": "condition", "when": "args.amount > 12"})
    assert lab.ran == [("pay", 12)]


def test_rules_see_defaults(lab):
    run(lab, Call("pay", {"amount": 1}), {"type": "condition", "when": "args.currency == 'USD'"})
    assert lab.ran == []
    assert "ENGINE_ERROR" not in lab.results()[0]


def test_rules_see_the_name_that_will_run(lab):
    def do_pay() -> str:
        lab.ran.append("paid")

    guard = run(lab, Call("do.pay"), {"type": "tool_blocklist", "blocked": ["do_pay"]}, tools=[do_pay])
    assert (lab.ran, verdicts(guard)) == ([], [("assistant", "do_pay", "DENY")])


class Speed(Enum):
    FAST = "fast"


class Payee(BaseModel):
    tax_id: SecretStr = Field(alias="taxId", exclude=True)
    share: Decimal = Decimal("0.1")


def test_redaction_reaches_into_models_and_keeps_the_rest(lab):
    def transfer(payee: Payee, speed: Speed, key: Annotated[str, Depends(lambda: SSN)]) -> str:
        lab.ran.append((payee.tax_id.get_secret_value(), payee.share, speed, key))
        return "sent"

    call = Call("transfer", {"payee": {"taxId": SSN}, "speed": "fast"})
    run(lab, call, {**NO_SSN, "action": "redact"}, tools=[transfer])
    assert lab.ran == [("[REDACTED:ssn]", Decimal("0.1"), Speed.FAST, SSN)]


def test_a_bare_function_is_judged_on_what_it_is_given(lab):
    def note(text="", level=3, **more):
        lab.ran.append(text)

    executor = ConversableAgent("executor", function_map={"note": note})
    guard_with(NO_SSN, {"type": "condition", "when": "args.level == 3"}).attach(executor)
    for arguments in ({"text": "kept", "level": "3"}, {"level": 1, "other": SSN}, {}):
        executor.execute_function({"name": "note", "arguments": json.dumps(arguments)})
    assert lab.ran == ["kept"]


ODD = {
    "malformed": '{"query": ',
    "empty": "",
    "null": "null",
    "list": "[1]",
    "text": '"text"',
    "nan": '{"query": NaN}',
    "huge integer": '{"query": ' + "9" * 5000 + "}",
    "deep": "[" * 100_000,
    "deep value": '{"query": ' + "[" * 500 + "]" * 500 + "}",
}


@both_paces
def test_odd_arguments_are_answered_and_never_run(lab, pace):
    calls = [*(Call("lookup", text) for text in ODD.values()), Call("nothing", "null")]
    guard = run(lab, calls, NO_SSN, pace=pace)
    assert lab.ran == []
    assert len(verdicts(guard)) == len(calls)
    assert all(result.startswith(("Error", "[GOVERNANCE DENIAL]")) for result in lab.results())


@pytest.mark.parametrize("text", [f'{{"query": "{SSN}', f'"{SSN}"', f'{{"query": "\\ud800 {SSN}"}}'])
def test_odd_arguments_are_still_scanned(lab, text):
    run(lab, Call("lookup", text), NO_SSN)
    assert "PII_DETECTED" in lab.results()[0]


def test_nan_does_not_pass_a_limit(lab):
    def pay(amount: float) -> str:
        lab.ran.append(amount)

    limit = {"type": "condition", "when": "args.amount > 100"}
    run(lab, [Call("pay", '{"amount": NaN}'), Call("pay", {"amount": "nan"})], limit, tools=[pay])
    assert lab.ran == []


@both_paces
def test_a_lone_surrogate_does_not_crash_the_chat(lab, pace):
    run(lab, Call("lookup", '{"query": "\\ud800"}'), ONLY_LOOKUP, pace=pace)
    assert (lab.ran, lab.results()) == ([("lookup", "\ud800")], ["found ?"])


FRAGMENTS = [
    '{"a":',
    "}",
    "[",
    "]",
    '"',
    "\\",
    "\n",
    "\t",
    ",",
    "1",
    "e400",
    "9" * 25,
    ".5",
    "-0",
    "\\ud800",
    '"a":',
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=6).map(lambda parts: '{"a":' + "".join(parts) + "}"))
def test_whatever_ag2_can_read_is_read_alike(text):
    try:
        expected = json.loads(ConversableAgent._format_json_str(text))
    except ValueError:
        return
    assert repr(read(text)[0]) == repr(expected)


def test_a_default_that_is_no_json_survives_redaction(lab):
    unset = object()

    def note(text, channel=unset):
        lab.ran.append((text, channel))

    executor = ConversableAgent("executor", function_map={"note": note})
    guard_with({**NO_SSN, "action": "redact"}).attach(executor)
    executor.execute_function({"name": "note", "arguments": json.dumps({"text": SSN})})
    assert lab.ran == [("[REDACTED:ssn]", unset)]


def test_a_tool_object_in_a_function_map_is_judged_on_converted_arguments(lab):
    executor = ConversableAgent("executor", function_map={"pay": Tool(func_or_tool=lab.tools()[1])})
    guard_with({"type": "condition", "when": "args.amount == 13"}).attach(executor)
    for amount in ("13", "12"):
        executor.execute_function({"name": "pay", "arguments": json.dumps({"amount": amount})})
    assert lab.ran == [("pay", 12)]
