"""Which account counts what. Nothing here reads the store.

Every charge goes to three whole accounts: its agent's, its session's and the day's. A limit that
selects agents or tools counts in a part of one. Any other limit has accounts of its own.
"""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from tealtiger.actions import Actor, Charge, Limit, Period
from tealtiger.checks.published import Part, Published, named_parts
from tealtiger.money import amount_text
from tealtiger.store.tables import DAY_MS, HOUR_MS

OWN = "limit:"
Sharer = dict[str, str]
"""Who shares one allowance, such as `{"user": "u-17"}`."""

_ADJECTIVES = {"hour": "hourly", "day": "daily", "week": "weekly", "month": "monthly"}


class OwnAccount(NamedTuple):
    """The fields of such an account's name, in an order that lets one limit's accounts be listed."""

    name: str
    measure: str
    period: Period | None
    ends_ms: int
    sharer: Sharer

    @classmethod
    def read(cls, account: str) -> "OwnAccount | None":
        return cls(*json.loads(account.removeprefix(OWN))) if account.startswith(OWN) else None


def agent_account(agent: str) -> str:
    return f"agent:{agent}"


def session_account(session: str) -> str:
    return f"session:{session}"


def day_account(now_ms: int) -> str:
    return f"day:{now_ms // DAY_MS}"


def whole_of(account: str) -> tuple[str, str]:
    """Such as `("agent", "coder")`, for that agent's account or a part of it."""
    whole = json.loads(account.removeprefix("part:"))[-1] if account.startswith("part:") else account
    kind, _, name = whole.partition(":")
    return kind, name


def part_account(part: Part, whole: str) -> str:
    if whole.startswith(agent_account("")):  # An agent's account holds that agent's spend alone.
        part = [[], *part[1:]]
    return f"part:{json.dumps([*part, whole])}" if any(part) else whole


def names_of(actor: Actor) -> dict[str, str]:
    """All that a limit's `per` can name."""
    names = {**dict(actor.labels), "agent": actor.agent, "session": actor.session}
    names.pop("conversation", None)
    # That is the conversation of whatever runs outside a chat and a scope.
    return names if actor.conversation == "default" else {**names, "conversation": actor.conversation}


def sharer_of(limit: Limit, names: Mapping[str, str]) -> Sharer | None:
    """None if a name is missing. Each session has conversations of its own."""
    per = (*limit.per, "session") if "conversation" in limit.per else limit.per
    return {name: names[name] for name in sorted(per)} if all(name in names for name in per) else None


def period_end(period: Period | None, now_ms: int) -> int:
    """In UTC, where a week starts on Monday. 0 for no period."""
    if period == "month":
        today = datetime.fromtimestamp(now_ms // 1000, UTC)
        year, month = divmod(today.year * 12 + today.month, 12)
        return int(datetime(year, month + 1, 1, tzinfo=UTC).timestamp()) * 1000
    if period is None:
        return 0
    length = {"hour": HOUR_MS, "day": DAY_MS, "week": 7 * DAY_MS}[period]
    first_monday = 4 * DAY_MS
    return now_ms + length - (now_ms - first_monday) % length


def own_account(limit: Limit, sharer: Sharer, now_ms: int) -> str:
    measure = limit.argument or limit.measure
    fields = OwnAccount(limit.counted_as, measure, limit.period, period_end(limit.period, now_ms), sharer)
    return OWN + json.dumps(fields, separators=(",", ":"))


def accounts_of(limit: Limit, sharer: Sharer, published: Published, now_ms: int) -> list[str]:
    """The account that a limit bounds, and then any other that it keeps up."""
    if not limit.is_short_form:
        return [own_account(limit, sharer, now_ms)]
    whole = day_account(now_ms) if limit.period else f"{limit.per[0]}:{sharer[limit.per[0]]}"
    selection, named = (
        [sorted(limit.agents), sorted(limit.tools)],
        named_parts(published).get(limit.policy_id),
    )
    is_whole = part_account(selection, whole) == whole
    bounded = whole if is_whole else part_account(named or selection, whole)
    # A limit with an id also counts in its own part, so that an edit which narrows it keeps the count.
    return [bounded, part_account(named, whole)] if named else [bounded]


def charge_for(actor: Actor, limits: Iterable[Limit], published: Published, now_ms: int) -> Charge:
    """The accounts of an actor, and those that its limits on dollars bound."""
    # These three always count, so that a later limit sees past spend.
    accounts = [agent_account(actor.agent), session_account(actor.session), day_account(now_ms)]
    bounded, names = [], names_of(actor)
    for limit in limits:
        if limit.is_per_request:
            bounded.append((limit, ""))
        elif limit.measure == "dollars" and (sharer := sharer_of(limit, names)) is not None:
            accounts += (own := accounts_of(limit, sharer, published, now_ms))
            bounded.append((limit, own[0]))
    return Charge(tuple(dict.fromkeys(accounts)), tuple(bounded))


def limit_name(limit: Limit) -> str:
    """Such as "daily budget of $5", or "monthly limit of 20 calls"."""
    kind = "per-request" if limit.is_per_request else _ADJECTIVES.get(limit.period or "")
    if kind is None and limit.per in (("agent",), ("session",)):
        kind = limit.per[0]
    noun = "budget" if limit.measure == "dollars" else "limit"
    return f"{kind or 'total'} {noun} of {amount_text(limit.measure, limit.most, limit.argument)}"


def sharer_text(sharer: Mapping[str, str]) -> str:
    """Such as " for user 'u-17'"."""
    named = ", ".join(f"{name} {value!r}" for name, value in sharer.items())
    return named and f" for {named}"
