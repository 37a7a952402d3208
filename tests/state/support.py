"""Drives TealState as users and adapters do."""

import json
import time

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action, Actor
from tealtiger.items import Item, tokens_of
from tests.support.core import DrivenGuard

NO_MAIL = {"type": "require_trust", "tools": ["send_mail"]}
SOURCES = {"tool_sources": {"fetch": "web_search", "*": "tool_output"}}


def limit(max_tokens, on_exceeded="truncate_oldest"):
    return {"max_tokens": max_tokens, "on_exceeded": on_exceeded}


async def mutate(state, kind, entry_id=None, *, ctx=None, justification=None, **fields):
    mutation = {"type": kind, "entry": {"id": entry_id, **fields}, "justification": justification}
    return await state.evaluate_mutation(mutation, {"agent_id": "bot", **(ctx or {})})


async def add(state, entry_id=None, tokens=10, **fields):
    return await mutate(
        state, "add", entry_id, **{"content": "text", "source": "user", "tokens": tokens} | fields
    )


async def ids_in(state, context="bot"):
    return [entry.id for entry in await state.get_entries(context)]


def governor(*policies, backend=None, mode=None, **sections):
    return DrivenGuard(TealEngine(list(policies), modules=[TealState(**sections)]), mode, backend)


def let_expire(milliseconds):
    time.sleep(milliseconds / 1000 + 0.01)


class Chat:
    """One agent's side of a conversation, with the calls that an adapter makes."""

    def __init__(self, guard, agent="bot", conversation="chat", history=(), **place):
        self.guard = guard
        self.actor = Actor(agent, conversation=conversation, **place)
        self.history = list(history) or [Item("system", "Be brief.")]

    @property
    def context(self):
        return f"{self.actor.agent}/{self.actor.session}/{self.actor.conversation}"

    def request(self):
        """The texts that the model receives."""
        self.view = view = self.guard.view(self.actor, self.history)
        kept = self.history if view.keep is None else [self.history[place] for place in view.keep]
        self.sent = [] if view.denial else kept
        return [item.text for item in self.sent]

    @property
    def received(self):
        """The entries in the last request's context message, as the model reads them."""
        return [json.loads(line) for line in (self.view.shared or "").split("\n")[1:]]

    @property
    def notes(self):
        return [entry["text"] for entry in self.received]

    @property
    def size(self):
        shared = [Item("user", self.view.shared)] if self.view.shared else []
        return sum(map(tokens_of, [*self.sent, *shared]))

    def hear(self, text, author=None):
        self.history.append(Item("user", text, author))
        return self.request()

    def say(self, text):
        self.history.append(Item("assistant", text))
        return self.guard.decide(Action("message", self.actor, payload=text)).payload

    def propose(self, tool):
        return self.guard.decide(Action("tool_call", self.actor, tool, {}))

    def run(self, tool, *results):
        """Call a tool once for each result, with no model request after it."""
        key = str(len(self.history))
        self.history.append(Item("assistant", f"call {tool}", key=key))
        for result in results:
            decision = self.guard.decide(
                Action("tool_result", self.actor, tool, result, call=self.propose(tool))
            )
            text = decision.payload if decision.allowed else decision.denial
            self.history.append(Item("tool", text, tool=tool, key=key))

    def use(self, tool, *results):
        self.run(tool, *results)
        return self.request()

    def may_mail(self):
        return self.propose("send_mail").allowed
