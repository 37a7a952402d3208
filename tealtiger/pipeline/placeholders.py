"""How a decision starts under `tokenize`: a call gets its real values, and all else gets placeholders."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Verdict, Violation
from tealtiger.checks.placeholders import records
from tealtiger.checks.placeholders.edits import AsWritten
from tealtiger.checks.placeholders.hider import Hider, Redactor
from tealtiger.checks.placeholders.records import Hidden, HiddenValues
from tealtiger.checks.placeholders.revealer import Revealer
from tealtiger.detect import Occurrence, Replace
from tealtiger.payload import PayloadRefused, encode
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.policies.hiding import replace_findings
from tealtiger.policies.plan import ENGINE, Plan, failure
from tealtiger.scope import current_runs
from tealtiger.store.transaction import Transaction

_UNKNOWN = (
    "The call did not run. It holds a placeholder that stands for nothing in this conversation."
    " Copy each one exactly, with its brackets."
)
_NOT_REVEALED = (
    "The call did not run. It holds a placeholder, and this tool may not be given the real value."
    " Leave that part out, or tell the user."
)


class Exchange(Struct):
    """It is also the check that saves the values, once the action is let through."""

    action: Action
    """As the policies, limits and reviewers judge it: a call has its real values."""
    verdict: Verdict
    values: HiddenValues | None = None
    as_written: AsWritten | None = None
    """For a call to a tool in `reveal_to`."""
    revealed: list[str] = []
    """The categories and fields whose placeholders it held."""
    id: str = "placeholders"

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> None:
        return None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        if passed and self.values is not None:
            records.save(tx, action.actor, self.values)

    def object(self, *violations: Violation) -> None:
        self.verdict = replace(self.verdict, violations=(*self.verdict.violations, *violations))

    @contextmanager
    def denying_on_error(self) -> Iterator[None]:
        try:
            yield
        except PayloadRefused as refusal:
            self.object(Violation(ENGINE, "deny", refusal.code, str(refusal), 80))
        except Exception as error:
            self.object(failure(ENGINE, error))


def exchange(policies: PolicySet, action: Action, verdict: Verdict, tx: Transaction) -> Exchange:
    """Never raises: whatever goes wrong is a denial."""
    if not policies.enforcing and action.kind != "tool_call":
        return Exchange(action, verdict)
    for run in current_runs.get():
        run.latest = action.actor
    # In an outage, another process may know values that this one would let through.
    result = Exchange(action, replace(verdict, needs_store=True))
    if tx.offline:
        return result
    with result.denying_on_error():
        plan, result.values = policies.engine.plan_for(action), records.load(tx, action.actor)
        if not (policies.reveals or result.values.by_id):
            return result
        is_call = action.kind == "tool_call" and isinstance(action.payload, dict)
        if is_call and not (action.plumbing or action.delegates):
            _reveal(result, result.values, plan, policies)
        if policies.enforcing and not any(each.effect == "deny" for each in result.verdict.violations):
            _hide(result, Hider(result.values), plan)
    return result


def redacted_for_good(policies: PolicySet, action: Action, verdict: Verdict) -> Verdict:
    """For text that belongs to no conversation. What would get a placeholder is redacted."""
    result = Exchange(action, verdict)
    with result.denying_on_error():
        _hide(result, Redactor(HiddenValues()), policies.engine.plan_for(action))
    return result.verdict


def _reveal(result: Exchange, values: HiddenValues, plan: Plan, policies: PolicySet) -> None:
    action, hiding = result.action, plan.hiding

    def may_reveal(hidden: Hidden) -> bool:
        """Outside ENFORCE nothing is denied, and a placeholder would be written over its value."""
        is_listed = not hiding.revealed.isdisjoint(hidden.kinds)
        return is_listed or (not policies.enforcing and hiding.tolerated.isdisjoint(hidden.kinds))

    revealer = Revealer(values, may_reveal)
    # A typed argument may have refused its placeholder, and then none of them has been converted.
    written = action.payload if action.proposed is None or action.convert is None else action.proposed
    real = revealer.reveal(written)
    refused = [hidden for hidden in revealer.withheld if hiding.tolerated.isdisjoint(hidden.kinds)]
    if not policies.enforcing:
        _take_real(result, real, revealer, policies)
    elif refused:
        result.object(hiding.refusal(refused[0].kinds, _NOT_REVEALED))
    elif revealer.met_unknown and (hiding.revealed or not hiding.tolerated):
        result.object(hiding.refusal(hiding.revealed, _UNKNOWN))
    elif hiding.revealed:
        _take_real(result, real, revealer, policies)
        hider = Hider(values)
        for words, kinds in revealer.joined.items():  # The tool may give them back.
            hider.placeholder(words, kinds)
        result.values = hider.values
        defaults = {name: value for name, value in result.action.payload.items() if name not in real}
        result.as_written = AsWritten(defaults | written, hiding.revealed)


def _take_real(result: Exchange, real: Any, revealer: Revealer, policies: PolicySet) -> None:
    if revealer.kinds:
        convert = result.action.convert
        result.action = replace(result.action, payload=convert(real) if convert else real, proposed=real)
        result.verdict, result.revealed = policies.verdict(result.action), sorted(revealer.kinds)


def _hide(result: Exchange, hider: Hider, plan: Plan) -> None:
    action, verdict, tokenizing = result.action, result.verdict, plan.hiding.tokenizing
    payload = given = action.payload if verdict.redacted is UNSET else verdict.redacted
    is_call = action.kind == "tool_call"
    if with_fields := plan.hiding.with_fields:
        encoded = encode(payload)
        payload = hider.fields(payload, [v for each in with_fields for v in each.field_values(encoded)])
    if finders := [policy for policy in tokenizing if not policy.sought.isdisjoint(verdict.findings)]:
        each_finding = partial(replace_findings, plan.scanner, finders)
        if not is_call:
            payload = hider.recurrences(payload, _goes_first(hider, partial(each_finding, payload)))
        payload = each_finding(payload, hider.finding)
    if not is_call:
        payload = hider.recurrences(payload)
    if payload is given:
        return
    result.values, result.verdict = hider.values, replace(verdict, redacted=payload)
    result.object(*plan.recheck(action, payload, "tokenize"))
    if not any(violation.effect == "tokenize" for violation in result.verdict.violations):
        result.object(plan.hiding.recurrence(hider.kinds_met))


def _goes_first(hider: Hider, each_finding: Callable[[Replace], Any]) -> Callable[[Hidden], bool]:
    """Of a known value and a finding that lie one inside the other, the longer must be hidden whole."""

    @cache
    def new_findings() -> str:
        found: list[Occurrence] = []
        each_finding(found.append)
        return "\0".join({each.value for each in found if not hider.knows(each.value)})

    return lambda hidden: hidden.value not in new_findings()
