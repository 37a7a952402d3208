"""The policies that depend on what an adapter passes, met through a real agent."""

from decimal import Decimal
from itertools import count, cycle

import pytest
from pydantic import BaseModel

from ag2_tealtiger.testing import Call, ScriptedModel
from tests.support.core import entries_with, guard_with


class Payee(BaseModel):
    country: str


@pytest.fixture
def run(desk):
    async def run_script(policy, script):
        paid = []

        def pay(amount: Decimal, payee: Payee, days: int | None = None) -> str:
            paid.append(amount)
            return "Paid."

        model = ScriptedModel(script)
        answer = await desk(guard_with(policy), model, pay).ask("Pay the bills.")
        return paid, answer

    return run_script


def payment(amount, country="NO", **more):
    return Call("pay", {"amount": amount, "payee": {"country": country}, **more})


@pytest.mark.parametrize(
    "policy",
    [
        {
            "type": "arg_validation",
            "constraints": {
                "amount": {"max": 100},
                "payee.country": {"allowed_values": ["NO"]},
                "days": {"max": 30},
            },
        },
        {
            "type": "condition",
            "when": "double(args.amount) > 100 || args.payee.country != 'NO' || args.days == 90",
        },
    ],
)
async def test_rules_judge_arguments_as_the_tool_would_get_them(run, policy):
    calls = [payment("5"), payment("500"), payment(6, "SE"), payment(7, days="90"), payment("NaN")]
    assert await run(policy, [calls]) == ([5], "done")


async def test_a_model_that_never_stops_calling_is_stopped(run):
    paid, answer = await run({"type": "loop_limit", "max_repeats": 2}, lambda request: payment(5))
    assert paid == [5, 5]
    assert "LOOP_LIMIT_EXCEEDED" in answer


@pytest.mark.parametrize(
    ("answers", "round_of_calls", "polls"),
    [
        (count, lambda: [Call("poll", {})], 12),
        (count, lambda: [Call("poll", {}), Call("pause", {})], 12),
        (count, lambda: [[Call("poll", {}), Call("pause", {})]], 12),
        (lambda: cycle("a"), lambda: [Call("poll", {})], 5),
        (lambda: cycle("ab"), lambda: [Call("poll", {})], 6),
        (lambda: cycle("a"), lambda: [Call("poll", {}), Call("pause", {})], 6),
        (lambda: cycle("a"), lambda: [[Call("poll", {})] * 3], 5),
    ],
)
async def test_only_a_loop_with_no_progress_is_stopped(desk, answers, round_of_calls, polls):
    states, given = answers(), []

    async def poll() -> str:
        given.append(next(states))
        return f"state {given[-1]}"

    def pause() -> str:
        return "ok"

    model = ScriptedModel(round_of_calls() * 12)
    answer = await desk(guard_with({"type": "loop_limit"}), model, poll, pause).ask("Wait for it.")
    assert (len(given), "LOOP_LIMIT_EXCEEDED" in answer) == (polls, polls < 12)


def balance() -> str:
    return "5"


async def test_the_same_call_may_answer_each_new_question(desk):
    guard = guard_with({"type": "loop_limit", "max_repeats": 2, "agents": ["clerk"]})
    clerk = desk(guard, ScriptedModel([Call("balance", {}), "Five."] * 4), balance)
    with guard.scope(conversation="one"):
        assert [await clerk.ask("And now?") for _ in range(4)] == ["Five."] * 4
    assert entries_with(guard, "LOOP_LIMIT_EXCEEDED") == []
    assert not guard.engine.may_withhold("message", "clerk")


@pytest.mark.parametrize(("mode", "is_stopped"), [("NEVER", True), ("ALWAYS", False)])
def test_a_proxys_automatic_reply_is_not_a_new_question(mode, is_stopped, monkeypatch):
    autogen = pytest.importorskip("autogen")
    from ag2_tealtiger.testing.classic import scripted_config

    model = ScriptedModel([Call("balance", {}), "Five."] * 4)
    clerk = autogen.ConversableAgent("clerk", llm_config=scripted_config(model), human_input_mode="NEVER")
    proxy = autogen.UserProxyAgent(
        "proxy", human_input_mode=mode, default_auto_reply="Go on.", code_execution_config=False
    )
    autogen.register_function(balance, caller=clerk, executor=proxy, description="Gives it.")
    typed = cycle(["", "And now?"])
    monkeypatch.setattr(proxy, "get_human_input", lambda *prompt, **options: next(typed))
    guard = guard_with({"type": "loop_limit", "max_repeats": 2})
    guard.attach(clerk)
    proxy.initiate_chat(clerk, message="How much?", max_turns=8, silent=True)
    assert bool(entries_with(guard, "LOOP_LIMIT_EXCEEDED")) == is_stopped


async def test_a_flagging_condition_that_fails_blocks_nothing(run):
    policy = {"type": "condition", "when": "args.days > 30", "action": "flag"}
    assert await run(policy, [payment(5)]) == ([5], "done")
