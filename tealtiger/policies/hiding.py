"""What the policies that redact or tokenize ask of one kind of action, by one agent with one tool."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tealtiger.actions import Action, Violation
from tealtiger.detect import Occurrence, Replace, Scanner
from tealtiger.detect.regex import compile_search
from tealtiger.detect.replacing import redacted
from tealtiger.payload import encode
from tealtiger.policies.arguments import texts_in
from tealtiger.policies.content import ContentPolicy
from tealtiger.policies.fields import matches

_REDACTED = (
    "The call did not run. It holds [REDACTED:...], which stands for a value that you may not see, and the"
    " tool would use that text in the value's place. Leave that part alone, or tell the user."
)
_WOULD_CHANGE = "The call did not run, because this tool may not be given that. Leave it out."


class Hiding:
    def __init__(
        self, everywhere: Sequence[ContentPolicy], here: Sequence[ContentPolicy], sample: Action
    ) -> None:
        """`here` apply to the action. A placeholder travels, so those of `everywhere` count in any call."""
        self._everywhere = everywhere
        tool, agents = sample.tool, (sample.actor.agent, *sample.bound_by)
        self._tool = tool if sample.kind == "tool_call" else None
        self.revealed = _kinds(
            policy
            for policy in everywhere
            if matches(policy.reveal_to or (), self._tool) and any(map(policy.binds, agents))
        )
        """The categories and fields whose real values the tool gets."""
        self.tolerated = _kinds(policy for policy in everywhere if self._takes_placeholders(policy))
        """Those whose placeholders it gets."""
        self.redacting = [policy for policy in here if policy.action == "redact"]
        self.objecting = [p for p in here if not (p.action == "tokenize" and p.kinds_hidden <= self.revealed)]
        """A tool that gets the real values may also be given them by the model."""
        self.tokenizing = [policy for policy in self.objecting if policy.action == "tokenize"]
        self.with_fields = [p for p in self.tokenizing if p.fields and sample.kind == "tool_result"]
        stray = "|".join(map(re.escape, sorted(_kinds(everywhere) - self.tolerated)))
        self._find_redaction = (
            compile_search(rf"(?:(?i:REDACTED)\\*: ?|REDACTED-)(?i:{stray})", utf8=True)
            if stray and self._tool
            else None
        )
        self.reads_calls = self._find_redaction is not None

    def carried_redaction(self, action: Action, encoded: bytes) -> list[Violation]:
        """A model has copied a redaction into a call, where it would take the real value's place."""
        find = self._find_redaction
        if find is None or action.plumbing or action.delegates or find(encoded, 0, len(encoded))[0][0] < 0:
            return []
        # Another guard's redaction is not the model's doing.
        written = encoded if action.proposed is None else encode(action.proposed)
        start, end = find(written, 0, len(written))[0]
        category = written[start:end].decode()[len("REDACTED") :].lstrip("\\:- ").lower()
        return [self.refusal([category], _REDACTED)] if start >= 0 else []

    def harm_to_call(self, action: Action, scanner: Scanner, objectors: set[str]) -> list[Violation]:
        """The model wrote a real value, and the call must not run with a placeholder for it."""
        if self._tool is None or action.plumbing or action.delegates:
            return []
        return [
            _in_call(policy, _WOULD_CHANGE)
            for policy in (*self.tokenizing, *self.redacting)
            if policy.id in objectors
            and not self._takes_placeholders(policy)
            and (policy.action == "tokenize" or _may_be_written_back(policy, scanner, action.payload))
        ]

    def refusal(self, kinds: Iterable[str], reason: str) -> Violation:
        return _in_call(self._owner(kinds) if self._everywhere else None, reason)

    def recurrence(self, kinds: Iterable[str]) -> Violation:
        return self._owner(kinds).found(["a value that was hidden earlier"], "tokenize")

    def _owner(self, kinds: Iterable[str]) -> ContentPolicy:
        owners = (policy for policy in self._everywhere if not policy.kinds_hidden.isdisjoint(kinds))
        return next(owners, self._everywhere[0])

    def _takes_placeholders(self, policy: ContentPolicy) -> bool:
        return matches(policy.allow_placeholders or (), self._tool)


def replace_findings(
    scanner: Scanner, policies: Sequence[ContentPolicy], payload: Any, replace: Replace = redacted
) -> Any:
    for sought, each in scans_for(policies, replace):
        payload = scanner.redact(payload, sought, each)
    return payload


def scans_for(
    policies: Sequence[ContentPolicy], replace: Replace
) -> Iterator[tuple[frozenset[str], Replace]]:
    """The categories of each scan, and its `replace`. Policies that allow the same values share one."""
    groups: dict[tuple[str, ...], list[ContentPolicy]] = {}
    for policy in sorted(policies, key=lambda policy: policy.allow):
        groups.setdefault(policy.allow, []).append(policy)
    for allow, group in groups.items():
        if sought := frozenset(name for policy in group for name in policy.sought):
            yield sought, partial(_unless_allowed, group[0], replace) if allow else replace


def found_by(policy: ContentPolicy, scanner: Scanner, payload: Any, findings: Iterable[str]) -> set[str]:
    """Those of the payload's `findings` that the policy objects to."""
    found = set(policy.sought.intersection(findings))
    if found and policy.allow:
        found = set()
        replace_findings(scanner, [policy], payload, lambda occurrence: found.add(occurrence.category))
    return found


def _unless_allowed(policy: ContentPolicy, replace: Replace, occurrence: Occurrence) -> str | None:
    return None if policy.allows(occurrence.value) else replace(occurrence)


def _may_be_written_back(policy: ContentPolicy, scanner: Scanner, arguments: Any) -> bool:
    """The model can read such values, and one is in a text of several lines, such as a file."""
    if "tool_result" in (policy.stages or policy.kinds) and not (policy.tools or policy.except_tools):
        return False
    texts = [text for text in texts_in(arguments) if "\n" in text]
    return bool(found_by(policy, scanner, texts, scanner.categories_in(encode(texts))))


def _kinds(policies: Iterable[ContentPolicy]) -> frozenset[str]:
    return frozenset(kind for policy in policies for kind in policy.kinds_hidden)


def _in_call(policy: ContentPolicy | None, reason: str) -> Violation:
    """With no policy, the one that made the placeholder has been removed."""
    advice = "List the tool in allow_placeholders, or use action: tokenize and list it in reveal_to."
    name = policy.id or policy.type if policy else "placeholders"
    return Violation(name, "deny", "PLACEHOLDER_IN_CALL", reason, 70, advice=advice)
