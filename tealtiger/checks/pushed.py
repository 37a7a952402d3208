"""The policy set that has been pushed to a store, and those before it."""

from msgspec import Struct

from tealtiger.actions import EVERYONE, Actor, operators_act
from tealtiger.store.tables import Table, timed_key
from tealtiger.store.transaction import Transaction

CURRENT_KEY = "current"
VERSIONS_KEPT = 100


class PushedPolicies(Struct, frozen=True):
    """One push of a policy set to the store."""

    version: int
    """The number of the push, counting from 1. A rollback gets a new number."""
    digest: str
    """The `digest` of its engine."""
    document: str
    """The policy file as JSON, which `TealEngine.from_json` loads."""
    pushed_ms: int
    """When it was pushed, in milliseconds since 1970."""
    by: str | None = None
    """Who pushed it."""
    restores: int | None = None
    """For a rollback, the version that it brought back."""


def _on_loss(tx: Transaction, key: str, _last_seen_ms: int) -> None:
    """The set in force goes back into the history, so that the next push can be rolled back."""
    if (current := tx.fetch(CURRENT, key)) is not None:
        tx.put(HISTORY, _key(current.version), current)


CURRENT: Table[PushedPolicies] = Table(
    "tealpushed",
    PushedPolicies,
    on_loss=_on_loss,
    restored=(("pushed_ms", "version", "digest", "document", "by", "restores"),),
)
"""Each decision of a follower checks it, so a push holds from the next one."""
HISTORY = Table("tealpushes", PushedPolicies, cached=False)


def push(digest: str, document: str, by: str | None, restores: int | None, tx: Transaction) -> PushedPolicies:
    last = tx.get(CURRENT, CURRENT_KEY) or PushedPolicies(0, "", "", 0)
    pushed = PushedPolicies(last.version + 1, digest, document, tx.later_than(last.pushed_ms), by, restores)
    tx.put(CURRENT, CURRENT_KEY, pushed)
    tx.put(HISTORY, _key(pushed.version), pushed)
    tx.delete(HISTORY, _key(max(0, pushed.version - VERSIONS_KEPT)))
    tx.replicate = True
    reason = f"Version {pushed.version} was pushed" + (
        f", which restores version {restores}." if restores else "."
    )
    tx.log(operators_act("policy", Actor(EVERYONE), "POLICIES_PUSHED", reason, by, policy_digest=digest))
    return pushed


def roll_back(version: int | None, by: str | None, tx: Transaction) -> PushedPolicies:
    """By default to the set before the current one, so that each rollback goes one further."""
    if (current := tx.fetch(CURRENT, CURRENT_KEY)) is None:
        raise ValueError("No policies have been pushed, so there is nothing to roll back.")
    wanted = (current.restores or current.version) - 1 if version is None else version
    if (earlier := tx.fetch(HISTORY, _key(wanted))) is None:
        which = "earlier version" if version is None else f"version {version!r}"
        raise ValueError(f"The history has no {which}. The current one is {current.version}.")
    return push(earlier.digest, earlier.document, by, earlier.restores or earlier.version, tx)


def _key(version: int) -> str:
    return timed_key(version, "")
