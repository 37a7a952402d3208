"""TealState's part in the commits that decide tool results and messages."""

from msgspec.structs import replace

from tealtiger.actions import Action, Decision, Violation
from tealtiger.ledger.store import Transaction
from tealtiger.payload import PayloadRefused, encode
from tealtiger.state.audit_rows import refusal
from tealtiger.state.config import Rules
from tealtiger.state.context_names import shared_from
from tealtiger.state.mutations.arguments import Caller, EntryFields, Mutation
from tealtiger.state.mutations.mutator import Mutator
from tealtiger.state.mutations.screening import Screening
from tealtiger.state.records import VERIFIED, Taint, worst
from tealtiger.state.taint.conversations import exposure_of, reading_of, readings, record_reading
from tealtiger.state.taint.messages import mark
from tealtiger.tokens import count_tokens


def objections_to_result(rules: Rules, result: Action, encoded: bytes) -> list[Violation]:
    """A result that no request could hold is withheld, so that the model can try something else."""
    limit = rules.max_tokens
    if limit is None or len(encoded) <= limit:  # a token is at least a byte
        return []
    tokens = count_tokens(result.payload if isinstance(result.payload, str) else encoded.decode())
    reason = f"The tool ran, but its result has {tokens} tokens, and the context may hold {limit}."
    return [refusal("CONTEXT_SIZE_EXCEEDED", reason)] if tokens > limit else []


def record_allowed(rules: Rules, decision: Decision, tx: Transaction) -> None:
    action, actor = decision.subject, decision.subject.actor
    if action.kind == "tool_result":
        source = rules.tool_source(action.tool or "")
        _taint_by_result(rules, action, source, tx)
    elif action.kind == "message" and isinstance(decision.payload, str):
        source = "user" if actor.role == "user" else rules.agent_source(actor.agent)
        _mark_if_tainted(rules, action, decision.payload, tx)
    else:
        return
    if actor.context and source in rules.mutations.share and decision.payload:
        _share(rules, decision, source, actor.context, tx)


def _taint_by_result(rules: Rules, action: Action, source: str, tx: Transaction) -> None:
    """It counts from now, since it may be passed on before any model has read it."""
    actor = action.actor
    taint = Taint(rules.trust_of(source), None, source, actor.agent, rules.clean(action.tool or ""))
    reading = reading_of(tx, actor)
    record_reading(tx, actor, replace(reading, unseen=worst([reading.unseen, taint])))


def _mark_if_tainted(rules: Rules, action: Action, text: str, tx: Transaction) -> None:
    # A sender that has read nothing has no model. Its fixed phrases recur in clean conversations.
    if action.actor.agent not in readings(tx, action.actor):
        return
    taint = exposure_of(tx, action.actor)
    if taint is not None and taint.trust < max(rules.trust_of("user"), VERIFIED):
        mark(tx, action.actor.agent, text, taint)


def _share(rules: Rules, decision: Decision, source: str, context: str, tx: Transaction) -> None:
    action, payload = decision.subject, decision.payload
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
