"""Limits on calls and on the total of an argument. Unlike a cost, each is known before its call runs."""

import json
from datetime import UTC, datetime
from decimal import ROUND_CEILING, Decimal, localcontext

from tealtiger.actions import Action, Counted, Limit, Violation
from tealtiger.checks.account_names import Sharer, limit_name, own_account, period_end, sharer_text
from tealtiger.checks.accounts import SPENT, add_spend
from tealtiger.checks.windows import Window, remove_call
from tealtiger.money import MAX_TOTAL, UNITS
from tealtiger.policies.arguments import argument_values
from tealtiger.policies.numbers import exact
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

_TOO_MUCH = MAX_TOTAL * UNITS["total"] + 1
"""Stands for any amount that is above every limit."""


class Counts:
    """What one action would add, gathered while its limits are checked."""

    def __init__(self) -> None:
        self._windows: dict[str, Window] = {}
        self._amounts: dict[str, int] = {}

    def objection(self, limit: Limit, sharer: Sharer, action: Action, tx: Transaction) -> Violation | None:
        if limit.window_seconds:
            key = window_key(limit, sharer)
            window = self._windows[key] = Window(limit, key, tx)
            if not (seconds := window.seconds_until_room()):
                return None
            reason = f"The limit is {limit.most} calls in {limit.window_seconds:g} seconds."
            return Violation(
                limit.policy_id, limit.effect, "RATE_LIMIT_EXCEEDED", reason, 70, seconds, limit.patience
            )
        amount = 1 if limit.measure == "calls" else _amount_in(action.payload, limit.argument)
        if amount is None:
            return limit.failure(
                "AMOUNT_INVALID", f"Argument {limit.argument!r} must be a number that is 0 or more."
            )
        account = own_account(limit, sharer, tx.now)
        # A limit that only flags lets any amount through, and the counter must still hold the sum.
        if tx.has_room(SPENT + account, amount, 8 * _TOO_MUCH):
            self._amounts[account] = amount
        if tx.has_room(SPENT + account, amount, limit.most):
            return None
        code = "RATE_LIMIT_EXCEEDED" if limit.measure == "calls" else "TOTAL_EXCEEDED"
        name = limit_name(limit) + sharer_text(sharer)
        reason = f"This call would pass the {name}. {when_it_ends(limit, tx.now)}"
        seconds = (period_end(limit.period, tx.now) - tx.now) / 1000 if limit.period else 0.0
        return Violation(limit.policy_id, limit.effect, code, reason, 70, seconds, limit.patience)

    def add(self, tx: Transaction) -> Counted:
        buckets = {key: window.add_call() for key, window in self._windows.items()}
        for account, amount in self._amounts.items():
            add_spend(tx, account, amount)
        return Counted(tx.namespace.reset_ms, self._amounts, buckets)


@storable("give_back")
def give_back(counted: Counted, tx: Transaction) -> None:
    for key, bucket in counted.buckets.items():
        remove_call(key, *bucket, tx)
    if tx.namespace.reset_ms == counted.reset_ms:  # A reset since then may have taken them off already.
        for account, amount in counted.amounts.items():
            add_spend(tx, account, -amount)


def window_key(limit: Limit, sharer: Sharer) -> str:
    is_plain = limit.per in ((), ("agent",), ("session",))
    return json.dumps([limit.policy_id, "".join(sharer.values()) if is_plain else sharer])


def when_it_ends(limit: Limit, now_ms: int) -> str:
    if limit.period is None:
        return "It lasts until it is reset with reset_limit."
    ends = datetime.fromtimestamp(period_end(limit.period, now_ms) // 1000, UTC)
    return f"It starts again at {ends:%Y-%m-%d %H:%M} UTC."


def _amount_in(arguments: object, path: str) -> int | None:
    """The sum of the values at a path, rounded up to whole units. None if any is no amount."""
    total = 0
    for value in argument_values(arguments, path):
        number = exact(value)
        if number is None or number < 0:
            return None
        with localcontext(prec=40, rounding=ROUND_CEILING):
            total += int((Decimal(min(number, MAX_TOTAL + 1)) * UNITS["total"]).to_integral_value())
    return min(total, _TOO_MUCH)
