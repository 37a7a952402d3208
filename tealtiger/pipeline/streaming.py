"""Chooses what of a reply may be shown while it is still being written. It records nothing.

The whole reply is decided afterwards, like any message, and the stream ends with what that decision gives.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec import UNSET
from msgspec.structs import replace

from tealtiger.actions import Action, Effect
from tealtiger.checks.placeholders.streams import Recurrences, StreamedValues
from tealtiger.detect import Occurrence, Release, Replace, Stream
from tealtiger.detect.replacing import redacted
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.policies.base import Policy
from tealtiger.policies.content import ContentPolicy, PiiBlock, SecretDetection
from tealtiger.policies.evaluator import Evaluator
from tealtiger.policies.hiding import scans_for
from tealtiger.policies.injection import PromptInjectionBlock
from tealtiger.store.store import Store

_STOP = f"\0{secrets.token_hex(16)}"
"""Marks where a stream must end. No model can write it."""


class Guard(Protocol):
    store: Store

    @property
    def policy_set(self) -> PolicySet: ...


class _Stage(Protocol):
    def feed(self, chunk: str) -> str: ...

    def close(self) -> str: ...


class ReplyStream:
    """One streamed text. Each guard reads it in turn, as the message that its action describes."""

    def __init__(self, readers: Sequence[tuple[Guard, Action]], *, is_whole_needed: bool = False) -> None:
        """`is_whole_needed`: the chunks are not one text in order, so no rule can read them as they come."""
        self._readers, self._is_whole_needed = readers, is_whole_needed
        self._policy_sets: list[PolicySet] = []
        self._stages: list[_Stage] | None = []
        """Each reads what the one before it released. None once all the rest must wait for the end."""
        self._written: list[str] = []
        self._shown: list[str] = []

    def feed(self, chunk: str) -> str:
        """Take the next chunk, and give what may be shown now."""
        self._follow_policies()
        self._written.append(chunk)
        return self._release(chunk, is_last=False)

    def finish(self, reply: str, *, refused: bool) -> list[str]:
        """The last chunks, given the reply as it was decided, or the text that takes its place.

        What was shown cannot be taken back, so a reply that does not go on from it comes after a blank line.
        """
        if not self._written:
            return []
        self._follow_policies()
        shown = "".join(self._shown)
        if self._stages == [] and not refused:
            return []
        if reply.startswith(shown):
            rest = reply[len(shown) :]
        elif self._stages and not refused:  # A provider may stream other text than it puts in its response.
            rest = self.close()
        else:
            return ["\n\n", reply] if reply else []
        return [rest] if rest else []

    def close(self) -> str:
        """The last chunk of a complete text that no decision follows, such as reasoning."""
        if not self._written:
            return ""
        self._follow_policies()
        if self._stages is not None:
            return self._release("", is_last=True)
        text, shown = "".join(self._written), "".join(self._shown)
        for policies, (_, action) in zip(self._policy_sets, self._readers, strict=True):
            if policies.enforcing:
                verdict = policies.verdict(replace(action, payload=text))
                if policies.tokenizes or verdict.needs_store:
                    return ""
                if any(v.effect not in ("flag", "redact") for v in verdict.violations):
                    return ""
                text = text if verdict.redacted is UNSET else verdict.redacted
        return text[len(shown) :] if text.startswith(shown) else ""

    @property
    def needs_store(self) -> bool:
        """Its methods may wait for the store, so an async caller runs them off its loop."""
        return any(guard.policy_set.tokenizes for guard, _ in self._readers)

    @property
    def is_held(self) -> bool:
        """Nothing more is shown before the end."""
        return self._stages is None

    def _follow_policies(self) -> None:
        policy_sets = [guard.policy_set for guard, _ in self._readers]
        if policy_sets == self._policy_sets:
            return
        stages: list[_Stage] | None = []
        for policies, (guard, action) in zip(policy_sets, self._readers, strict=True):
            more = _stages(policies, guard.store, action)
            stages = None if stages is None or more is None else stages + more
        # New rules have not read the start of the text, and the old ones may still hold a part of it.
        is_late = bool(self._written) and not stages == self._stages == []
        self._policy_sets = policy_sets
        self._stages = None if is_late or (stages and self._is_whole_needed) else stages

    def _release(self, text: str, *, is_last: bool) -> str:
        stages, self._stages = self._stages, None
        if stages is None:
            return ""
        with suppress(Exception):  # such as an outage or too large a text, which the decision then meets too
            for stage in stages:
                text = (stage.feed(text) if text else "") + (stage.close() if is_last else "")
                # The text was cut short, so what later stages hold may begin a finding.
                is_last = is_last and not (isinstance(stage, _Scan) and stage.has_stopped)
            self._stages = stages
            self._shown.append(text)
            return text
        return ""


class _Scan:
    """A scanner's stream as a stage. It also ends where `replace` gives the mark for that."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.has_stopped = stream, False

    def feed(self, chunk: str) -> str:
        return "" if self.has_stopped else self._shown(self._stream.feed(chunk))

    def close(self) -> str:
        return "" if self.has_stopped else self._shown(self._stream.close())

    def _shown(self, release: Release) -> str:
        text, mark, after = release.text.partition(_STOP)
        self.has_stopped = release.stopped or bool(mark)
        return text[: len(text) - int(after[0])] if mark else text


def _stop(found: Occurrence) -> str:
    return f"{_STOP}{len(found.opening)}"


def _stages(policies: PolicySet, store: Store, action: Action) -> list[_Stage] | None:
    """What a message's decision does to its text, as stages. None if a policy needs the whole text."""
    if not policies.enforcing:
        return []
    engine = policies.engine
    binding = [policy for policy in engine.plan_for(action).policies if policy.action != "flag"]
    if not all(map(_reads_as_it_comes, binding)):
        return None

    def scans(effect: Effect, replace: Replace, *, with_allow: bool | None = None) -> Iterator[_Scan]:
        chosen = [p for p in content if p.action == effect and with_allow in (None, bool(p.allow))]
        for sought, each in scans_for(chosen, replace):
            yield _Scan(Stream(engine.scanner_for(sought), replace=each))

    content = [policy for policy in binding if isinstance(policy, ContentPolicy)]
    stages: list[_Stage] = [*scans("deny", _stop, with_allow=True)]
    if plain := [p for p in binding if p.action != "tokenize" and not getattr(p, "allow", ())]:
        stages.append(_one_scan(engine, plain))
    stages += scans("redact", redacted, with_allow=True)
    if policies.tokenizes:  # A known value is hidden in any message, whichever stages its policy has.
        values = StreamedValues(store, action.actor)
        stages += [*scans("tokenize", values.finding), Recurrences(values)]
    return stages


def _one_scan(engine: Evaluator, policies: list[Policy]) -> _Scan:
    """For all the policies that deny or redact whatever they find."""
    content = [policy for policy in policies if isinstance(policy, ContentPolicy)]
    stop = {name for policy in content if policy.action == "deny" for name in policy.sought}
    redact = {name for policy in content for name in policy.sought} - stop
    techniques: dict[str, float] = {}
    for policy in policies:
        if isinstance(policy, PromptInjectionBlock):
            for name in policy.techniques:
                techniques[name] = min(policy.confidence_threshold, techniques.get(name, 1.0))
    scanner = engine.scanner_for(frozenset(stop | redact))
    return _Scan(Stream(scanner, redact=redact, stop=stop, techniques=techniques))


def _reads_as_it_comes(policy: Policy) -> bool:
    """A reviewer, a detector and a user's own check, even in a subclass, each read a whole text."""
    if type(policy) not in (PiiBlock, SecretDetection, PromptInjectionBlock) or policy.action == "refer":
        return False
    return not (isinstance(policy, ContentPolicy) and policy.detectors)
