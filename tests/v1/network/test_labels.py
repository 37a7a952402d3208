"""A message's labels go with it through a channel, and no others do."""

from ag2.network import EV_TEXT, Envelope

from tests.support.core import SSN, guard_with
from tests.v1.network.chat import enforcing, guards


@guards
async def test_each_round_has_the_labels_of_the_message_that_began_it(start_chat, agent_guard):
    chat = await start_chat(enforcing(), governed=False)
    with chat.guard.scope(labels={"user": "first"}) as first:  # its tasks outlive it
        chat.guard.attach_hub(chat.hub)
        await chat.open(guard=agent_guard)
    chat.guard.freeze("bob")
    for labels in ({"user": "ann"}, {}, {"user": "bob"}):
        start = len(chat.guard.audit_trail)
        with chat.guard.scope(labels=labels) as run:
            await chat.round()
        users = {e.labels.get("user") for e in chat.guard.audit_trail[start:] if e.agent_id != "user"}
        assert users == {labels.get("user")}
        assert [(each.subject.actor.agent, each.subject.kind) for each in run.denied] == [("bob", "speaker")]
    assert first.denied == []


async def test_a_stamp_does_not_hold_for_another_envelope(start_chat):
    chat = await start_chat(enforcing())
    await chat.open()
    with chat.guard.scope(labels={"user": "ann"}):
        await chat.round()
    stamp = (await chat.envelopes())[1].idempotency_key
    start = len(chat.guard.audit_trail)
    await chat.user.post_envelope(
        Envelope(chat.channel_id, chat.id("user"), None, EV_TEXT, {"text": "Mine."}, idempotency_key=stamp)
    )
    await chat.turn_of("user")
    assert "ann" in stamp and {
        e.labels.get("user") for e in chat.guard.audit_trail[start:] if e.agent_id != "user"
    } == {None}


@guards
async def test_a_channels_members_share_its_placeholders(start_chat, agent_guard):
    chat = await start_chat(guard_with({"type": "pii_block", "action": "tokenize"}))
    for name in ("ann", "bob"):
        await chat.join(name, [SSN], guard=agent_guard)
    await chat.open(guard=agent_guard)
    with chat.guard.scope(labels={"user": "u-17"}):
        await chat.round()
        first, second, _ = await chat.spoken()
        assert first == second != SSN and chat.guard.reveal(first) == SSN
    assert SSN not in await chat.everything_seen()


@guards
async def test_a_customer_in_a_channel_reads_the_configured_text(start_chat, agent_guard):
    chat = await start_chat(guard_with({"type": "pii_block"}, denial_text="Sorry."))
    await chat.join("ann", [SSN], guard=agent_guard)
    await chat.open(guard=agent_guard)
    chat.guard.freeze("bob")
    await chat.round()
    assert await chat.lines() == ["Go on.", "Sorry.", "Sorry.", "cy 1"]


@guards
async def test_each_round_is_charged_to_its_user_and_stopped_by_their_budget(start_chat, agent_guard):
    chat = await start_chat(guard_with({"type": "cost_limit", "id": "each", "max": 5, "per": "user"}))
    await chat.open(guard=agent_guard)
    chat.guard.set_limit("each", {"user": "broke"}, 0)

    with chat.guard.scope(labels={"user": "ann"}) as paying:
        await chat.round()
    with chat.guard.scope(labels={"user": "broke"}) as broke:
        await chat.say()
        await chat.closed()

    assert paying.denied == [] and broke.denied[0].reason_codes == ["BUDGET_EXCEEDED"]
    used = [chat.guard.limit_state("each", {"user": user}).used for user in ("broke", "ann")]
    assert used == [0, chat.guard.session_spend("default")] and (used[1] > 0 or agent_guard is None)
