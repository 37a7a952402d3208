"""Turns a decision into its audit row. Nothing that an agent wrote gets there unscrubbed."""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any

from tealtiger.actions import Decision, GovernanceAction
from tealtiger.audit.record import Row

_MAX_NAME = 128
_MAX_ARGUMENTS = 64
_SOURCES = {"freeze": "freeze", "backend": "store", "approval": "approval", "set_budget": "budget"}


class Describer:
    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._short_name = lru_cache(maxsize=4096)(self._clean)

    def _clean(self, name: str) -> str:
        return self._scrub(name).encode(errors="replace").decode()[:_MAX_NAME]

    def name(self, name: Any) -> str:
        """Models invent the names of tools and arguments, so a name can hold anything."""
        if type(name) is str and len(name) <= _MAX_NAME:
            return self._short_name(name)
        return self._clean(str(name)[: _MAX_NAME * 64])

    def row(self, decision: Decision, findings: tuple[str, ...], params_hash: str | None) -> Row:
        action = decision.subject
        row = Row(
            decision.decision_id,
            action.kind,
            action.actor,
            decision.action,
            "allowed",
            "policy",
            decision.policy_digest,
            params_hash=params_hash,
            findings=findings,
        )
        if action.tool is not None:
            row.tool = self.name(action.tool)
        if action.kind == "tool_call" and isinstance(action.payload, dict):
            arguments = islice(action.payload.items(), _MAX_ARGUMENTS)
            row.argument_types = {self.name(key): type(value).__name__ for key, value in arguments}
        elif action.request is not None:
            row.metadata = {"model": self.name(action.request.model)}
        if action.call is not None:
            row.correlation_id = action.call.decision_id
            row.approval_id = action.call.approval_id
            row.outcome = action.outcome
        if decision.reason_codes:
            _add_grounds(row, decision)
        return row


def _add_grounds(row: Row, decision: Decision) -> None:
    row.reason = decision.reason
    row.codes = tuple(decision.reason_codes)
    row.risk = decision.risk_score
    row.policy_ids = decision.policy_ids
    row.source = _SOURCES.get(decision.policy_ids[0], "policy")
    if decision.approval_id is not None:
        row.approval_id, row.source = decision.approval_id, "approval"
    if not decision.allowed and decision.subject.call is None:
        row.outcome = "pending" if decision.action is GovernanceAction.REFER else "blocked"
