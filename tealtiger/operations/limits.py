"""The operator's side of limits: what is used, overrides, resets, and pruning idle accounts."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import islice

from tealtiger.actions import EVERYONE, Actor, Limit, Row, operators_act
from tealtiger.checks import accounts, windows
from tealtiger.checks.account_names import Sharer, accounts_of, period_end, sharer_of, sharer_text
from tealtiger.checks.accounts import ACCOUNTS, SPENT, USED, LastUse
from tealtiger.checks.counts import window_key
from tealtiger.checks.overrides import in_force, set_override
from tealtiger.checks.published import DEFINITIONS, PUBLISHED, Definition
from tealtiger.money import UNITS, amount_text, to_units
from tealtiger.names import check_by, check_name, suggest
from tealtiger.operations.reports import catch_up
from tealtiger.scope import check_labels
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction

_PAGE = 500


@dataclass(frozen=True, slots=True)
class LimitState:
    """How much of a limit is used. Amounts are dollars, calls or the unit of a `total_limit`'s argument."""

    policy_id: str
    """The id of the limit's policy."""
    labels: dict[str, str]
    """Whose count this is, such as `{"user": "u-17"}`. Empty if everyone shares it."""
    used: float
    """What has been used in the current period or window."""
    limit: float
    """The limit in force, which is the policy's unless `set_limit` gave another."""
    remaining: float
    """`limit` less `used`, and never below zero."""
    held: float
    """What is set aside for calls in flight. It is not part of `used`."""
    resets_at: datetime | None
    """The end of the period, or when a window next has more room. None if it lasts until it is reset."""
    overridden: bool
    """Whether `limit` differs from the policy's."""


class LimitControls:
    """A limit is named by its policy's id, and `labels` gives what its `per` names."""

    store: Store

    def limit_state(self, policy_id: str, labels: Mapping[str, str] | None = None) -> LimitState:
        """Read how much of a `cost_limit`, `total_limit` or `rate_limit` is used.

        `labels` gives a value for each name in the policy's `per`, as in `{"user": "u-17"}` or `{"agent":
        "clerk"}`. An unknown id or a missing label raises `ValueError`.
        """
        catch_up(self.store)
        return self.store.transact(partial(state_of, *find_limit(self, policy_id, labels)))

    def set_limit(
        self, policy_id: str, labels: Mapping[str, str] | None, limit: float | None, *, by: str | None = None
    ) -> None:
        """Give one user, tenant or agent a limit of their own, in every period and process.

        Name it as for `limit_state`. A `limit` of None brings back the policy's.
        """
        found, sharer, _ = find_limit(self, policy_id, labels)
        most = None if limit is None else to_units(found.measure, limit)
        now = (
            "the policy's again"
            if most is None
            else f"now {amount_text(found.measure, most, found.argument)}"
        )
        row = partial(
            _entry, found, sharer, "LIMIT_SET", f"The limit{sharer_text(sharer)} is {now}.", check_by(by)
        )

        def step(tx: Transaction) -> None:
            set_override(policy_id, found.measure, sharer, most, tx)
            tx.log(row())

        self.store.transact(step)

    def reset_limit(
        self, policy_id: str, labels: Mapping[str, str] | None = None, *, by: str | None = None
    ) -> None:
        """Set one count back to zero. Name it as for `limit_state`. A limit from `set_limit` stays."""
        self.store.transact(partial(_reset, *find_limit(self, policy_id, labels), check_by(by)))

    def prune_accounts(self, *, before: datetime, limited: bool = False, by: str | None = None) -> int:
        """Remove the counts of sessions, agents and past periods that have been idle since `before`.

        A count that a limit still binds is kept. With `limited`, those go too and restart from zero, except
        under an agent's budget or in a current period. Returns how many were removed.
        """
        store, before_ms, by = self.store, before.timestamp() * 1000, check_by(by)
        catch_up(store)
        kinds = set() if limited else {"limit", *accounts.limited_kinds(store)}
        idle, count = (item for item in store.scan(ACCOUNTS) if item[1].used_ms < before_ms), 0
        while page := dict(islice(idle, _PAGE)):
            count += store.transact(partial(_prune, page, kinds))
        if count:
            row = operators_act(
                "budget", Actor(EVERYONE), "ACCOUNTS_PRUNED", f"{count} idle accounts were removed.", by
            )
            store.transact(lambda tx: tx.log(row))
        return count

    def _definition(self, policy_id: str) -> Definition:
        for definition in self.store.read(DEFINITIONS, [policy_id]):
            return definition
        known = [name for name, _ in self.store.scan(DEFINITIONS)]
        hint = suggest(policy_id, known) if known else "No guard with a limit has acted yet."
        raise ValueError(f"There is no limit with the id {policy_id!r}. {hint}")

    def _usual_session(self) -> str:
        return "default"


def find_limit(
    controls: LimitControls, policy_id: str, labels: Mapping[str, str] | None
) -> tuple[Limit, Sharer, str]:
    """The limit, its sharer, and the digest of its policy set."""
    definition = controls._definition(check_name("policy_id", policy_id))
    given = dict(check_labels({} if labels is None else labels))
    limits = [limit for limit in definition.limits if not limit.is_per_request]
    # A mistyped label must not reach the limit that everyone shares.
    for limit in (
        limit for limit in limits if given.keys() >= {*limit.per} and bool(limit.per) == bool(given)
    ):
        sharer = sharer_of(limit, {"session": controls._usual_session(), **given})
        assert sharer is not None
        return limit, sharer, definition.digest
    if not limits:
        raise ValueError(f"The limit {policy_id!r} is on each request, so it keeps no count.")
    needed = " or ".join(str(dict.fromkeys(limit.per, "...")) for limit in limits)
    raise ValueError(f"The limit {policy_id!r} needs labels such as {needed}.")


def _accounts(limit: Limit, sharer: Sharer, digest: str, tx: Transaction) -> list[str]:
    return accounts_of(limit, sharer, tx.fetch(PUBLISHED, digest) or [], tx.now)


def state_of(limit: Limit, sharer: Sharer, digest: str, tx: Transaction) -> LimitState:
    most, unit = in_force(limit, sharer, tx).most, UNITS[limit.measure]
    if limit.window_seconds:
        spent, ends_ms = windows.Window(limit, window_key(limit, sharer), tx).calls()
        used = spent
        tx.discard_changes()  # The limit may be an old one, which must not date the window anew.
    else:
        account, ends_ms = _accounts(limit, sharer, digest, tx)[0], period_end(limit.period, tx.now)
        spent, used = tx.store.backend.counters([SPENT + account, USED + account])
    amounts = [
        each / unit if unit > 1 else each
        for each in (spent, most, max(0, most - spent), max(0, used - spent))
    ]
    ends = datetime.fromtimestamp(ends_ms / 1000, UTC) if ends_ms else None
    return LimitState(
        limit.policy_id, sharer, amounts[0], amounts[1], amounts[2], amounts[3], ends, most != limit.most
    )


def _reset(limit: Limit, sharer: Sharer, digest: str, by: str | None, tx: Transaction) -> None:
    if limit.window_seconds:
        windows.clear(window_key(limit, sharer), tx)
        had = ""
    else:
        spent = accounts.reset(list(dict.fromkeys(_accounts(limit, sharer, digest, tx))), tx)
        had = f" from {amount_text(limit.measure, spent, limit.argument)}"
    tx.log(_entry(limit, sharer, "LIMIT_RESET", f"The count{sharer_text(sharer)} was reset{had}.", by))


def _entry(limit: Limit, sharer: Sharer, code: str, reason: str, by: str | None) -> Row:
    labels = dict(sharer)
    who = [
        labels.pop("agent", EVERYONE),
        labels.pop("session", "default"),
        labels.pop("conversation", "default"),
    ]
    actor = Actor(who[0], who[1], who[2], labels=tuple(labels.items()))
    return operators_act("budget", actor, code, reason, by, policy_ids=(limit.policy_id,))


def _prune(page: dict[str, LastUse], limited: set[str], tx: Transaction) -> int:
    tx.prefetch([(ACCOUNTS.name, account) for account in page] + accounts.records_beside(page))
    idle = {
        account: last
        for account, last in page.items()
        if tx.get(ACCOUNTS, account) == last and not accounts.still_binds(account, limited, tx)
    }
    if idle:
        accounts.remove(idle, tx)
        accounts.note_reset(tx)
    return len(idle)
