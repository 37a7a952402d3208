"""TealState's part in the commits that decide tool results and messages."""

from collections.abc import Callable

from msgspec.structs import replace

from tealtiger.actions import Action, Decision, Violation
from tealtiger.state import marks, trail
from tealtiger.state.config import Rules
from tealtiger.state.exposure import exposure_of, record_standing, standing_of, standings
from tealtiger.state.records import TRUST_LEVELS, Taint, worst
from tealtiger.store import Transaction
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
        action = decision.subject
        if action.kind == "tool_result":
            self._note_result(action, tx)
        elif action.kind == "message" and isinstance(decision.payload, str):
            self._mark_message(action, decision.payload, tx)

    def _note_result(self, action: Action, tx: Transaction) -> None:
        """It counts from now, since it may be passed on before any model has read it."""
        actor, tool = action.actor, action.tool or ""
        source = self.rules.tool_source(tool)
        taint = Taint(self.rules.trust_of(source), None, source, actor.agent, self.clean(tool))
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
