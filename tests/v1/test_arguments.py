import asyncio
import sqlite3
from decimal import Decimal
from enum import Enum

import pytest
from ag2 import Context
from pydantic import BaseModel, SecretStr

from ag2_tealtiger.testing import Call
from tests.support.core import SSN, guard_with
from tests.v1.support import DENIAL, NO_PII, entries, said, verdicts


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Order(BaseModel):
    count: int
    speed: Speed = Speed.FAST
    password: SecretStr | None = None


@pytest.mark.parametrize(
    ("when", "denied", "allowed"),
    [
        ("args.amount == 13", {"amount": "13"}, {"amount": "12"}),
        ("args.force == true", {"force": "yes"}, {"force": "no"}),
        ("args.currency == 'USD'", {}, {"currency": "EUR"}),
        ("args.order.count > 5", {"order": {"count": "6"}}, {"order": {"count": "5"}}),
        ("args.order.speed == 'fast'", {"order": {"count": 1}}, {"order": {"count": 1, "speed": "slow"}}),
        ("args.price > 10.0", {"price": 10.5}, {"price": 9.5}),
        (None, {"order": {"count": 1, "password": SSN}}, {"order": {"count": 1, "password": "x"}}),
    ],
)
async def test_rules_judge_the_arguments_that_will_run(desk, when, denied, allowed):
    async def buy(
        context: Context,
        amount: int = 1,
        force: bool = False,
        currency: str = "USD",
        order: Order | None = None,
        price: Decimal = Decimal(1),
    ):
        return "bought"

    guard = guard_with({"type": "condition", "when": when} if when else NO_PII)
    await desk.agent([[Call("buy", denied), Call("buy", allowed)]], guard, tools=[buy]).ask("go")

    refusal, result = said(desk.requests[1], "tool")
    assert refusal.startswith(DENIAL) and "ENGINE_ERROR" not in refusal and result == "bought"


async def test_a_tool_runs_with_redacted_arguments(desk):
    guard = guard_with({**NO_PII, "action": "redact"})
    await desk.agent([Call("search", {"query": f"who is {SSN}"})], guard).ask("go")
    assert desk.ran == [("search", "who is [REDACTED:ssn]")]


@pytest.mark.parametrize("mode", ["OBSERVE", "ENFORCE"])
@pytest.mark.parametrize(
    "text", ['{"query": "tig', "[1]", "null", "[" * 5000, '{"query": ' + "9" * 5000 + "}"], ids=len
)
async def test_malformed_arguments_neither_run_nor_break_the_chat(desk, text, mode):
    guard = guard_with(NO_PII, mode=mode)
    reply = await desk.agent([Call("search", text)], guard).ask("go")

    assert desk.ran == [] and reply.body == "done"
    assert verdicts(guard) == [("clerk", "search", "DENY" if mode == "ENFORCE" else "ALLOW")]


async def test_nan_does_not_pass_a_limit(desk):
    async def tip(amount: float):
        desk.ran.append(amount)

    guard = guard_with({"type": "condition", "when": "args.amount > 100.0"})
    calls = [Call("tip", text) for text in ('{"amount": NaN}', '{"amount": "nan"}', '{"amount": 1}')]
    await desk.agent([calls], guard, tools=[tip]).ask("go")
    assert desk.ran == [1]


@pytest.mark.parametrize(
    "odd", [lambda text: text.encode() + b"\xff", lambda text: text + "\ud800", lambda text: {"\udfff": text}]
)
async def test_bytes_and_lone_surrogates_are_scanned_and_never_break_the_chat(desk, odd):
    async def read(secret: bool):
        return odd(f"text {SSN} " if secret else "text ")

    calls = [
        Call("read", {"secret": False}),
        Call("read", {"secret": True}),
        Call("search", {"query": "\ud800"}),
    ]
    reply = await desk.agent([calls], guard_with(NO_PII), tools=[read]).ask(odd("go"))

    harmless, secret, echo = said(desk.requests[1], "tool")
    assert "text" in harmless and secret.startswith(DENIAL) and echo.startswith("found")
    assert reply.body == "done"


async def test_a_locked_store_does_not_block_the_loop(desk, tmp_path):
    guard = guard_with(NO_PII, backend=f"sqlite:///{tmp_path}/store.db")
    lock = sqlite3.connect(tmp_path / "store.db", isolation_level=None)

    async def lock_for_a_moment(entry):
        lock.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.01, lock.rollback)  # only a free loop can unlock it

    guard.on_decision(lock_for_a_moment, wait=True)

    assert (await desk.agent([Call("search")], guard).ask("go")).body == "done"
    assert desk.ran == [("search", "")] and len(entries(guard, "model_result")) == 2
