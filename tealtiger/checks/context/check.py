"""The part that context plays in the decisions on tool calls, results and messages."""

from functools import partial

from tealtiger.actions import TRUST_LEVELS, Action, GovernanceMode, Violation
from tealtiger.checks.context.audit_rows import refusal
from tealtiger.checks.context.mutation import Caller, EntryFields, Mutation
from tealtiger.checks.context.mutator import Mutator, Screening
from tealtiger.checks.context.records import VERIFIED, Taint
from tealtiger.checks.context.tables import shared_from
from tealtiger.checks.context.taint import (
    add_unseen,
    exposure_of,
    mark,
    readings,
    taint_below,
)
from tealtiger.payload import PayloadRefused, encode
from tealtiger.policies.context import RequireTrust, Rules
from tealtiger.store.transaction import Step, Transaction
from tealtiger.tokens import count_tokens


class TrustCheck:
    """For a `require_trust` policy."""

    def __init__(self, policy: RequireTrust) -> None:
        self.id = policy.id
        self._policy = policy

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        least = self._policy.min_trust
        taint = taint_below(tx, action.actor, TRUST_LEVELS.index(least))
        if taint is None:
            return None
        reason = f"This tool needs all context to be {least}, but some comes from {taint.describe()}."
        return self._policy.violation("TRUST_TOO_LOW", reason, 85)

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """What agents read is recorded by `ContextCheck`, with or without this policy."""


class ContextCheck:
    """For a result or a message, which enters its reader's context. Made for one decision."""

    id = "state"

    def __init__(self, rules: Rules, mode: GovernanceMode, encoded: bytes) -> None:
        self._rules = rules
        self._mode = mode
        self._encoded = encoded

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        """A result that no request could hold is withheld, so that the model can try something else."""
        limit, is_judged = self._rules.max_tokens, self._mode is not GovernanceMode.OBSERVE
        # A token is at least a byte.
        if action.kind != "tool_result" or not is_judged or limit is None or len(self._encoded) <= limit:
            return None
        tokens = count_tokens(action.payload if isinstance(action.payload, str) else self._encoded.decode())
        reason = f"The tool ran, but its result has {tokens} tokens, and the context may hold {limit}."
        return refusal("CONTEXT_SIZE_EXCEEDED", reason) if tokens > limit else None

    def steps(self, action: Action) -> list[Step]:
        """To record an action after an outage. Only the taint may wait in a file, since it has no text."""
        steps: list[Step] = [partial(self.record, action, "", passed=True)]
        if action.kind == "tool_result":
            steps.append(partial(add_unseen, action.actor, _taint_of_result(self._rules, action)))
        return steps

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        rules, actor = self._rules, action.actor
        if not passed and self._mode is GovernanceMode.ENFORCE:
            return
        if action.kind == "tool_result":
            source = rules.tool_source(action.tool or "")
            add_unseen(actor, _taint_of_result(rules, action), tx)
        elif isinstance(action.payload, str):
            source = "user" if actor.role == "user" else rules.agent_source(actor.agent)
            _mark_if_tainted(rules, action, action.payload, tx)
        else:
            return
        if actor.context and source in rules.mutations.share and action.payload:
            _share(rules, action, source, actor.context, tx)


def _taint_of_result(rules: Rules, action: Action) -> Taint:
    source = rules.tool_source(tool := action.tool or "")
    # A handoff's result is AG2's own text, so it needs no mapping.
    trust = rules.trust_of(source) if action.plumbing else rules.tool_trust(tool)
    return Taint(trust, None, source, action.actor.agent, rules.clean(tool))


def _mark_if_tainted(rules: Rules, action: Action, text: str, tx: Transaction) -> None:
    # A sender that has read nothing has no model. Its fixed phrases recur in clean conversations.
    if action.actor.agent not in readings(tx, action.actor):
        return
    taint = exposure_of(tx, action.actor)
    if taint is not None and taint.trust < max(rules.trust_of("user"), VERIFIED):
        mark(tx, action.actor.agent, text, taint)


def _share(rules: Rules, action: Action, source: str, context: str, tx: Transaction) -> None:
    payload = action.payload
    if action.recalled or action.outcome != "executed":
        return
    try:
        content = payload.encode(errors="replace") if isinstance(payload, str) else encode(payload)
    except PayloadRefused:  # only a mode that blocks nothing lets such a result through
        return
    tool = action.tool and rules.clean(action.tool)
    entry = EntryFields.model_construct(content=content.decode(), source=source, tool=tool)
    mutation = Mutation(type="add", entry=entry, justification="Its source is listed in mutations.share.")
    caller = Caller.model_construct(agent_id=action.actor.agent, correlation_id=shared_from(action.actor))
    # The policies have judged it in this very decision.
    Mutator(rules, mutation, Screening(entry), caller, action.actor, context, from_chat=True).step(tx)
