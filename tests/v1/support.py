import json

import pytest
from ag2 import Agent

from ag2_tealtiger.testing import ScriptedModel

DENIAL = "[GOVERNANCE DENIAL]"
PENDING = "[GOVERNANCE PENDING]"
NO_PII = {"type": "pii_block", "categories": ["ssn"]}
NO_WIPE = {"type": "tool_blocklist", "blocked": ["wipe"]}


class Desk:
    """Builds agents, and sees what their tools and models really did."""

    def __init__(self, config_for):
        self.ran = []
        self.models = []
        self._config_for = config_for

        async def search(query: str = "") -> str:
            self.ran.append(("search", query))
            return f"found {query}"

        async def wipe() -> str:
            self.ran.append(("wipe",))
            return "wiped"

        async def pay(amount: int, currency: str = "USD") -> str:
            self.ran.append(("pay", amount, currency))
            return f"paid {amount}"

        self.tools = [search, wipe, pay]

    def config(self, script=(), *, cached_tokens=0, **options):
        self.models.append(ScriptedModel(script, cached_tokens=cached_tokens))
        return self._config_for(self.models[-1], **options)

    def agent(self, script=(), guard=None, *, name="clerk", tools=(), **options):
        options["config"] = options.get("config") or self.config(script)
        agent = Agent(name, "Be brief.", tools=[*self.tools, *tools], **options)
        if guard is not None:
            guard.attach(agent)
        return agent

    @property
    def requests(self):
        return [request for model in self.models for request in model.requests]

    @property
    def sent(self):
        """All that any model received."""
        return json.dumps(self.requests)

    @property
    def bill(self):
        return pytest.approx(sum(model.bill for model in self.models))


def said(request, role):
    return [message["content"] for message in request["messages"] if message["role"] == role]


def entries(guard, kind):
    return [entry for entry in guard.audit_trail if entry.action_kind == kind]


def verdicts(guard, kind="tool_call"):
    return sorted((entry.agent_id, entry.tool_name, entry.action) for entry in entries(guard, kind))


def spend_of(guard):
    return guard.session_spend("default")


async def history_of(reply):
    return repr([event.to_dict() for event in await reply.history.get_events()])
