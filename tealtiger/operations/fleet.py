"""Which policies are running where, and how often each has objected."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from tealtiger.actions import GovernanceAction, GovernanceMode
from tealtiger.audit.index import TrailIndex
from tealtiger.audit.totals import Objection
from tealtiger.checks.pushed import CURRENT, CURRENT_KEY, HISTORY, PushedPolicies
from tealtiger.checks.running import LISTED_MS, PROCESSES, SETS, Process, Rule, StoredSet
from tealtiger.operations.reports import catch_up
from tealtiger.store.store import Store

_EFFECT_OF = {
    GovernanceAction.DENY: "deny",
    GovernanceAction.REFER: "refer",
    GovernanceAction.MODIFY: "redact",
    GovernanceAction.ALLOW: "flag",
}
_COUNTED = list(_EFFECT_OF.values())
"""The strongest first. To put a placeholder in counts as redacting."""
_APPROVAL = "approval"
"""Stands among the policies of a decision that a reviewer's answer settled."""


@dataclass(frozen=True)
class RunningSet:
    digest: str
    version: int | None
    """Of its last push, if it was pushed."""
    processes: list[Process]
    """The one that acted last comes first."""


@dataclass(frozen=True)
class PolicyCount:
    policy_id: str
    type: str | None
    """None for what objects but is no policy, such as `freeze`."""
    denied: int
    referred: int
    redacted: int
    flagged: int
    not_enforced: int
    """Denials, referrals and redactions that were only recorded, outside ENFORCE."""


@dataclass
class _Counting:
    type: str | None = None
    effects: Counter[str] = field(default_factory=Counter)


def running_sets(store: Store, history: list[PushedPolicies]) -> list[RunningSet]:
    """The sets of the processes that have acted in the last day, the latest first."""
    versions = {pushed.digest: pushed.version for pushed in history}
    by_digest = defaultdict(list)
    for process in _processes(store):
        by_digest[process.digest].append(process)
    return [RunningSet(digest, versions.get(digest), each) for digest, each in by_digest.items()]


def _processes(store: Store) -> list[Process]:
    catch_up(store)
    listed = (each for _, each in store.scan(PROCESSES) if each.acted_ms > store.now() - LISTED_MS)
    return sorted(listed, key=lambda process: -process.acted_ms)


def stored_set(store: Store, digest: str) -> StoredSet | None:
    """None if no guard of this release has run it, and it is not in the history."""
    for stored in store.read(SETS, [digest]):
        return stored
    pushes = (pushed for _, pushed in store.scan(HISTORY, page_size=10) if pushed.digest == digest)
    return next((StoredSet(_rules_in(pushed)) for pushed in pushes), None)


def set_in_force(store: Store, digest: str) -> tuple[str, StoredSet | None]:
    """What a guard that last ran this set will run at its next action."""
    stored = stored_set(store, digest)
    for pushed in store.read(CURRENT, [CURRENT_KEY]) if stored and stored.follows else ():
        if stored and pushed.digest != digest:
            return pushed.digest, StoredSet(_rules_in(pushed), True, stored.tool_costs)
    return digest, stored


def _rules_in(pushed: PushedPolicies) -> tuple[Rule, ...]:
    parts = msgspec.json.decode(pushed.document, type=dict[str, msgspec.Raw])
    texts = [bytes(each).decode() for each in msgspec.json.decode(parts["policies"], type=list[msgspec.Raw])]
    policies = ((msgspec.json.decode(text), text) for text in texts)
    return tuple(Rule(p.get("id", ""), p["type"], p.get("action", "deny"), text) for p, text in policies)


def policy_report(store: Store, index: TrailIndex, from_day: int = 0) -> list[PolicyCount]:
    """The busiest first. A running policy that has never objected is listed too."""
    with index.totals() as totals:
        counts = [(each, count) for each, count in totals.objections.items() if each.day >= from_day]
    running = {process.digest for process in _processes(store)}
    sets = {digest: stored_set(store, digest) for digest in running | {each.digest for each, _ in counts}}
    rules = {digest: {r.id: r for r in stored.rules} if stored else {} for digest, stored in sets.items()}
    lines = defaultdict(_Counting, {r.id: _Counting(r.type) for d in running for r in rules[d].values()})
    for objection, count in counts:
        for policy_id in objection.policy_ids:
            rule = rules[objection.digest].get(policy_id)
            if effect := _effect(objection, policy_id, rule):
                lines[policy_id].effects[effect] += count
                lines[policy_id].type = lines[policy_id].type or (rule.type if rule else None)
    ranked = sorted(lines.items(), key=lambda line: (-line[1].effects.total(), line[0]))
    return [
        PolicyCount(policy_id, line.type, *(line.effects[each] for each in (*_COUNTED, "not enforced")))
        for policy_id, line in ranked
    ]


def _effect(objection: Objection, policy_id: str, rule: Rule | None) -> str | None:
    """An entry has one verdict, which is its first policy's. Any other did no more than its own action."""
    effect = _EFFECT_OF[objection.action]
    was_approved = _APPROVAL in objection.policy_ids and rule is not None and rule.action == "refer"
    if policy_id == _APPROVAL or was_approved:
        return None
    if rule is not None and policy_id != objection.policy_ids[0]:
        effect = max(effect, rule.action if rule.action in _COUNTED else "redact", key=_COUNTED.index)
    is_binding = objection.mode is GovernanceMode.ENFORCE or policy_id == "freeze"
    return effect if is_binding or effect == "flag" else "not enforced"
