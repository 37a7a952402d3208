"""An AG2 1.x group chat with one process for each agent. It needs no key.

The store is a temporary SQLite file unless configuration names another:

    python examples/hub_group_chat.py
    TEALTIGER_BACKEND=redis://localhost python examples/hub_group_chat.py
"""

import asyncio
import multiprocessing
import os
import tempfile
from multiprocessing.synchronize import Barrier

from ag2 import Agent
from ag2.knowledge import MemoryKnowledgeStore
from ag2.network import EV_TEXT, Hub, HubClient, LocalLink, Passport, WsLink, serve_ws

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import TealEngine
from tealtiger.settings import load_settings

SCRIPTS = {
    "researcher": ["The customer's SSN is 123-45-6789.", "The order shipped on Monday."],
    "writer": ["I will draft a reply."],
    "reviewer": ["Keep it short.", "Approved."],
}


def make_guard() -> TealTigerGuard:
    """The same in every process."""
    policies = [{"type": "pii_block", "action": "redact"}, {"type": "cost_limit", "max_per_session": 5.00}]
    return TealTigerGuard(TealEngine(policies))


async def take_part(name: str, hub_url: str, registered: Barrier) -> None:
    agent = Agent(name, config=ScriptedConfig(ScriptedModel(SCRIPTS[name])))
    make_guard().attach(agent)
    async with HubClient(WsLink(hub_url)) as hub:
        await hub.register(agent)
        await asyncio.to_thread(registered.wait)
        await asyncio.Future()  # answers its turns until the process is ended


def run_agent(name: str, hub_url: str, registered: Barrier) -> None:
    asyncio.run(take_part(name, hub_url, registered))


async def start_agents(hub_url: str) -> None:
    processes = multiprocessing.get_context("spawn")
    registered = processes.Barrier(len(SCRIPTS) + 1, timeout=60)
    for name in SCRIPTS:
        processes.Process(target=run_agent, args=(name, hub_url, registered), daemon=True).start()
    await asyncio.to_thread(registered.wait)


async def main() -> None:
    guard = make_guard()
    hub = await Hub.open(MemoryKnowledgeStore())
    guard.attach_hub(hub, turn_timeout=60)
    async with hub, serve_ws(hub, "127.0.0.1", 0) as server, HubClient(LocalLink(hub)) as client:
        await start_agents(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        user = await client.register_human(Passport(name="user"))
        channel = await user.open(type="discussion", target=list(SCRIPTS))

        async def ask(question: str) -> None:
            print(f"user: {question}")
            await user.send(channel.channel_id, question)
            for _ in SCRIPTS:
                answer = await user.next_envelope(predicate=lambda envelope: envelope.event_type == EV_TEXT)
                print(f"{hub.name_for(answer.sender_id)}: {answer.event_data['text']}")

        await ask("Where is order 1042?")
        guard.freeze("writer")
        await ask("Any news?")
        guard.unfreeze("writer")
        for process in multiprocessing.active_children():
            process.terminate()
    print(f"Spent ${guard.session_spend('default'):.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if load_settings().backend == "memory://":  # which processes cannot share
            os.environ["TEALTIGER_BACKEND"] = f"sqlite:///{folder}/store.db"
        asyncio.run(main())
