"""An audit entry as users read it."""

from dataclasses import dataclass, field
from typing import Any

from tealtiger.actions import GovernanceAction, GovernanceMode, Row
from tealtiger.money import to_dollars


@dataclass(frozen=True, slots=True)
class TEEC:
    """What ties an entry to its conversation, its policies and its approval."""

    namespace: str
    conversation_id: str
    turn_id: int
    agent_role: str
    group_chat_id: str | None
    params_hash: str | None
    parent_conversation_id: str | None
    decision_id: str
    idempotency_key: str
    policy_digest: str
    decision_source: str
    execution_outcome: str
    approval_id: str | None


@dataclass(frozen=True, slots=True)
class AuditEntry:
    correlation_id: str
    decision_id: str
    timestamp_ms: int
    action: GovernanceAction
    action_kind: str
    mode: GovernanceMode
    agent_id: str
    reason: str
    reason_codes: list[str]
    risk_score: int
    evaluation_time_ms: float
    teec: TEEC
    tool_name: str | None
    tool_args_summary: dict[str, str] | None
    pii_detected: list[str]
    cost_tracked: float
    cumulative_cost: float
    trace_id: str | None
    metadata: dict[str, Any]
    session: str
    policy_ids: list[str]
    labels: dict[str, str]
    position: int | None = field(default=None, compare=False)
    """In the trail. A hook's entry has none."""

    @classmethod
    def from_row(cls, row: Row, position: int | None = None) -> "AuditEntry":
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
