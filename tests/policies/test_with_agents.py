"""The policies that depend on what an adapter passes, met through a real agent."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from ag2_tealtiger.testing import Call, ScriptedModel
from tests.support.core import guard_with


class Payee(BaseModel):
    country: str


def v1_asker(guard, model, tool):
    pytest.importorskip("ag2")
    from ag2 import Agent

    from ag2_tealtiger.testing.v1 import ScriptedConfig

    agent = Agent("clerk", config=ScriptedConfig(model), tools=[tool])
    guard.attach(agent)

    async def ask():
        return (await agent.ask("Pay the bills.")).body

    return ask


def classic_asker(guard, model, tool):
    autogen = pytest.importorskip("autogen")
    from ag2_tealtiger.testing.classic import scripted_config

    agent = autogen.ConversableAgent("clerk", llm_config=scripted_config(model), human_input_mode="NEVER")
    user = autogen.ConversableAgent(
        "user", human_input_mode="NEVER", is_termination_msg=lambda message: not message.get("tool_calls")
    )
    autogen.register_function(tool, caller=agent, executor=user, description="Pays.")
    guard.attach(agent)

    async def ask():
        return (await user.a_initiate_chat(agent, message="Pay the bills.", silent=True)).summary

    return ask


@pytest.fixture(params=[v1_asker, classic_asker])
def run(request):
    async def run_script(policy, script):
        paid = []

        def pay(amount: Decimal, payee: Payee, days: int | None = None) -> str:
            paid.append(amount)
            return "Paid."

        model = ScriptedModel(script)
        answer = await request.param(guard_with(policy), model, pay)()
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
