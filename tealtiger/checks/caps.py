"""How long a reply a model call may have, so that calls in flight can never pass a limit together."""

from collections.abc import Sequence

from tealtiger.actions import Limit
from tealtiger.checks.accounts import SPENT, USED
from tealtiger.quotes import Quote
from tealtiger.store.transaction import Transaction

LEAST_TOKENS = 128
"""A call is refused rather than cut shorter than this."""
NO_USABLE_REPLY = "The reply reached the cap that a budget allows before it could be used."
_LONG_REPLY = 4096
"""A call waits for calls in flight, rather than be cut shorter than this on their account."""
_LONG_THINKING = 25_000
"""A model that can write a lot may think for this long before its first word."""


def least_cost(quote: Quote) -> int:
    return quote.cost(min(LEAST_TOKENS, quote.most_tokens))


def cap_for(quote: Quote, tokens: int, limits: Sequence[tuple[Limit, str]], tx: Transaction) -> int | None:
    """What to tell the provider. Near a limit, not even the model's own largest output is left to trust."""
    room = min(limit.most - (tx.last_count(SPENT + account) if account else 0) for limit, account in limits)
    is_near = quote.window > tokens and quote.cost(quote.window) > room
    return tokens if tokens < quote.most_tokens or is_near else None


def tokens_allowed(quote: Quote, has_own_cap: bool, limit: Limit, account: str, tx: Transaction) -> int:
    """Under a limit that has room for `least_cost`. If that is more than is free now, the call waits."""
    if not account:
        return quote.tokens_within(limit.most)
    names = [SPENT + account, USED + account]
    tokens, ceiling = _share(quote, has_own_cap, limit.most, *map(tx.last_count, names))
    if tokens < quote.most_tokens and not tx.offline and not all(name in tx.refused for name in names):
        # No reply is cut short on the strength of figures that may be old.
        tokens, ceiling = _share(quote, has_own_cap, limit.most, *tx.fetch_counts(names))
    tx.has_room(USED + account, quote.cost(tokens), ceiling)
    return tokens


def _share(quote: Quote, has_own_cap: bool, most: int, spent: int, used: int) -> tuple[int, int]:
    """The tokens, and how far spend and holds may rise with them before they must be worked out again.

    Worst cases may take up half of what is left. The other half is dealt out in small shares, so that a
    few calls which could write a lot, but rarely do, make no others wait.
    """
    room, used = most - spent, max(used, spent)
    affordable = max(quote.tokens_within(room), min(LEAST_TOKENS, quote.most_tokens))
    free = most - used
    to_think = min(_LONG_THINKING, quote.most_tokens // 4, quote.tokens_within(free // 8))
    small = min(affordable, max(_LONG_REPLY, to_think, quote.tokens_within(free // 32)))
    is_plausible = has_own_cap or quote.most_tokens <= _LONG_THINKING
    is_alone_and_fits = is_plausible and used == spent and quote.cost(quote.most_tokens) <= room
    ceiling = spent + max(room // 2, quote.cost(quote.most_tokens) if is_alone_and_fits else 0)
    large = quote.tokens_within(ceiling - used)
    if large > small:
        return large, ceiling
    return small, most if small <= _LONG_REPLY else max(ceiling, used + free // 4)
