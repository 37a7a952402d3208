import pytest

from ag2_tealtiger.testing.model import Call
from tealtiger import TealEngine
from tests.support.core import SSN, entries_with, guard_with
from tests.v1.network.chat import guards, kinds, until

REFER_PII = {"type": "pii_block", "action": "refer"}
LEAK = f"The number is {SSN}."


def resolve(guard, resolution):
    (receipt,) = guard.pending_referrals()
    guard.resolve_refer(receipt.decision_id, resolution, "ticket-1")


@kinds
async def test_the_others_carry_on_and_the_approved_call_runs_at_the_next_turn(start_chat, kind):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    chat = await start_chat(guard_with({"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"}))
    call = Call("pay", {"amount": 900})  # The user speaks in each round, so the model makes it again.
    await chat.join("ann", [call, "Asked.", "Still waiting.", call, "It is paid."], tools=[pay])
    await chat.open(kind, team=("ann", "bob"))
    await chat.round()
    await chat.round()
    assert paid == []

    resolve(chat.guard, "ALLOW")
    await chat.round()
    await chat.round()
    assert paid == [900]
    assert (await chat.spoken())[:6] == ["Asked.", "bob 1", "Still waiting.", "bob 2", "It is paid.", "bob 3"]


@kinds
@guards
@pytest.mark.parametrize("resolution", ["ALLOW", "DENY"])
async def test_a_referred_message_is_logged_only_once_approved(start_chat, kind, agent_guard, resolution):
    chat = await start_chat(guard_with(REFER_PII))
    await chat.join("ann", [LEAK], guard=agent_guard)
    await chat.open(kind, team=("ann", "bob"))
    await chat.round()
    assert "GOVERNANCE PENDING" in (await chat.lines())[1]
    assert SSN not in await chat.everything_seen()

    resolve(chat.guard, resolution)
    await chat.round()
    await chat.round()
    approved = resolution == "ALLOW"
    assert (await chat.lines()).count(LEAK) == approved
    assert (SSN in str(chat.models["bob"].requests)) == approved
    assert chat.guard.pending_referrals() == []


async def test_a_persons_approved_message_takes_their_next_turn(start_chat):
    chat = await start_chat(guard_with(REFER_PII))
    await chat.join(
        "ann", lambda request: resolve(chat.guard, "ALLOW") or "Noted." if chat.calls() == [1] else "Read."
    )
    await chat.open(team=("ann",))
    await chat.say(LEAK)
    await until(lambda: chat.calls() == [2])

    assert (await chat.spoken())[:2] == ["Noted.", LEAK]


async def test_in_a_conversation_a_persons_approved_message_reaches_the_agent(start_chat):
    chat = await start_chat(guard_with(REFER_PII))
    await chat.open("conversation", team=("ann",))
    await chat.say(LEAK)
    await until(lambda: chat.calls() == [1])
    resolve(chat.guard, "ALLOW")
    await chat.say()
    await until(lambda: chat.calls() == [2])

    assert [SSN in str(request) for request in chat.models["ann"].requests] == [False, True]


@pytest.mark.parametrize("approved", ["ann", "bob"])
async def test_a_chat_whose_speakers_all_await_review_stays_open(start_chat, approved):
    chat = await start_chat(guard_with({"type": "speaker", "blocked": ["*"], "action": "refer"}))
    await chat.open_ring()
    await chat.say()
    await until(lambda: len(chat.guard.pending_referrals()) == 3)
    (receipt,) = (receipt for receipt in chat.guard.pending_referrals() if receipt.agent_id == approved)
    chat.guard.resolve_refer(receipt.decision_id, "ALLOW", "ticket-1")

    await until(lambda: chat.models[approved].requests)
    assert sum(chat.calls()) == 1
    assert entries_with(chat.guard, "ALL_SPEAKERS_DENIED") == []


@kinds
@guards
async def test_an_approved_message_outlasts_a_reload(start_chat, kind, agent_guard):
    chat = await start_chat(guard_with(REFER_PII))
    await chat.join("ann", [LEAK], guard=agent_guard)
    await chat.open(kind, team=("ann", "bob"))
    await chat.round()
    resolve(chat.guard, "ALLOW")
    await chat.round()
    assert (await chat.lines()).count(LEAK) == 1

    chat.guard.engine = TealEngine([{**REFER_PII, "patterns": {"word": "GOVERNANCE"}}])
    await chat.round()
    assert SSN in str(chat.models["bob"].requests[-1])
    assert chat.guard.pending_referrals() == []
