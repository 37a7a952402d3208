"""TealState's part in the commits that decide tool results and messages."""

from collections.abc import Callable

from msgspec.structs import replace

from tealtiger.actions import Action, Decision, Violation
from tealtiger.ledger.store import Transaction
from tealtiger.payload import PayloadRefused, encode
from tealtiger.state import marks, trail
from tealtiger.state.config import Rules
from tealtiger.state.exposure import exposure_of, record_standing, standing_of, standings
from tealtiger.state.mutate import Mutator
from tealtiger.state.mutation import Caller, EntryFields, Mutation
from tealtiger.state.records import TRUST_LEVELS, Taint, worst
from tealtiger.state.tables import shared_from
from tealtiger.tokens import count_tokens


class Watch:
    def __init__(self, rules: Rules, clean: Callable[[str], str]) -> None:
        self.rules = rules
        self.clean = clean

    def objections(self, result: Action, encoded: bytes) -> list[Violation]:
        """A result that no request could hold is withheld, so that the model can try something else."""
        limit = self.rules.max_tokens
        if limit is None or len(encoded) <= limit:  # a token is at least a byte
            return []
        tokens = count_tokens(result.payload if isinstance(result.payload, str) else encoded.decode())
        reason = f"The tool ran, but its result has {tokens} tokens, and the context may hold {limit}."
        return [trail.refusal("CONTEXT_SIZE_EXCEEDED", reason)] if tokens > limit else []

    def record(self, decision: Decision, tx: Transaction) -> None:
        """Note an action that was let through."""
        action, actor = decision.subject, decision.subject.actor
        if action.kind == "tool_result":
            source = self.rules.tool_source(action.tool or "")
            self._note_result(action, source, tx)
        elif action.kind == "message" and isinstance(decision.payload, str):
            source = "user" if actor.role == "user" else self.rules.agent_source(actor.agent)
            self._mark_message(action, decision.payload, tx)
        else:
            return
        if actor.context and source in self.rules.mutations.share and decision.payload:
            self._share(decision, source, actor.context, tx)

    def _note_result(self, action: Action, source: str, tx: Transaction) -> None:
        """It counts from now, since it may be passed on before any model has read it."""
        actor = action.actor
        taint = Taint(self.rules.trust_of(source), None, source, actor.agent, self.clean(action.tool or ""))
        standing = standing_of(tx, actor)
        record_standing(tx, actor, replace(standing, unseen=worst([standing.unseen, taint])))

    def _mark_message(self, action: Action, text: str, tx: Transaction) -> None:
        # A sender with no standing has no model. Its fixed phrases recur in clean conversations.
        if action.actor.agent not in standings(tx, action.actor):
            return
        taint = exposure_of(tx, action.actor)
        ordinary = max(self.rules.trust_of("user"), TRUST_LEVELS.index("verified"))
        if taint is not None and taint.trust < ordinary:
            marks.mark(tx, action.actor.agent, text, taint)

    def _share(self, decision: Decision, source: str, context: str, tx: Transaction) -> None:
        action, payload = decision.subject, decision.payload
        if action.recalled or action.outcome != "executed":
            return
        try:
            content = payload.encode(errors="replace") if isinstance(payload, str) else encode(payload)
        except PayloadRefused:  # only a mode that blocks nothing lets such a result through
            return
        tool = action.tool and self.clean(action.tool)
        entry = EntryFields.model_construct(content=content.decode(), source=source, tool=tool)
        mutation = Mutation(type="add", entry=entry, justification="Its source is listed in mutations.share.")
        caller = Caller.model_construct(agent_id=action.actor.agent, correlation_id=shared_from(action.actor))
        Mutator(self.rules, self.clean, mutation, caller, action.actor, context, witnessed=True).step(tx)
