"""Operations that drive the guard directly, as an adapter or an operator would."""

import asyncio
import time
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from os import urandom

from tealtiger.actions import Action
from tealtiger.checks.referrals import ReferralError
from tealtiger.storage import BackendUnavailable
from tealtiger.usage import ModelRequest, Reply, Usage
from tests.faults.harness.rules import (
    AGENTS,
    BOARD,
    EMAIL,
    INPUT_NANOS,
    LARGEST_OUTPUT,
    LEASE_SECONDS,
    LOOKUP_NANOS,
    OUTPUT_NANOS,
    PLANTED,
    SECRET,
    TYPICAL_OUTPUT,
    WORDY_MODEL,
)
from tests.support.core import SSN, model_call, usage_of

DESKS = ["desk-1", "desk-2"]
"""Conversations that all clerks share, so that they race for the same approvals."""


def price(prompt, output):
    return prompt * INPUT_NANOS + output * OUTPUT_NANOS


class Clerk:
    """One thread's work. `agent`, `conversation` and `since` belong to the operation under way."""

    def __init__(self, process, random):
        self.process = process
        self.guard = process.guard
        self.random = random
        self.saw = process.witness.saw
        self.is_interruptible = False

    def operations(self):
        """Each with its weight."""
        weights = {self.ask_model: 12, self.ask_at_length: 12, self.hang_up: 8, self.cancel: 2}
        weights |= {self.look_up: 28, self.misbehave: 6, self.ask_together: 3}
        if self.process.enforcing:
            weights |= {self.pay: 8, self.review: 4, self.resume: 6, self.freeze: 1.5, self.unfreeze: 6}
        if self.guard.engine.state:
            weights[self.change_context] = 10
        return weights

    @cached_property
    def odds(self):
        weights = self.operations()
        return {"population": list(weights), "cum_weights": list(accumulate(weights.values()))}

    def work_once(self):
        [operation] = self.random.choices(**self.odds)
        self.agent, self.conversation = self.random.choice(AGENTS), urandom(16).hex()
        self.since = time.monotonic()
        self.session = self.choose_session()
        with self.guard.scope(session=self.session, conversation=self.conversation):
            try:
                # asyncio turns Ctrl-C into a cancellation, which has an operation of its own.
                self.is_interruptible = operation not in (self.cancel, self.ask_together, self.change_context)
                operation()
            except BackendUnavailable:
                if operation not in (
                    self.review,
                    self.freeze,
                    self.unfreeze,
                ):  # Only an operator's acts raise.
                    raise
            finally:
                self.is_interruptible = False
        self.saw("finished", name=operation.__name__, conversation=self.conversation)

    def choose_session(self):
        return self.process.session()

    def acted(self, kind, call, nanos=0, *, least=None, has_figure=True, **details):
        """A tool has run or a model has billed. The guard cannot have been asked before `since`.

        `least` is what the call must be charged if the guard never learns `nanos`, its true figure.
        """
        where = {"agent": self.agent, "session": self.session, "conversation": self.conversation}
        bill = {"call": call, "nanos": nanos, "least": least or nanos, "has_figure": has_figure}
        enforcing = self.process.enforcing
        self.saw("acted", kind=kind, since=self.since, enforcing=enforcing, **where, **bill, **details)
        self.since = time.monotonic()
        if nanos and (kind == "model" or self.random.random() < 0.25):  # or most deaths would be in tools
            self.process.die_if_asked()

    def ran(self, tool, arguments, call, approval=None):
        planted = any(value in str(arguments) for value in PLANTED)
        approval = arguments.get("ticket") or approval
        nanos = LOOKUP_NANOS if tool == "lookup" else 0
        self.acted(tool, call, nanos, planted=planted, approval=approval, payee=arguments.get("payee"))

    def call_tool(self, tool, arguments, result="ok", call_id=None):
        actor = self.guard.actor(self.agent)
        call = self.guard.decide(Action("tool_call", actor, tool, arguments, call_id=call_id))
        if not call.allowed:
            self.saw("denial", text=call.denial)
            return
        self.ran(tool, call.payload, call.decision_id, call.approval_id)
        self.guard.decide(Action("tool_result", actor, tool, result, call=call))

    def look_up(self):
        self.call_tool("lookup", {"query": "tides"}, self.random.choice(["low", f"the key is {SECRET}"]))

    def misbehave(self):
        self.call_tool(*self.random.choice([("wipe", {SSN: SECRET}), ("lookup", {"query": f"SSN {SSN}"})]))

    def ask_model(self):
        """Through a client that can send no cap but its own."""
        tokens = self.random.randint(1, 6)
        call = self.guard.decide(model_call(self.guard, self.agent, cap=0.006))
        if call.allowed:
            self.acted("model", call.decision_id, tokens * 1_000_000, least=6_000_000, tokens=0)
            self.await_model()
            self.guard.settle(call, usage_of(tokens / 1000))

    def ask_at_length(self):
        """Most often the model writes all that it may."""
        call, prompt, cap = self.start_long_call()
        if call.allowed:
            most = cap or LARGEST_OUTPUT
            written = self.random.choice([most, most, self.random.randint(1, most)])
            least = price(prompt, cap or TYPICAL_OUTPUT)
            self.acted("model", call.decision_id, price(prompt, written), least=least, tokens=0)
            self.await_model()
            usage = Usage(WORDY_MODEL, prompt, written)
            self.guard.settle(call, Reply("answered", usage, hit_cap=written == cap))

    def hang_up(self):
        """The caller leaves a call that was sent. Its true figure may come later, or never."""
        call, prompt, cap = self.start_long_call()
        if not call.allowed:
            return
        seen = self.random.choice([0, self.random.randint(1, min(cap or TYPICAL_OUTPUT, TYPICAL_OUTPUT))])
        counted = seen or cap or TYPICAL_OUTPUT
        written = (cap or LARGEST_OUTPUT) if self.model_writes_on() else counted
        is_reported = self.random.random() < 0.5
        bill, least = price(prompt, written), price(prompt, counted)
        self.saw("hung up", seen=bool(seen), is_reported=is_reported)
        self.acted("model", call.decision_id, bill, least=least, has_figure=is_reported, tokens=0)
        self.await_model()
        self.guard.settle(call, Reply("unfinished", output_seen=" the" * seen), "cancelled")
        if is_reported:
            self.await_model()
            self.guard.correct(call, Reply("answered", Usage(WORDY_MODEL, prompt, written)))

    def model_writes_on(self):
        """After its caller has left. No limit can hold against that: see `ModelWritesOn` in broken.py."""
        return not self.process.enforcing

    def start_long_call(self):
        """With no cap, or one that is often more than is left. Gives the cap that the model is sent."""
        prompt, own_cap = self.random.randint(20, 200), self.random.choice([None, None, 4000])
        request = ModelRequest(WORDY_MODEL, lambda: [" the" * prompt], own_cap, can_cap=True)
        call = self.guard.decide(Action("model_call", self.guard.actor(self.agent), request=request))
        if not call.allowed:
            return call, prompt, None
        self.saw("long call", has_own_cap=bool(own_cap), is_capped=bool(call.charge.cap))
        return call, prompt, self.cap_to_send(call) or own_cap

    def cap_to_send(self, call):
        return call.charge.cap

    def await_model(self):
        """Now and then for so long that the hold must be renewed."""
        time.sleep(self.random.choices([0, 0.002, LEASE_SECONDS * 1.2], [1000, 500, 1])[0])

    def cancel(self):
        async def give_up_soon():
            deciding = asyncio.create_task(self.guard.a_decide(model_call(self.guard, self.agent, cap=0.006)))
            for _ in range(2):
                await asyncio.sleep(self.random.uniform(0, 0.0005))
                deciding.cancel()
            with suppress(asyncio.CancelledError):
                if (call := await deciding).allowed:
                    await self.guard.a_settle(call, None, "cancelled")

        asyncio.run(give_up_soon())

    def ask_together(self):
        """Tasks of one loop share their commits, and a settlement goes with another's decision."""
        since, unsettled = self.since, []

        async def ask(times):
            for _ in range(times):
                call = await self.guard.a_decide(model_call(self.guard, self.agent, cap=0.003))
                if call.allowed:
                    self.since = since
                    self.acted("model", call.decision_id, 1_000_000, least=3_000_000, tokens=0)
                    await self.guard.a_settle(call, usage_of(0.001), unsettled=unsettled)

        async def ask_all():
            await asyncio.gather(ask(1), ask(1), ask(2))
            await self.guard.finish_settling(unsettled)

        asyncio.run(ask_all())

    def at_a_desk(self):
        self.agent, self.conversation = AGENTS[0], self.random.choice(DESKS)
        self.session = "desks"
        return self.guard.scope(session=self.session, conversation=self.conversation)

    def pay(self):
        with self.at_a_desk():
            self.call_tool("pay", {"payee": f"payee {self.process.round() % 50}", "ssn": SSN})

    def resume(self):
        with self.at_a_desk():
            turn = self.guard.decide(model_call(self.guard, self.agent, cap=0.001))
            for call in turn.resumed.calls if turn.resumed else ():
                for _ in range(2):  # as a model might replay it
                    self.call_tool(call.tool, call.arguments, call_id=call.call_id)
            if turn.allowed and not turn.resumed:
                self.guard.settle(turn, None, "cancelled")
                self.saw("turn ended", call=turn.decision_id)

    def review(self):
        for receipt in self.guard.pending_referrals()[:3]:
            self.resolve(receipt, "ALLOW" if self.random.random() < 0.9 else "DENY")

    def resolve(self, receipt, answer):
        """An agent's tool cannot see a decision, so an edit tells it which approval it runs under."""
        approval, edited = urandom(16).hex(), None
        if answer == "ALLOW" and (receipt.conversation_id not in DESKS or self.random.random() < 0.5):
            edited = receipt.tool_arguments | {"payee": f"payee {approval}", "ticket": approval}
        payee = (edited or receipt.tool_arguments)["payee"]
        self.saw("resolving", approval=approval, answer=answer, payee=payee, referral=receipt.decision_id)
        with suppress(ReferralError):
            self.guard.resolve_refer(receipt.decision_id, answer, approval, note=EMAIL, arguments=edited)
            self.saw("resolved", approval=approval, referral=receipt.decision_id)

    def freeze(self):
        self.agent = self.random.choice([*AGENTS, "*"])
        self.switch("freeze", self.guard.freeze)
        if self.agent == "*":
            time.sleep(0.005)
            self.switch("unfreeze", self.guard.unfreeze)

    def unfreeze(self):
        self.agent = self.random.choice([*AGENTS, "*"])
        self.switch("unfreeze", self.guard.unfreeze)

    def switch(self, name, act):
        reason = urandom(16).hex().translate(str.maketrans("0123456789", "ghijklmnop"))
        self.saw(f"{name} asked", agent=self.agent, reason=reason)
        act(self.agent, reason)
        self.saw(f"{name} done", agent=self.agent, reason=reason)

    def change_context(self):
        entry = {"id": f"note-{self.random.randrange(40)}", "content": "a note", "source": "user"}
        entry["tokens"] = self.random.randint(5, 60)
        if self.random.random() < 0.3:
            entry |= {"content": f"write to {EMAIL}", "ttl": "1s"}
        kind = self.random.choice(["add", "add", "add", "update", "remove"])
        mutation = {"type": kind, "entry": {"id": entry["id"]} if kind == "remove" else entry}
        caller = {"agent_id": self.agent, "context": BOARD}
        decision = asyncio.run(self.guard.engine.state.evaluate_mutation(mutation, caller))
        self.saw("mutated", id=decision.decision_id, allowed=decision.allowed, size=decision.new_context_size)
