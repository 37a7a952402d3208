import asyncio

import pytest
from ag2 import Agent
from ag2.knowledge import MemoryKnowledgeStore
from ag2.network import AccessDeniedError, Allow, BaseHubArbiter, Deny, Hub

from ag2_tealtiger.testing.model import ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.support.core import SSN, guard_with
from tests.v1.network.chat import enforcing, until


class HouseRules(BaseHubArbiter):
    """Refuses shouting, and asks another arbiter about the rest."""

    def __init__(self, inner):
        self.inner = inner

    async def authorize_send(self, envelope, *rest):
        text = envelope.event_data.get("text", "")
        return (
            Deny("No shouting.")
            if "[" in text or text.isupper()
            else await self.inner.authorize_send(envelope, *rest)
        )

    async def authorize_dispatch(self, envelope, sender, recipient, rule):
        is_gossip = envelope.event_data.get("text") == "ann 1" and recipient.name == "user"
        return Deny("No gossip.") if is_gossip else Allow()

    async def authorize_channel_open(self, manifest, *rest):
        return Deny("No consulting.") if manifest.type == "consulting" else Allow()


@pytest.mark.parametrize("order", ["before", "after"])
async def test_the_hubs_own_arbiter_holds_beside_the_guard(start_chat, order):
    chat = await start_chat(guard_with({"type": "pii_block"}), governed=order == "after")
    chat.hub.register_arbiter(HouseRules(chat.hub.arbiter))
    chat.guard.attach_hub(chat.hub)
    chat.guard.freeze("bob")
    with pytest.raises(AccessDeniedError, match="No consulting"):
        await chat.open("consulting", team=("ann",))
    await chat.open()
    with pytest.raises(AccessDeniedError, match="No shouting"):
        await chat.say("HELLO")
    await chat.round(f"It is {SSN}.")

    heard = await chat.user.next_envelope(predicate=lambda e: "text" in e.event_data, timeout=60)
    assert "AGENT_FROZEN" in heard.event_data["text"]
    assert await chat.spoken() == ["ann 1", "cy 1"]
    assert [entry.agent_id for entry in chat.entries("message")] == ["user", "ann", "cy"]


async def test_the_hub_judges_in_the_session_that_it_was_attached_in(start_chat):
    chat = await start_chat(enforcing(), governed=False)
    with chat.guard.scope(session="tenant-7"):
        chat.guard.attach_hub(chat.hub)
    await chat.open(guard=None)
    await chat.round()
    assert {entry.session for entry in chat.guard.audit_trail} == {"tenant-7"}


async def test_agents_in_the_hubs_own_process_are_governed_and_closing_it_leaves_no_task():
    tasks = asyncio.all_tasks()
    guard, model = enforcing(), ScriptedModel()
    guard.freeze("bob")
    async with await Hub.open(MemoryKnowledgeStore()) as hub:
        guard.attach_hub(hub)
        ann, *_ = [
            await hub.register(Agent(name, config=ScriptedConfig(model))) for name in ("ann", "bob", "cy")
        ]
        ann.on_envelope(lambda envelope: asyncio.sleep(0))
        channel = await ann.open(type="discussion", target=["bob", "cy"])
        await channel.send("Hello")
        await until(lambda: model.requests and hub.can_send(channel.channel_id, ann.agent_id))
        assert len(model.requests) == 1
    await until(lambda: asyncio.all_tasks() <= tasks)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "10", None, True])
def test_a_bad_timeout_is_named(timeout):
    with pytest.raises(ValueError, match="turn_timeout must be a number of seconds"):
        enforcing().attach_hub(Hub(MemoryKnowledgeStore()), turn_timeout=timeout)


def test_a_hub_takes_one_guard_and_a_guard_takes_only_a_hub():
    hub = Hub(MemoryKnowledgeStore())
    enforcing().attach_hub(hub)
    with pytest.raises(ValueError, match="Another guard"):
        enforcing().attach_hub(hub)
    with pytest.raises(TypeError, match="not a str"):
        enforcing().attach_hub("ws://127.0.0.1:1")
