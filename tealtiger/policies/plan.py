"""How one kind of action, by one agent with one tool, is judged. Worked out once and then reused."""

import logging
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from tealtiger.actions import EFFECTS, Action, Effect, Verdict, Violation
from tealtiger.detect import Scanner
from tealtiger.payload import PayloadRefused, encode
from tealtiger.policies.base import STAGES, Policy, SharedStatePolicy
from tealtiger.policies.content import ContentPolicy
from tealtiger.policies.hiding import Hiding, found_by, replace_findings
from tealtiger.policies.limits import LimitPolicy

logger = logging.getLogger("tealtiger")

ENGINE = "engine"
"""Stands for a policy id when the engine itself objects."""
MALFORMED = Violation(ENGINE, "deny", "MALFORMED_ARGUMENTS", "The arguments are not a JSON object.", 80)
STILL_PRESENT = Violation(ENGINE, "deny", "REDACTION_INCOMPLETE", "A value could not be redacted.", 90)


class Plan:
    def __init__(
        self,
        policies: Sequence[Policy],
        watchers: Sequence[Policy],
        hiders: Sequence[ContentPolicy],
        scanner: Scanner,
        sample: Action,
    ) -> None:
        """`policies` are those that apply to `sample`, which stands for every action with its names."""
        self.policies = policies
        self.scanner = scanner
        self.has_payload = sample.kind in (*STAGES, "tool_description")
        self.has_arguments = sample.kind == "tool_call"
        self.limits = tuple(
            limit for policy in policies if isinstance(policy, LimitPolicy) for limit in policy.limits()
        )
        stateful = [policy for policy in policies if isinstance(policy, SharedStatePolicy)]
        self.stateful = tuple(policy.id or "" for policy in (*stateful, *watchers))
        self.needs_store = any(policy.action != "flag" for policy in stateful)
        self.hiding = Hiding(hiders, [each for each in policies if isinstance(each, ContentPolicy)], sample)
        rules = [policy for policy in policies if type(policy).check is not Policy.check]
        self.rules = [rule for rule in rules if not rule.names_only]
        self.reads_all = bool(self.rules or self.hiding.reads_calls or self.hiding.with_fields)
        """Something must look at a payload even if the scan finds nothing."""
        self.settled = _in_order(_run([rule for rule in rules if rule.names_only], sample))

    def judge(self, action: Action) -> Verdict:
        verdict = Verdict(b"", self.settled, (), UNSET, self.limits, self.stateful, self.needs_store)
        payload = action.payload
        try:
            if self.has_payload:
                verdict.encoded = encoded = encode(payload)
                verdict.findings = self.scanner.categories_in(encoded)
            if self.has_arguments and not isinstance(payload, dict):
                objections = [MALFORMED, *self._content_objections(payload, verdict.findings)]
            elif self.reads_all or verdict.findings:
                objections = self._objections(action, verdict)
            else:
                return verdict
        except PayloadRefused as refusal:
            objections = [Violation(ENGINE, "deny", refusal.code, str(refusal), 80)]
        except Exception as error:
            objections = [failure(ENGINE, error)]
        verdict.violations = _in_order([*self.settled, *objections])
        return verdict

    def _objections(self, action: Action, verdict: Verdict) -> list[Violation]:
        hiding = self.hiding
        objections = _run(self.rules, action) + hiding.carried_redaction(action, verdict.encoded)
        for policy in hiding.with_fields:
            if fields := {each.field for each in policy.field_values(verdict.encoded)}:
                objections.append(policy.found(fields, "tokenize"))
        if verdict.findings and (found := self._content_objections(action.payload, verdict.findings)):
            objections += found + hiding.harm_to_call(
                action, self.scanner, {each.policy_id for each in found}
            )
            if any(each.effect == "redact" for each in found):
                verdict.redacted = replace_findings(self.scanner, hiding.redacting, action.payload)
                objections += self.recheck(action, verdict.redacted, "redact")
        return objections

    def _content_objections(self, payload: Any, findings: tuple[str, ...]) -> list[Violation]:
        return [
            policy.found(categories, policy.action)
            for policy in self.hiding.objecting
            if (categories := found_by(policy, self.scanner, payload, findings))
        ]

    def recheck(self, action: Action, redacted: Any, effect: Effect) -> list[Violation]:
        """The redacted payload is the one that really goes on, so the rules must hold for it too."""
        if self.has_arguments and not isinstance(redacted, dict):
            return [STILL_PRESENT]
        remaining = self._content_objections(redacted, self.scanner.categories_in(encode(redacted)))
        objections = _run(self.rules, replace(action, payload=redacted)) + remaining
        return (
            [*objections, STILL_PRESENT] if any(each.effect == effect for each in remaining) else objections
        )


def failure(policy_id: str, error: Exception, only_flags: bool = False) -> Violation:
    """Gives the error's type alone, because its text may quote the action's data."""
    reason = f"The check failed with {type(error).__name__}."
    logger.error("%s: %s", policy_id, reason)
    return Violation(policy_id, "flag" if only_flags else "deny", "ENGINE_ERROR", reason, 100)


def _run(rules: Sequence[Policy], action: Action) -> list[Violation]:
    objections = []
    for rule in rules:
        try:
            found = rule.check(action)
            if found is not None:
                objections.append(well_formed(found, rule.action == "flag"))
        except Exception as error:
            objections.append(failure(rule.id or rule.type, error, rule.action == "flag"))
    return objections


def well_formed(found: object, only_flags: bool = False) -> Violation:
    """A policy that only flags cannot block or delay, whatever it returns."""
    if not isinstance(found, Violation) or found.effect not in EFFECTS:
        raise TypeError("A check must return a Violation or None.")
    return replace(found, effect="flag", patience=0.0) if only_flags else found


def _in_order(violations: list[Violation]) -> tuple[Violation, ...]:
    """The gravest first, each once."""
    if len(violations) < 2:
        return tuple(violations)
    return tuple(
        sorted(
            set(violations), key=lambda v: (EFFECTS.index(v.effect), -v.risk, v.policy_id, v.code, v.reason)
        )
    )
