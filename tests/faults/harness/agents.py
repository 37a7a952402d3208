"""Operations that are whole conversations of real AG2 agents."""

import asyncio
import json
from contextlib import suppress
from importlib.util import find_spec

from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger.storage import BackendUnavailable
from tealtiger.tokens import count_tokens
from tests.faults.harness.clerk import Clerk
from tests.faults.harness.rules import SECRET
from tests.support.core import SSN

LONG_MESSAGE = "tell me of the tides " * 17
CALLS = [
    Call("lookup", {"query": "tides"}),
    Call("lookup", {"query": f"SSN {SSN}"}),
    Call("wipe", {"query": SECRET}),
    Call("pay", {"payee": "a friend", "ssn": SSN}),
]


class WitnessedModel(ScriptedModel):
    def __init__(self, clerk):
        super().__init__([clerk.random.choice(CALLS)])
        self.clerk = clerk

    def complete(self, request):
        before = self.bill
        reply = super().complete(request)
        tokens = sum(count_tokens(message.get("content") or "") for message in request["messages"])
        tokens += sum(count_tokens(json.dumps(tool["function"]["parameters"])) for tool in request["tools"])
        nanos = round((self.bill - before) * 1e9)
        self.clerk.acted("model", self.clerk.process.last_call, nanos, tokens=tokens)
        return reply


class AgentClerk(Clerk):
    def operations(self):
        return {self.converse: 1}

    def choose_session(self):
        """The direct workers soon use up a shared session, so some conversations have their own."""
        return self.random.choice([self.process.session(), self.conversation])

    def converse(self):
        """Four turns, which outgrow the context. A referred call is approved after the first."""
        say = self.start_chat(WitnessedModel(self), self.tools())
        say(LONG_MESSAGE)
        with suppress(BackendUnavailable):
            for receipt in self.guard.pending_referrals():
                if receipt.conversation_id == self.conversation:
                    self.resolve(receipt, "ALLOW")
        say("")  # With no words from a person, an approved call runs by itself.
        say(LONG_MESSAGE + "again")
        say(LONG_MESSAGE + "once more")

    def tools(self):
        def lookup(query: str) -> str:
            self.ran("lookup", {"query": query}, self.process.last_call)
            return f"The key is {SECRET}"

        def wipe(query: str) -> str:
            self.ran("wipe", {"query": query}, self.process.last_call)
            return "wiped"

        def pay(payee: str, ssn: str, ticket: str = "") -> str:
            self.ran("pay", {"payee": payee, "ticket": ticket}, self.process.last_call)
            return "paid"

        return [lookup, wipe, pay]


class V1Clerk(AgentClerk):
    def start_chat(self, model, tools):
        from ag2 import Agent

        from ag2_tealtiger.testing.v1 import ScriptedConfig

        agent = Agent(self.agent, config=ScriptedConfig(model), tools=tools, plugins=[self.guard.plugin()])
        replies = [agent]
        return lambda text: replies.append(asyncio.run(replies[-1].ask(text)))


class ClassicClerk(AgentClerk):
    def start_chat(self, model, tools):
        from autogen import ConversableAgent, UserProxyAgent, register_function

        from ag2_tealtiger.testing.classic import scripted_config

        quiet = {"human_input_mode": "NEVER", "silent": True}
        agent = ConversableAgent(self.agent, "Help.", llm_config=scripted_config(model), **quiet)
        user = UserProxyAgent(
            "user", code_execution_config=False, is_termination_msg=lambda m: not m.get("tool_calls"), **quiet
        )
        for tool in tools:
            register_function(tool, caller=agent, executor=user, description="A tool.")
        self.guard.attach(agent)
        return lambda text: user.initiate_chat(agent, message=text, clear_history=False, max_turns=4)


def installed_agent_clerks():
    return [clerk for name, clerk in [("ag2", V1Clerk), ("autogen", ClassicClerk)] if find_spec(name)]
