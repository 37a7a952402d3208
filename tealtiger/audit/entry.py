"""An audit entry as users read it."""

from dataclasses import dataclass, field
from typing import Any

from tealtiger.actions import GovernanceAction, GovernanceMode, Row
from tealtiger.money import to_dollars


@dataclass(frozen=True, slots=True)
class TEEC:
    """What ties an entry to its conversation, its policies and its approval."""

    namespace: str
    """Always `teec.ag2`. It names this set of fields, and is not the store's namespace."""
    conversation_id: str
    """The conversation's name, or the id that the guard gave it."""
    turn_id: int
    """The number of the turn in that conversation."""
    agent_role: str
    """The part that the actor played, such as `agent`, `subagent` or `operator`."""
    group_chat_id: str | None
    """The group chat, if any."""
    params_hash: str | None
    """A hash of the payload, keyed with a secret that exports omit. Equal payloads have equal hashes."""
    parent_conversation_id: str | None
    """For a child or a nested chat, the conversation that started it."""
    decision_id: str
    """The same as the entry's `decision_id`."""
    idempotency_key: str
    """A key that is unique to this entry, for dropping duplicates downstream."""
    policy_digest: str
    """The `digest` of the engine that was in force."""
    decision_source: str
    """What decided, such as `policy`, `freeze`, `budget`, `approval`, `store` or `operator`."""
    execution_outcome: str
    """What became of the action.

    A decision is `allowed`, `blocked` or `pending`. A call ends as `executed`, `failed`, `cancelled` or
    `cached`. A referral is `approved`, `rejected` or `revoked`.
    """
    approval_id: str | None
    """The `approval_id` that the reviewer gave, or else their name."""


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """One record of the audit trail. It holds no message or result, and no detected PII or secret."""

    correlation_id: str
    """The id of the call or referral that this entry is about. Entries of one call share it."""
    decision_id: str
    """This entry's own id."""
    timestamp_ms: int
    """When it happened by the store's clock, in milliseconds since 1970."""
    action: GovernanceAction
    """The verdict. Outside ENFORCE, `teec.execution_outcome` says whether it was acted on."""
    action_kind: str
    """What the entry is about.

    A decision is `tool_call`, `model_call`, `message`, `speaker`, `context_change` or `tool_description`. A
    call's end is `tool_result` or `model_result`. Events include `freeze`, `budget`, `referral`, `policy`
    and `audit`.
    """
    mode: GovernanceMode
    """The guard's mode at the time."""
    agent_id: str
    """Who acted. A tool call belongs to the agent that proposed it."""
    reason: str
    """Why, in words."""
    reason_codes: list[str]
    """Why, as reason codes, the strongest objection first."""
    risk_score: int
    """The highest risk among the objections, from 0 to 100."""
    evaluation_time_ms: float
    """How long the guard took to decide."""
    teec: TEEC
    """The conversation, the outcome, the policy set and any approval."""
    tool_name: str | None
    """The tool, if one is involved."""
    tool_args_summary: dict[str, str] | None
    """The names and types of a call's arguments, such as `{"to": "str"}`."""
    pii_detected: list[str]
    """The categories of personal data and secrets that were found."""
    cost_tracked: float
    """The dollars charged with this entry. Over all entries they sum to all spend. A correction may be
    negative.
    """
    cumulative_cost: float
    """The agent's spend so far in dollars, as the process that wrote the entry saw it."""
    trace_id: str | None
    """The OpenTelemetry trace, if there was one."""
    metadata: dict[str, Any]
    """Details such as the model, its tokens, recorded `arguments`, and the `by` of an operator's act."""
    session: str
    """The session's name."""
    policy_ids: list[str]
    """The ids of the policies that objected."""
    labels: dict[str, str]
    """The request's labels, such as `{"user": "u-17"}`."""
    position: int | None = field(default=None, compare=False)
    """Its place in the trail, counting from 1. None in an entry that is passed to a hook."""

    @classmethod
    def from_row(cls, row: Row, position: int | None = None) -> "AuditEntry":
        """Internal: read a stored row."""
        actor = row.actor
        correlation_id = row.correlation_id or row.decision_id
        teec = TEEC(
            namespace="teec.ag2",
            conversation_id=actor.conversation,
            turn_id=actor.turn,
            agent_role=actor.role,
            group_chat_id=actor.group_chat,
            params_hash=row.params_hash,
            parent_conversation_id=actor.parent_conversation,
            decision_id=row.decision_id,
            idempotency_key=f"{row.writer}.{row.index}",
            policy_digest=row.policy_digest,
            decision_source=row.source,
            execution_outcome=row.outcome,
            approval_id=row.approval_id,
        )
        return cls(
            correlation_id=correlation_id,
            decision_id=row.decision_id,
            timestamp_ms=row.timestamp_ms,
            action=row.action,
            action_kind=row.kind,
            mode=row.mode,
            agent_id=actor.agent,
            reason=row.reason or "No objection.",
            reason_codes=list(row.codes),
            risk_score=row.risk,
            evaluation_time_ms=row.evaluation_us / 1000,
            teec=teec,
            tool_name=row.tool,
            tool_args_summary=None if row.argument_types is None else dict(row.argument_types),
            pii_detected=list(row.findings),
            cost_tracked=to_dollars(row.cost),
            cumulative_cost=to_dollars(row.cumulative_cost),
            trace_id=row.trace_id,
            metadata=dict(row.metadata or {}),
            session=actor.session,
            policy_ids=list(row.policy_ids),
            labels=dict(actor.labels),
            position=position,
        )
