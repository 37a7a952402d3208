"""What the trail adds up to: who has spent what and when, and what each policy has objected to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tealtiger.actions import GovernanceAction, GovernanceMode, Row
from tealtiger.store.tables import DAY_MS, HOUR_MS

MINUTE_MS = 60_000
_KEPT_MS = {MINUTE_MS: 2 * HOUR_MS, HOUR_MS: 31 * DAY_MS}


class Objection(NamedTuple):
    """What the decisions that are counted together have in common."""

    day: int
    digest: str
    policy_ids: tuple[str, ...]
    action: GovernanceAction
    mode: GovernanceMode


class Totals:
    """Amounts are in billionths of a dollar. A `kind` is `agent`, `session` or a label's name."""

    def __init__(self) -> None:
        self.spend: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By kind and name. It also has the labels that have acted and spent nothing."""
        self.daily: defaultdict[tuple[int, str], Counter[str]] = defaultdict(Counter)
        """By day and kind, from today on."""
        self.over_time: dict[int, defaultdict[int, Counter[str]]] = {
            step: defaultdict(Counter) for step in _KEPT_MS
        }
        """By the length of a step, its start, and the agent."""
        self.objections: Counter[Objection] = Counter()
        self.latest: dict[str, Row] = {}
        """Each agent's last decision."""
        self.first_ms: int | None = None

    def add(self, rows: Sequence[Row], now_ms: int, *, are_newer: bool) -> None:
        """The rows are in order, and come either after all that was added or before it."""
        decisions = [row for row in rows if row.evaluation_us]  # An event has none.
        latest = {row.actor.agent: row for row in decisions}
        self.latest |= latest if are_newer else {a: row for a, row in latest.items() if a not in self.latest}
        self.first_ms = min(rows[0].timestamp_ms, self.first_ms or rows[0].timestamp_ms)
        for labels in {row.actor.labels for row in decisions}:
            for kind, name in labels:
                self.spend[kind].setdefault(name, 0)
        self.objections.update(
            Objection(row.timestamp_ms // DAY_MS, row.policy_digest, row.policy_ids, row.action, row.mode)
            for row in decisions
            if row.policy_ids
        )
        for row in rows:
            if row.cost:
                self._add_cost(row, now_ms)

    def _add_cost(self, row: Row, now_ms: int) -> None:
        actor, cost, time = row.actor, row.cost, row.timestamp_ms
        day, today = time // DAY_MS, now_ms // DAY_MS
        for kind, name in (("agent", actor.agent), ("session", actor.session), *actor.labels):
            self.spend[kind][name] += cost
            if day >= today:
                self.daily[day, kind][name] += cost
        for step, kept in _KEPT_MS.items():
            if time > now_ms - kept:
                self.over_time[step][time - time % step][actor.agent] += cost

    def drop_old(self, now_ms: int) -> None:
        for key in [key for key in self.daily if key[0] < now_ms // DAY_MS]:
            del self.daily[key]
        for step, steps in self.over_time.items():
            for start in [start for start in steps if start < now_ms - _KEPT_MS[step]]:
                del steps[start]
