"""Labels' limits, freezes and pushed policies, through each shape of conversation on both AG2s."""

import asyncio
import threading
from importlib.util import find_spec
from typing import Annotated

import pytest

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger import TealEngine
from tests.support.core import SSN, guard_with

ANA, BO = {"user": "ana-17", "tenant": "acme"}, {"user": "bo-18", "tenant": "acme"}
MONTHLY = {"type": "cost_limit", "id": "monthly", "max": 20, "per": "user", "period": "month"}
TOTAL = {
    "type": "total_limit",
    "tool": "refund",
    "argument": "amount",
    "max": 1000,
    "per": "tenant",
    "period": "day",
}
DAILY = {
    "type": "rate_limit",
    "tool": "refund",
    "max_calls": 1,
    "window_seconds": 86400,
    "per": ["tenant", "user"],
}
ASK_FIRST = {"type": "condition", "tools": ["refund"], "when": "args.amount > 100", "action": "refer"}
NO_REFUNDS = {"type": "tool_blocklist", "blocked": ["refund"]}


class Shop:
    """Its clerk refunds $400 for each message. Only the outermost agent or the group is attached."""

    def __init__(self, shape, guard):
        self.shape, self.guard, self.paid = shape, guard, []
        self.while_thinking = lambda: None
        self.model = ScriptedModel(self._script)

        def refund(amount: int) -> str:
            self.paid.append(amount)
            return "Refunded."

        self.refund = refund
        self._v1 = self._v1_agent() if shape.startswith("v1") else None

    def _script(self, request):
        self.while_thinking()
        if any(message["role"] == "tool" for message in request["messages"]):
            return "done"
        [tool] = [each["function"]["name"] for each in request["tools"]]
        return Call(tool, {"amount": 400} if tool == "refund" else {"objective": "Refund it."})

    def _v1_agent(self):
        from ag2 import Agent

        from ag2_tealtiger.testing.v1 import ScriptedConfig

        config = ScriptedConfig(self.model, streaming=True)
        agent = Agent("clerk", config=config, tools=[self.refund])
        if self.shape == "v1 child":
            agent = Agent("front", config=config, tools=[agent.as_tool(description="Refunds.")])
        self.guard.attach(agent)
        return agent

    def _classic_chat(self):
        from autogen import ConversableAgent, GroupChat, register_function

        from ag2_tealtiger.testing.classic import scripted_config
        from tests.classic.lab import Lab, manager_of

        lab, first = Lab(None), None
        clerk, user = ConversableAgent("clerk", llm_config=scripted_config(self.model)), lab.user()
        runner = user if self.shape == "classic" else lab.user("runner")
        register_function(self.refund, caller=clerk, executor=runner, description="Refunds.")
        if self.shape == "classic nested":
            first = ConversableAgent("front", human_input_mode="NEVER")
            inner = {"sender": runner, "recipient": clerk, "max_turns": 2, "silent": True}
            first.register_nested_chats([inner], trigger=user)
        elif self.shape == "classic group":
            first = manager_of(GroupChat([clerk, runner], [], 4, speaker_selection_method="round_robin"))
        self.guard.attach(first or clerk)
        user.initiate_chat(first or clerk, message="Refund it.", max_turns=1 if first else 2, silent=True)

    async def ask(self, labels, conversation="ticket-42"):
        """The first reason code of each denial."""
        with self.guard.scope(conversation=conversation, labels=labels) as self.run:
            await (self._v1.ask("Refund it.") if self._v1 else asyncio.to_thread(self._classic_chat))
        return {decision.reason_codes[0] for decision in self.run.denied} - {"ALL_SPEAKERS_DENIED"}


@pytest.fixture(params=["v1", "v1 child", "classic", "classic nested", "classic group"])
def shape(request):
    if not find_spec("ag2" if request.param.startswith("v1") else "autogen"):
        pytest.skip("This AG2 is not installed.")
    return request.param


async def test_calls_and_totals_are_counted_by_label(shape):
    shop = Shop(shape, guard_with(MONTHLY, TOTAL, DAILY))
    askers = [ANA, ANA, BO, {**BO, "user": "cy"}, {**ANA, "tenant": "other"}, {}]

    denials = [await shop.ask(labels) for labels in askers]

    assert denials == [set(), {"RATE_LIMIT_EXCEEDED"}, set(), {"TOTAL_EXCEEDED"}, set(), {"LABEL_MISSING"}]
    assert shop.paid == [400] * 3


async def test_a_user_pays_for_every_agent_that_works_for_them(shape):
    shop = Shop(shape, guard := guard_with(MONTHLY))
    await shop.ask(ANA)
    state = guard.limit_state("monthly", {"user": "ana-17"})
    assert (state.used, state.limit, state.resets_at.day) == (pytest.approx(shop.model.bill), 20, 1)

    guard.set_limit("monthly", {"user": "ana-17"}, state.used)
    assert (await shop.ask(ANA), await shop.ask(BO)) == ({"BUDGET_EXCEEDED"}, set())
    guard.set_limit("monthly", {"user": "ana-17"}, 50)
    guard.reset_limit("monthly", {"user": "ana-17"})
    assert await shop.ask(ANA) == set() and len(shop.paid) == 3


@pytest.mark.parametrize(
    ("target", "code", "others"),
    [({"tool": "refund"}, "TOOL_FROZEN", 0), ({"labels": {"user": "ana-17"}}, "LABEL_FROZEN", 1)],
)
async def test_a_freeze_in_the_middle_of_a_turn_stops_its_call(shape, target, code, others):
    shop = Shop(shape, guard := TealTigerGuard())
    shop.while_thinking = lambda: guard.freeze(**target, by="lee")

    assert await shop.ask(ANA) == {code} and shop.paid == []
    await shop.ask(BO)
    assert len(shop.paid) == others
    shop.while_thinking = lambda: None
    guard.unfreeze(**target, by="lee")
    assert await shop.ask(ANA) == set() and len(shop.paid) == others + 1


@pytest.mark.parametrize(
    ("pushed", "code"),
    [
        ({"policies": [NO_REFUNDS]}, "TOOL_BLOCKED"),
        ({"policies": [{**TOTAL, "max": 399}]}, "TOTAL_EXCEEDED"),
    ],
)
async def test_a_push_in_the_middle_of_a_turn_stops_its_call(shape, pushed, code):
    guard = guard_with(MONTHLY, follow_policies=True)
    shop, operator = Shop(shape, guard), TealTigerGuard(backend=guard.store.backend)
    operator.push_policies(TealEngine([MONTHLY]), by="lee")
    shop.while_thinking = lambda: operator.push_policies(TealEngine(policy=pushed), by="lee")

    assert await shop.ask(ANA) == {code} and shop.paid == []
    shop.while_thinking = lambda: None
    operator.rollback_policies(1, by="lee")
    assert await shop.ask(ANA) == set() and shop.paid == [400]


async def test_a_pushed_tealstate_governs_the_next_request(shape):
    guard = guard_with(MONTHLY, follow_policies=True)
    shop, operator = Shop(shape, guard), TealTigerGuard(backend=guard.store.backend)
    await shop.ask(ANA)
    wary = {
        "policies": [{"type": "require_trust", "tools": ["refund"]}],
        "state": {"provenance": {"trust_levels": {"user": "untrusted"}}},
    }

    operator.push_policies(TealEngine(policy=wary), by="lee")

    assert await shop.ask(ANA) == {"TRUST_TOO_LOW"} and shop.paid == [400]


async def test_forget_leaves_the_label_only_in_the_trail(shape):
    loops, trust = {"type": "loop_limit"}, {"type": "require_trust", "tools": ["mail"]}
    state = {"provenance": {"tool_sources": {"refund": "web_search"}}}
    engine = TealEngine([MONTHLY, DAILY, ASK_FIRST, loops, trust], policy={"state": state})
    shop = Shop(shape, guard := TealTigerGuard(engine))
    for labels in (ANA, BO):
        await shop.ask(labels)
        guard.resolve_refer(shop.run.pending[0].decision_id, "ALLOW", by="lee")
        await shop.ask(labels)
        await shop.ask(labels, "ticket-43")
        await shop.ask({**labels, "tenant": "other"})
        guard.set_limit("monthly", {"user": labels["user"]}, 50)
        guard.reset_limit("monthly", {"user": labels["user"]})
        await shop.ask(labels)
        guard.freeze(labels={"user": labels["user"]})
    assert shop.paid == [400, 400]

    others = holding(guard, "bo-18")
    assert holding(guard, "ana-17") == others and len(others) > 5
    guard.forget(labels={"user": "ana-17"})
    assert (holding(guard, "ana-17"), holding(guard, "bo-18")) == (set(), others)


def holding(guard, text):
    """The tables of a store in memory that have this text anywhere."""
    backend = guard.store.backend
    stored = [*backend._records.items(), *((("counters", name), None) for name in backend._counters)]
    return {table for (table, key), record in stored if text in repr((key, record))}


@pytest.mark.parametrize("shape", ["v1", "classic"], indirect=True)
async def test_a_hundred_turns_at_once_stay_within_a_nearly_spent_budget(shape):
    shop = Shop(shape, guard := guard_with({**MONTHLY, "max": 0.005}))

    denials = await asyncio.gather(*(shop.ask(ANA, f"ticket-{number}") for number in range(100)))

    state = guard.limit_state("monthly", {"user": "ana-17"})
    assert 0.004 < shop.model.bill <= 0.005 and (state.used, state.held) == (
        pytest.approx(shop.model.bill),
        0,
    )
    assert {"BUDGET_EXCEEDED"} in denials and await shop.ask(BO) == set()


async def cancelled_in_its_model_call(shop, labels):
    thinking, gone = threading.Event(), threading.Event()
    shop.while_thinking = lambda: (thinking.set(), gone.wait(30))
    turn = asyncio.create_task(shop.ask(labels))
    await asyncio.to_thread(thinking.wait, 30)
    turn.cancel()
    await asyncio.wait([turn])
    gone.set()


@pytest.mark.parametrize("shape", ["v1", "v1 child"], indirect=True)
async def test_a_cancelled_request_is_charged_to_its_user_and_can_be_forgotten(shape):
    shop = Shop(shape, guard := guard_with(MONTHLY, DAILY, tool_costs={"search": 0.9}))

    await cancelled_in_its_model_call(shop, ANA)

    state = guard.limit_state("monthly", ANA)
    assert state.used > 0 and state.held == 0 and shop.paid == []
    guard.set_limit("monthly", ANA, 1)
    with guard.scope(labels=ANA):
        assert guard.check_tool("clerk", "search").allowed
    assert "warned" in holding(guard, "ana-17")
    guard.forget(labels={"user": "ana-17"})
    assert holding(guard, "ana-17") == set()


def test_no_other_process_brings_back_what_was_forgotten(shared_url):
    worker, operator = (
        guard_with(MONTHLY, DAILY, backend=shared_url, tool_costs={"refund": 1}) for _ in "12"
    )
    operator.set_limit("monthly", ANA, 50)
    with worker.scope(labels=ANA):
        assert worker.check_tool("clerk", "refund").allowed
        operator.freeze(labels={"user": "ana-17"})
        assert not worker.check_tool("clerk", "refund").allowed
        operator.forget(labels={"user": "ana-17"})
        worker.close()
        worker = guard_with(MONTHLY, DAILY, backend=shared_url, tool_costs={"refund": 1})
        assert worker.check_tool("clerk", "refund").allowed
    state = operator.limit_state("monthly", ANA)
    assert (state.used, state.limit) == (1, 20)


async def test_a_push_in_the_middle_of_a_stream_withholds_the_reply():
    ag2 = pytest.importorskip("ag2")
    from ag2.events import ModelMessageChunk

    from ag2_tealtiger.testing.v1 import ScriptedConfig

    guard, chunks = guard_with(MONTHLY, follow_policies=True), []
    operator = TealTigerGuard(backend=guard.store.backend)
    model = ScriptedModel([f"Thank you for waiting. Your SSN is {SSN}."])
    agent = ag2.Agent("clerk", config=ScriptedConfig(model, streaming=True))
    request = guard.plugin(conversation="ticket-42", labels=ANA)

    async def on_chunk(chunk):
        if not chunks:
            operator.push_policies(TealEngine([{"type": "pii_block"}]), by="lee")
        chunks.append(chunk.content)

    async with agent.run("What is my SSN?", plugins=[request]) as run:
        run.stream.where(ModelMessageChunk).subscribe(on_chunk)
        reply = await run.result()

    assert chunks and SSN not in reply.body and "PII_DETECTED" in request.denied[0].reason_codes


@pytest.mark.parametrize("shape", ["v1", "classic"], indirect=True)
@pytest.mark.parametrize("change", ["rows", "owner", "number", "nested", "removal", "another"])
async def test_an_approval_outlasts_only_new_rows_in_an_injected_database(shape, change):
    guard, orders = guard_with(ASK_FIRST), {"owner": "ana", "A1": {"total": 400}, "count": 1}
    given, paid = [orders], []

    async def run(act):
        model = ScriptedModel([Call("refund", {"amount": 400})] if act is None else [])
        if shape == "v1":
            from ag2 import Agent, Inject

            from ag2_tealtiger.testing.v1 import ScriptedConfig

            def refund(amount: int, db: Annotated[dict, Inject()]) -> str:
                return paid.append(amount) or "Refunded."

            agent = Agent(
                "clerk", config=ScriptedConfig(model), tools=[refund], dependencies={"db": given[-1]}
            )
            return await (guard.resume(agent, act) if act else agent.ask("Go.", plugins=[guard.plugin()]))
        from autogen.tools import Depends
        from autogen.tools.dependency_injection import on

        from tests.classic.lab import Lab

        def refund(amount: int, db: Annotated[dict, Depends(on(given[-1]))]) -> str:
            return paid.append(amount) or "Refunded."

        agent, user = Lab(None).pair(model, refund)
        guard.attach(agent)
        return await (
            guard.resume(agent, act, executor=user) if act else user.a_initiate_chat(agent, message="Go.")
        )

    await run(None)
    [receipt] = guard.pending_referrals()
    guard.resolve_refer(receipt.decision_id, "ALLOW", by="lee")
    if change == "another":
        given.append({**orders, "count": 2})
    elif change == "nested":
        orders["A1"]["payee"] = "eve"
    elif change == "removal":
        del orders["count"]
    else:
        orders.update({"rows": {"A2": {}}, "owner": {"owner": "eve"}, "number": {"count": 2}}[change])
    await run(receipt.decision_id)

    assert paid == ([400] if change == "rows" else [])


def test_a_pushed_limit_can_be_set_before_any_follower_acts():
    operator = TealTigerGuard()
    operator.push_policies(TealEngine([MONTHLY]), by="lee")

    operator.set_limit("monthly", {"user": "u-17"}, 50)

    assert operator.limit_state("monthly", {"user": "u-17"}).limit == 50


@pytest.mark.parametrize("shape", ["v1"], indirect=True)
async def test_a_person_holds_back_an_approval_of_a_child_with_more_labels(shape):
    from ag2 import Agent

    from ag2_tealtiger.testing.v1 import ScriptedConfig

    shop = Shop(shape, guard := guard_with(ASK_FIRST))

    async def delegate(objective: str) -> str:
        with guard.scope(labels={"desk": "refunds"}):
            return (await shop._v1.ask()).body

    guard.attach(front := Agent("front", config=ScriptedConfig(shop.model), tools=[delegate]))
    with guard.scope(conversation="ticket-42", labels=ANA) as run:
        await front.ask("Refund it.")
        await Agent("front", config=ScriptedConfig(ScriptedModel()), plugins=[guard.plugin()]).ask(
            "Cancel that."
        )

    assert guard.referral_status(run.pending[0].decision_id).person_wrote
