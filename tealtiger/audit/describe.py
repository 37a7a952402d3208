"""Turns a decision into its audit row. Nothing that an agent wrote gets there unscrubbed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tealtiger.actions import Action, Decision, GovernanceAction, Row
from tealtiger.audit import telemetry
from tealtiger.cache import BoundedCache
from tealtiger.payload import text_of
from tealtiger.policies.arguments import MISSING, WRONG_SHAPE, steps_of, values_at
from tealtiger.policies.base import Policy
from tealtiger.policies.recording import RecordArguments

MAX_NAME = 128
MAX_ARGUMENTS = 64
MAX_VALUES = 20
_SOURCES = {"freeze": "freeze", "backend": "store", "approval": "approval", "set_budget": "budget"}


class Describer:
    def __init__(self, scrub: Callable[[str], str], policies: Sequence[Policy] = ()) -> None:
        self._scrub = scrub
        self._recorders = [policy for policy in policies if isinstance(policy, RecordArguments)]
        self._signatures: BoundedCache[tuple[Any, ...], tuple[str, dict[str, str]]] = BoundedCache(4096)

    def name(self, name: Any) -> str:
        """Models invent the names of tools and arguments, so a name can hold anything."""
        return self._scrub(text_of(name)[: MAX_NAME * 64])[:MAX_NAME]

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
            trace_id=telemetry.trace_id(),
        )
        if (call := action.call) is not None:
            assert call.row is not None
            row.tool, row.params_hash, row.outcome = call.row.tool, call.row.params_hash, action.outcome
            row.correlation_id, row.approval_id = call.decision_id, call.approval_id
        elif action.tool is not None:
            arguments = action.payload if isinstance(action.payload, dict) else {}
            signature = (action.tool, *arguments, *map(type, arguments.values()))
            row.tool, row.argument_types = self._signatures.get(signature) or self._describe(
                signature, arguments
            )
        elif action.request is not None:
            signature = (action.request.model,)
            row.metadata = {"model": (self._signatures.get(signature) or self._describe(signature, {}))[0]}
        if action.executor is not None:
            row.metadata = {"executor": action.executor}
        elif action.works_for:
            row.metadata = {**(row.metadata or {}), "works_for": action.works_for[-1]}
        if self._recorders and action.kind == "tool_call" and (recorded := self._recorded(action)):
            row.metadata = {**(row.metadata or {}), "arguments": recorded}
        if decision.reason_codes:
            _add_grounds(row, decision)
        return row

    def _recorded(self, action: Action) -> dict[str, Any]:
        paths = (
            path
            for policy in self._recorders
            if any(
                policy.applies("tool_call", agent, action.tool)
                for agent in (action.actor.agent, *action.bound_by)
            )
            for path in policy.arguments
        )
        recorded = {}
        for path in sorted(set(paths)):
            # Arguments that cannot be read must not keep a decision off the record.
            with suppress(Exception):
                steps = steps_of(path)
                found = values_at(action.payload, steps)
                present = (value for value in found if value is not MISSING and value is not WRONG_SHAPE)
                if values := [self._value(steps, value) for value in islice(present, MAX_VALUES)]:
                    recorded[path] = values if "*" in steps else values[0]
        return recorded

    def _value(self, steps: Sequence[str], value: Any) -> Any:
        """Some values, such as nine digits under `ssn`, are known only by the name that they stand under."""
        name = next((step for step in reversed(steps) if step != "*" and not step.isdecimal()), "")
        text, label = text_of(value)[: MAX_NAME * 64], f"{name}: "
        scrubbed = self.name(self._scrub(label + text).removeprefix(label))
        is_plain = value is None or (type(value) in (bool, int, float) and abs(value) < 2**53)
        return value if is_plain and scrubbed == text else scrubbed

    def _describe(self, signature: tuple[Any, ...], arguments: dict[Any, Any]) -> tuple[str, dict[str, str]]:
        shown = islice(arguments.items(), MAX_ARGUMENTS)
        name, types = self.name(signature[0]), {self.name(key): type(value).__name__ for key, value in shown}
        # Remembered only when nothing had to be removed, so the cache holds no PII and no huge names.
        if (name, *types) == signature[: len(arguments) + 1]:
            self._signatures.put(signature, (name, types))
        return name, types


def _add_grounds(row: Row, decision: Decision) -> None:
    row.reason = f"{decision.reason} {decision.advice}" if decision.advice else decision.reason
    row.codes = tuple(decision.reason_codes)
    row.risk = decision.risk_score
    row.policy_ids = decision.policy_ids
    row.source = _SOURCES.get(decision.policy_ids[0], "policy")
    if decision.approval_id is not None:
        row.approval_id, row.source = decision.approval_id, "approval"
    if not decision.allowed and decision.subject.call is None:
        row.outcome = "pending" if decision.action is GovernanceAction.REFER else "blocked"
