"""Real Classic agents on scripted models. With `openai` installed, they use AG2's own OpenAI client."""

import asyncio
import json
from functools import cache
from importlib.util import find_spec

import httpx
import pytest
from autogen import ConversableAgent, GroupChatManager, UserProxyAgent, register_function

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.classic import scripted_config
from ag2_tealtiger.testing.model import MODEL

HAS_OPENAI = find_spec("openai") is not None
ONLY_LOOKUP = {"type": "tool_allowlist", "allowed": ["lookup"]}
NO_SSN = {"type": "pii_block", "categories": ["ssn"]}
LOOKUP = Call("lookup", {"query": "weather"})
PAY = Call("pay", {"amount": 13})

both_paces = pytest.mark.parametrize("pace", ["sync", "async"])
needs_openai = pytest.mark.skipif(not HAS_OPENAI, reason="needs the openai package")


@cache
def shared_http_client():
    """AG2 builds a client at every tool change, and each new one would load all the TLS certificates."""

    class SharedClient(httpx.Client):
        def __deepcopy__(self, _):
            return self

    return SharedClient()


def is_done(message):
    return message.get("content") == "done"


class Lab:
    def __init__(self, server):
        self.server = server
        self.ran = []
        self.models = {}

    def config(self, name, script=(), **settings):
        model = self.models[name] = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
        if not (HAS_OPENAI and self.server):
            return scripted_config(model, **settings)
        url = self.server.serve(model)
        access = {"base_url": url, "api_key": "none", "http_client": shared_http_client()}
        return {"model": MODEL, "max_tokens": model.output_tokens, **access, **settings}

    def agent(self, name, script=(), kind=ConversableAgent, settings=None, **options):
        options.setdefault("human_input_mode", "NEVER")
        return kind(name, llm_config=self.config(name, script, **settings or {}), **options)

    def user(self, name="user", **options):
        options = {"code_execution_config": False, "is_termination_msg": is_done, **options}
        return UserProxyAgent(name, human_input_mode="NEVER", **options)

    def tools(self):
        def lookup(query: str) -> str:
            self.ran.append(("lookup", query))
            return f"found {query}"

        def pay(amount: int, currency: str = "USD") -> str:
            self.ran.append(("pay", amount))
            return f"paid {amount} {currency}"

        return [lookup, pay]

    def equip(self, caller, executor, *tools):
        for tool in tools or self.tools():
            register_function(tool, caller=caller, executor=executor, description="A tool.")

    def pair(self, script=(), *tools, **options):
        """An assistant, and a user who runs its tools."""
        assistant, user = self.agent("assistant", script, **options), self.user()
        self.equip(assistant, user, *tools)
        return assistant, user

    @property
    def bill(self):
        return sum(model.bill for model in self.models.values())

    def requests(self, name="assistant"):
        return self.models[name].requests

    def received(self, name=None):
        """Everything that one model, or all of them, was sent."""
        return json.dumps([self.models[key].requests for key in ([name] if name else self.models)])

    def results(self, name="assistant"):
        return [m["content"] for m in self.requests(name)[-1]["messages"] if m["role"] == "tool"]


def chat(sender, recipient, message="go", pace="sync", **options):
    if pace == "async":
        return asyncio.run(sender.a_initiate_chat(recipient, message=message, **options))
    return sender.initiate_chat(recipient, message=message, **options)


def manager_of(group, **options):
    return GroupChatManager(group, is_termination_msg=is_done, **options)


def entries(guard, kind):
    return [entry for entry in guard.audit_trail if entry.action_kind == kind]


def verdicts(guard, kind="tool_call"):
    return [(entry.agent_id, entry.tool_name, entry.action) for entry in entries(guard, kind)]


def spend(guard):
    return pytest.approx(sum(entry.cost_tracked for entry in guard.audit_trail), abs=1e-8)


def served(agent):
    """The agent behind AG2's A2A server, reached over HTTP without a socket."""
    pytest.importorskip("a2a")
    from autogen.a2a import A2aAgentServer, A2aRemoteAgent, HttpxClientFactory

    app = A2aAgentServer(agent, url="http://agent.invalid").build()
    client = HttpxClientFactory(transport=httpx.ASGITransport(app))
    return A2aRemoteAgent("http://agent.invalid", agent.name, client=client)
