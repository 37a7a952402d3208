"""An audit entry as it is stored (`Row`) and as users read it (`AuditEntry`)."""

from dataclasses import dataclass
from typing import Any

import msgspec
import uuid_utils

from tealtiger.actions import Actor, GovernanceAction, GovernanceMode
from tealtiger.spend.money import to_dollars

HASH_LENGTH = 32
"""A stored line is this many hex digits of chain hash, then its row as a JSON array."""


class Row(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The order of these fields is the stored format: add only at the end. Rare ones come last."""

    decision_id: str
    kind: str
    actor: Actor
    action: GovernanceAction = GovernanceAction.ALLOW
    outcome: str = "executed"
    source: str = "operator"
    policy_digest: str = ""
    evaluation_us: int = 0
    cumulative_cost: int = 0
    tool: str | None = None
    params_hash: str | None = None
    argument_types: dict[str, str] | None = None
    correlation_id: str | None = None
    timestamp_ms: int = 0
    mode: GovernanceMode = GovernanceMode.ENFORCE
    writer: str = ""
    index: int = 0
    follows: int = 0
    """Where the writer's previous entry is, which ties the chains to one order. 0: just before."""
    cost: int = 0
    findings: tuple[str, ...] = ()
    reason: str = ""
    codes: tuple[str, ...] = ()
    risk: int = 0
    policy_ids: tuple[str, ...] = ()
    approval_id: str | None = None
    trace_id: str | None = None
    metadata: dict[str, Any] | None = None


def new_id() -> str:
    return str(uuid_utils.uuid7())


def event(kind: str, actor: Actor, code: str, reason: str, **fields: Any) -> Row:
    """The row for something that happened, as opposed to an action that was judged."""
    return Row(new_id(), kind, actor, codes=(code,), reason=reason, **fields)


_decode = msgspec.json.Decoder(Row).decode


def read_row(line: bytes) -> Row:
    return _decode(line[HASH_LENGTH:])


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

    @classmethod
    def from_row(cls, row: Row) -> "AuditEntry":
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
        )
