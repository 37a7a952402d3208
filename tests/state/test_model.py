"""Each backend against a plain list, and processes that race."""

import asyncio
import uuid
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tealtiger import TealState
from tealtiger.storage import open_backend
from tests.state.support import add, ids_in, let_expire, limit, mutate
from tests.support.core import race

MAX_TOKENS, MAX_ENTRIES = 30, 5
PRIORITIES = ["low", "medium", "high", "critical"]
ids, sizes, ranks = st.sampled_from("abcdefgh"), st.integers(0, 20), st.integers(0, 3)


@dataclass
class Held:
    id: str
    tokens: int
    rank: int


class ContextMachine(RuleBasedStateMachine):
    def __init__(self, url, run):
        super().__init__()
        self.url, self.run = url, run
        self.held, self.untracked = [], 0
        self.backend = open_backend(url, uuid.uuid4().hex)

    def teardown(self):
        self.backend.close()

    @initialize(strategy=st.sampled_from(["truncate_lowest_priority", "truncate_oldest", "deny"]))
    def start(self, strategy):
        self.strategy = strategy
        sections = {"size_governance": limit(MAX_TOKENS, strategy), "mutations": {"max_entries": MAX_ENTRIES}}
        # Each has its own cache, as a process has.
        self.states = [TealState(**sections, backend=self.backend) for _ in range(2)]

    def find(self, entry_id):
        return next((entry for entry in self.held if entry.id == entry_id), None)

    def victims_for(self, new, untracked):
        others = [entry for entry in self.held if entry.id != new.id]
        excess = untracked + new.tokens + sum(entry.tokens for entry in others) - MAX_TOKENS
        queue = [entry for entry in others if entry.tokens and self.strategy != "deny"]
        if self.strategy == "truncate_lowest_priority":
            queue = sorted((entry for entry in queue if entry.rank <= new.rank), key=lambda entry: entry.rank)
        victims = []
        while excess > 0 and queue:
            victims.append(queue.pop(0))
            excess -= victims[-1].tokens
        return None if excess > 0 else victims

    def settle(self, decision, victims):
        assert decision.allowed == (victims is not None)
        assert decision.evicted == [victim.id for victim in victims or ()]
        self.held = [entry for entry in self.held if entry not in (victims or ())]
        return decision.allowed

    @rule(entry_id=ids, tokens=sizes, rank=ranks, total=st.none() | sizes, who=st.booleans())
    def add(self, entry_id, tokens, rank, total, who):
        stored = sum(entry.tokens for entry in self.held)
        untracked = self.untracked if total is None else max(0, total - stored)
        new = Held(entry_id, tokens, rank)
        victims = None if self.find(entry_id) else self.victims_for(new, untracked)
        if victims is not None and len(self.held) - len(victims) >= MAX_ENTRIES:
            victims = None
        ctx = {"current_context_tokens": total}
        decision = self.run(add(self.states[who], entry_id, tokens, priority=PRIORITIES[rank], ctx=ctx))
        if self.settle(decision, victims):
            self.held.append(new)
            self.untracked = untracked

    @rule(entry_id=ids, tokens=sizes, rank=ranks, who=st.booleans())
    def update(self, entry_id, tokens, rank, who):
        old = self.find(entry_id)
        victims = old and self.victims_for(Held(entry_id, tokens, rank), self.untracked)
        decision = self.run(
            mutate(self.states[who], "update", entry_id, tokens=tokens, priority=PRIORITIES[rank])
        )
        if self.settle(decision, victims):
            old.tokens, old.rank = tokens, rank

    @rule(entry_id=ids, by_time=st.booleans(), who=st.booleans())
    def end(self, entry_id, by_time, who):
        old = self.find(entry_id)
        ending = {"kind": "update", "ttl": "1ms"} if by_time else {"kind": "remove"}
        if self.settle(self.run(mutate(self.states[who], entry_id=entry_id, **ending)), old and []):
            self.held.remove(old)
            let_expire(1)

    @invariant()
    def agrees(self):
        entries, budget = (
            self.run(self.states[0].get_entries("bot")),
            self.run(self.states[1].get_context_budget("bot")),
        )
        assert [Held(e.id, e.tokens, PRIORITIES.index(e.priority)) for e in entries] == self.held
        assert budget.used_tokens == self.untracked + sum(entry.tokens for entry in self.held) <= MAX_TOKENS
        assert budget.entries == len(self.held)


def test_a_backend_agrees_with_the_model(store_url):
    with asyncio.Runner() as runner:
        run_state_machine_as_test(
            lambda: ContextMachine(store_url, runner.run),
            settings=settings(max_examples=20, stateful_step_count=30),
        )


def add_many(url, sections):
    async def work():
        state = TealState(**sections, backend=url)
        return await asyncio.gather(*(add(state) for _ in range(6)))

    return asyncio.run(work())


@pytest.mark.parametrize(
    ("sections", "allowed"),
    [
        ({"size_governance": limit(400, "deny")}, 40),
        ({"mutations": {"max_entries": 40}}, 40),
        ({"size_governance": limit(400)}, 96),
    ],
)
def test_racing_processes_fill_a_context_exactly(shared_url, sections, allowed):
    decisions = [decision for made in race(16, add_many, shared_url, sections) for decision in made]
    added = [decision.entry_id for decision in decisions if decision.allowed]
    evicted = [entry_id for decision in decisions for entry_id in decision.evicted]
    state = TealState(backend=shared_url)

    assert len(added) == allowed and max(decision.new_context_size for decision in decisions) == 400
    assert sorted(asyncio.run(ids_in(state)) + evicted) == sorted(added)
    assert asyncio.run(state.get_context_budget("bot")).used_tokens == 400
