"""A limit that an operator has changed for one of those who share it, in every period."""

import json
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Labels, Limit, has_labels
from tealtiger.checks.account_names import Sharer
from tealtiger.names import nameless_key
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY, Table
from tealtiger.store.transaction import Step, Transaction


class Override(Struct, frozen=True):
    """Once it is removed only its time is kept, so that a restore does not bring it back."""

    set_ms: int
    most: int | None = None
    policy_id: str = ""
    measure: str = ""
    sharer: Sharer = {}


def in_force(limit: Limit, sharer: Sharer | None, tx: Transaction) -> Limit:
    if tx.namespace.overrides_ms and sharer is not None:
        override = tx.get(OVERRIDES, _key(limit.policy_id, sharer))
        if override is not None and override.most is not None and override.measure == limit.measure:
            return replace(limit, most=override.most)
    return limit


def set_override(policy_id: str, measure: str, sharer: Sharer, most: int | None, tx: Transaction) -> None:
    earlier = tx.get(OVERRIDES, key := _key(policy_id, sharer))
    set_ms = tx.later_than(earlier.set_ms if earlier else 0)
    tx.put(
        OVERRIDES,
        key,
        Override(set_ms) if most is None else Override(set_ms, most, policy_id, measure, sharer),
    )
    if not tx.namespace.overrides_ms:
        tx.put(NAMESPACE, NAMESPACE_KEY, replace(tx.namespace, overrides_ms=tx.now))
    tx.replicate = True


def _key(policy_id: str, sharer: Sharer) -> str:
    return nameless_key(json.dumps([policy_id, sharer], sort_keys=True))


def _on_forget(_: str, override: Override, labels: Labels) -> Step | None:
    if not has_labels(override.sharer.items(), labels):
        return None
    return partial(set_override, override.policy_id, override.measure, override.sharer, None)


OVERRIDES = Table(
    "tealoverrides",
    Override,
    on_forget=_on_forget,
    restored=(("set_ms", "most", "policy_id", "measure", "sharer"),),
)
