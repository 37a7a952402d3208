"""Govern one AG2 1.x agent. A scripted model stands in for a real one, so this needs no key."""

import asyncio

from ag2 import Agent

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import TealEngine


def web_search(query: str) -> str:
    return f"Three pages about {query}."


def delete_file(path: str) -> str:
    return f"Deleted {path}."


async def main() -> None:
    engine = TealEngine(
        policies=[
            {"type": "cost_limit", "max_per_session": 5.00},
            {"type": "pii_block", "categories": ["ssn", "credit_card"]},
            {"type": "tool_allowlist", "allowed": ["web_search"]},
        ]
    )
    guard = TealTigerGuard(engine=engine)

    calls = [
        Call("web_search", {"query": "tigers"}),
        Call("web_search", {"query": "who has SSN 123-45-6789"}),
        Call("delete_file", {"path": "notes.txt"}),
    ]
    model = ScriptedModel([calls, "I found three pages."])
    agent = Agent("researcher", config=ScriptedConfig(model), tools=[web_search, delete_file])
    guard.attach(agent)

    reply = await agent.ask("Find out about tigers.")
    print(reply.body)
    for entry in guard.audit_trail:
        if entry.action_kind == "tool_call":
            print(f"{entry.tool_name}: {entry.action}", *entry.reason_codes)

    guard.freeze("researcher")
    print((await reply.ask("And lions?")).body)
    print(f"Spent ${guard.get_budget_state('researcher').current_spend:.4f}")


if __name__ == "__main__":
    asyncio.run(main())
