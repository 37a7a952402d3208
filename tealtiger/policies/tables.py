"""The tables that users' stateful policies keep."""

from typing import TypeVar

from tealtiger.store import tables

T = TypeVar("T")

# Listed, since the modules that define these tables may not be loaded yet.
_BUILT_IN = (
    "accounts agents approved contexts costlimits ended entries estimates exposures freezes hidden holds "
    "inboxes latest limits marks namespace overrides pending pins policysets processes pushed pushes quotes "
    "rates referrals referred reminders resets seen slots statuses streaks warned writers writings written "
    "calls found nestings said sighted sightings "
)


class Table(tables.Table[T]):
    """Records of one type, by key. Values are shared through a cache, so never change one in place."""

    reserved_names = frozenset(_BUILT_IN.split())
