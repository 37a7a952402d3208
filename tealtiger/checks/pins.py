"""The hashes of each agent's tools as they were first seen or last accepted, and of any change since."""

import json
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Violation
from tealtiger.cache import by_content
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction

if TYPE_CHECKING:  # The command line starts without pydantic.
    from tealtiger.policies.pinning import PinTools
    from tealtiger.policies.tools import ToolSpec


class Version(Struct, frozen=True, array_like=True):
    """The hashes of what a model reads about a tool."""

    description: str
    schema: str

    @classmethod
    def of(cls, spec: "ToolSpec") -> "Version":
        return cls(_hash(spec.description), _hash(spec.schema))

    @property
    def digest(self) -> str:
        return _hash([self.description, self.schema])[:16]


class Pin(Struct, frozen=True):
    """It never expires, since whatever the tool had become by then would be pinned in its place."""

    agent: str = ""
    tool: str = ""
    pinned: Version | None = None
    """None once it is unpinned. A record that had gone would look like lost data, and be put back."""
    pinned_ms: int = 0
    change: Version | None = None
    """The last other version that was seen. It stays if the tool changes back, so that a person sees it."""
    change_ms: int = 0


PINS = Table("tealpins", Pin, restored=(("pinned_ms", "pinned", "agent", "tool"),))


@by_content
def _hash(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def key_of(agent: str, tool: str) -> str:
    return _hash([agent, tool])[:32]


def see(tx: Transaction, agent: str, spec: "ToolSpec", shown_as: str) -> tuple[Version, Version, bool]:
    """Pin a tool, or note its change. Gives the pinned version, the present one, and whether that is news."""
    key, version = key_of(agent, spec.name), Version.of(spec)
    pin = tx.get(PINS, key)
    if pin is None or pin.pinned is None:
        tx.put(PINS, key, Pin(agent, shown_as, version, tx.later_than(pin.pinned_ms if pin else 0)))
        return version, version, True
    if is_news := version not in (pin.pinned, pin.change):
        tx.put(PINS, key, replace(pin, change=version, change_ms=tx.now))
    return pin.pinned, version, is_news


class PinCheck:
    """For a `pin_tools` policy. A model can call a tool that it was not offered, so calls are judged too."""

    def __init__(self, policy: "PinTools", offer_for: "Callable[[Action], ToolSpec | None]") -> None:
        self.id = policy.id
        self._policy = policy
        self._offer_for = offer_for

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        pin = tx.get(PINS, key_of(action.actor.agent, action.tool or ""))
        if pin is None or pin.pinned is None:
            return None
        # A call that was proposed elsewhere may be for any version that has been seen.
        offer = self._offer_for(action)
        has_changed = pin.change is not None if offer is None else Version.of(offer) != pin.pinned
        return self._policy.objection() if has_changed else None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """Tools are pinned before a model reads about them, and not when they are called."""
