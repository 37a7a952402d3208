"""Who is spending, and against which limits: agents, sessions, users, tenants and any other label."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Literal

from tealtiger.actions import Limit, Row
from tealtiger.audit.index import TrailIndex
from tealtiger.checks.account_names import Sharer, limit_name, names_of, sharer_of
from tealtiger.checks.freezes import TARGETS, Target
from tealtiger.checks.overrides import OVERRIDES
from tealtiger.checks.published import DEFINITIONS
from tealtiger.money import to_dollars, to_nanos
from tealtiger.operations.controls import Controls
from tealtiger.operations.fleet import stored_set
from tealtiger.operations.limits import LimitState, state_of
from tealtiger.operations.reports import BudgetState, catch_up
from tealtiger.operations.spending import by_agent, conditions, latest_decisions
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS
from tealtiger.store.transaction import Transaction

Order = Literal["today", "total", "name"]
RECENT_SHARERS = 5
OVERRIDES_LISTED = 20


@dataclass(frozen=True)
class Defined:
    limit: Limit
    digest: str

    @property
    def text(self) -> str:
        """Such as "monthly budget of $20.00 for each user"."""
        limit = self.limit
        name = limit_name(limit).removeprefix("total " if limit.window_seconds else "")
        window = f" in {limit.window_seconds:g} seconds" if limit.window_seconds else ""
        return name + window + (f" for each {' and '.join(limit.per)}" if limit.per else "")


@dataclass(frozen=True)
class LimitUse:
    limit: Limit
    state: LimitState


@dataclass(frozen=True)
class LimitOverview:
    defined: Defined
    uses: list[LimitUse]
    """Of the sharers that acted last, and of some that have a limit of their own."""
    overrides: int


@dataclass(frozen=True)
class Spender:
    name: str
    today: float
    total: float
    """An agent's is since its last reset. Any other is what the trail holds."""
    state: str
    why: str
    own_freeze: bool
    budget: BudgetState | None = None
    limits: list[LimitUse] = field(default_factory=list)


@dataclass(frozen=True)
class Spenders:
    rows: list[Spender]
    matching: int
    kinds: list[str]
    since_ms: int | None
    """When the trail begins."""


def spenders(
    controls: Controls, index: TrailIndex, kind: str, search: str, order: Order, page: slice
) -> Spenders:
    """`kind` is `agent`, `session` or a label's name. A search matches any part of a name, in any case."""
    store = controls.store
    statuses = {status.agent_id: status for status in controls.agents()} if kind == "agent" else {}
    with index.totals() as totals:
        kinds = ["agent", *sorted(totals.spend.keys() - {"agent", "session"}), "session"]
        today = totals.daily.get((store.now() // DAY_MS, kind), Counter())
        total = totals.spend.get(kind, Counter())
        if kind == "agent":
            total = Counter({name: to_nanos(each.budget.current_spend) for name, each in statuses.items()})
        part = search.strip().casefold()
        names = [name for name in total if part in name.casefold()] if part else list(total)
        chosen = heapq.nsmallest(page.stop, names, key=_key(order, today, total))[page]
        spent = {name: (to_dollars(today[name]), to_dollars(total[name])) for name in chosen}
        latest, since_ms = dict(totals.latest), totals.first_ms
    if index.since_ms:  # Nobody may have acted since then.
        latest = by_agent(latest_decisions(store)) | latest
    limits = [each for each in limits_in_force(store, latest.values()) if each.limit.per == (kind,)]
    wanted = [(each, {kind: name}) for name in chosen for each in limits if _binds(each.limit, {kind: name})]
    uses = uses_of(store, wanted)
    own = {name: [use for use in uses if use.state.labels[kind] == name] for name in chosen}
    if kind == "agent":
        states = conditions(store, [statuses[name] for name in chosen], latest)
        rows = [
            Spender(name, *spent[name], *states[name], statuses[name].own_freeze, statuses[name].budget, uses)
            for name, uses in own.items()
        ]
    else:
        rows = store.transact(partial(_label_rows, kind, spent, own))
    return Spenders(rows, len(names), kinds, since_ms)


def _key(order: Order, today: Counter[str], total: Counter[str]) -> Callable[[str], tuple[int, int, str]]:
    if order == "name":
        return lambda name: (0, 0, name.casefold())
    first, second = (today.get, total.get) if order == "today" else (total.get, today.get)
    return lambda name: (-first(name, 0), -second(name, 0), name)


def _label_rows(
    kind: str, spent: dict[str, tuple[float, float]], uses: dict[str, list[LimitUse]], tx: Transaction
) -> list[Spender]:
    rows = []
    for name, amounts in spent.items():
        target = tx.get(TARGETS, Target(None, ((kind, name),)).key)
        full = [use.limit.policy_id for use in uses[name] if not use.state.remaining]
        freeze = target.freeze if target else None
        state = ("frozen", freeze.reason) if freeze else ("limit reached" if full else "", ", ".join(full))
        rows.append(Spender(name, *amounts, *state, freeze is not None, None, uses[name]))
    return rows


def limits_in_force(store: Store, decisions: Iterable[Row]) -> list[Defined]:
    """Those of the sets behind these decisions. A definition outlives its policy, so it cannot tell."""
    sets = [stored_set(store, digest) for digest in {row.policy_digest for row in decisions}]
    running = {rule.id for stored in sets if stored for rule in stored.rules}
    return [
        Defined(limit, definition.digest)
        for policy_id, definition in store.scan(DEFINITIONS)
        if policy_id in running or not sets or None in sets
        for limit in definition.limits
    ]


def limit_overview(store: Store, latest: Mapping[str, Row], asked: Sharer) -> list[LimitOverview]:
    """Each limit in force. If a sharer is `asked` about, only the limits that count by its names."""
    catch_up(store)
    recent = [asked] if asked else [names_of(row.actor) for row in latest_decisions(store, by_labels=True)]
    overrides = [override for _, override in store.scan(OVERRIDES) if override.most is not None]
    overviews = []
    for defined in limits_in_force(store, latest.values()):
        limit = defined.limit
        found = (
            sharer_of(limit, {"session": "default", **names}) for names in recent if _binds(limit, names)
        )
        seen = _distinct(each for each in found if each is not None) if limit.per else [{}]
        own = [o.sharer for o in overrides if o.policy_id == limit.policy_id and _fits(limit, o.sharer)]
        listed = [each for each in own if asked.items() <= each.items()][:OVERRIDES_LISTED]
        sharers = [] if limit.is_per_request else _distinct([*islice(seen, RECENT_SHARERS), *listed])
        if not asked or (sharers and asked.keys() & {*limit.per}):
            uses = uses_of(store, [(defined, sharer) for sharer in sharers])
            overviews.append(LimitOverview(defined, uses, len(own)))
    return overviews


def uses_of(store: Store, wanted: list[tuple[Defined, Sharer]]) -> list[LimitUse]:
    def step(tx: Transaction) -> list[LimitUse]:
        return [LimitUse(each.limit, state_of(each.limit, who, each.digest, tx)) for each, who in wanted]

    return store.transact(step) if wanted else []


def _distinct(sharers: Iterable[Sharer]) -> list[Sharer]:
    return list({tuple(sharer.items()): sharer for sharer in sharers}.values())


def _fits(limit: Limit, sharer: Sharer) -> bool:
    return sharer_of(limit, sharer) == sharer


def _binds(limit: Limit, names: Mapping[str, str]) -> bool:
    if not (limit.agents and "agent" in names):
        return True
    from tealtiger.policies.fields import covers, matches  # Pydantic is slow to import.

    chosen = tuple(glob for glob in limit.agents if not glob.startswith("!"))
    excepted = tuple(glob[1:] for glob in limit.agents if glob.startswith("!"))
    return covers(chosen or ("*",), names["agent"]) and not (excepted and matches(excepted, names["agent"]))
