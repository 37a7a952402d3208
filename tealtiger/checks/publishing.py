"""Stores a policy set's limits, so that an operator can see and reset them without the policies."""

from collections.abc import Mapping

from tealtiger.actions import Limit
from tealtiger.audit.trail import read_lines, readable_rows
from tealtiger.checks.account_names import agent_account, day_account, part_account, session_account
from tealtiger.checks.accounts import SPENT, USED, add_spend
from tealtiger.checks.published import (
    DEFINITIONS,
    PUBLISHED,
    Definition,
    Part,
    Published,
    counted_everything,
    named_parts,
    part_of,
    with_accounts,
)
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

RECENT_ENTRIES = 10_000


def define(digest: str, limits: Mapping[str, tuple[Limit, ...]], tx: Transaction) -> None:
    tx.prefetch([(DEFINITIONS.name, policy_id) for policy_id in limits])
    for policy_id, own in limits.items():
        if tx.get(DEFINITIONS, policy_id) != Definition(own, digest):
            tx.put(DEFINITIONS, policy_id, Definition(own, digest))


@storable("publish")
def publish(digest: str, written: Published, tx: Transaction) -> Published:
    """Choose the cost limits' accounts. In `written`, an `account` of None marks one with its own id."""
    stored = tx.get(PUBLISHED, digest)
    if stored is not None and named_parts(stored).keys() >= named_parts(written).keys():
        return stored
    earlier = [] if tx.offline else [fields for _, limits in tx.store.scan(PUBLISHED) for fields in limits]
    stored = with_accounts(written, earlier, digest)
    tx.put(PUBLISHED, digest, stored)
    behind = [part_of(fields) for fields in stored if counted_everything(fields, earlier)]
    if behind and not tx.offline:
        _copy_spend(behind, tx)
    return stored


def _copy_spend(parts: list[Part], tx: Transaction) -> None:
    """Bring parts up to their whole accounts, so that a limit which is narrowed keeps its count."""
    backend, wholes = tx.store.backend, {day_account(tx.now)}
    # There may be millions of sessions and agents, so only the recent ones are copied.
    for row in readable_rows(read_lines(backend, backend.log_span()[-RECENT_ENTRIES:])):
        wholes |= {agent_account(row.actor.agent), session_account(row.actor.session)}
    sources = {part_account(part, whole): whole for part in parts for whole in wholes}
    names = [*wholes, *sources]
    spent = dict(zip(names, backend.counters([SPENT + name for name in names]), strict=True))
    copied = {}
    for account, whole in sources.items():
        if spent[account] < spent[whole]:
            tx.has_room(SPENT + account, 0, spent[account])  # so that two processes do not both copy it
            add_spend(tx, account, spent[whole] - spent[account])
            copied[SPENT + account] = copied[USED + account] = spent[whole]
    tx.refused = {**tx.refused, **copied}  # The decision in this same transaction must see the copy.
