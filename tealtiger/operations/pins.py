"""What an operator does about pinned tools."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from tealtiger.actions import Actor, event
from tealtiger.checks.pins import PINS, Pin
from tealtiger.names import check_name
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction


@dataclass(frozen=True)
class ChangedTool:
    """A tool that differs from what `pin_tools` stored for it."""

    agent_id: str
    """The agent that saw the change."""
    tool: str
    """The tool's name."""
    changed: list[str]
    """What differs: `description`, `schema` or both."""
    digest: str
    """A hash of the new version. Pass it to `accept_tool` to accept only that version."""
    since_ms: int
    """When the change was first seen, in milliseconds since 1970."""


class PinControls:
    store: Store

    def changed_tools(self) -> list[ChangedTool]:
        """List the tools that have changed since `pin_tools` pinned them, and that nobody has accepted."""
        changes = filter(None, (_change_of(pin) for _, pin in self.store.scan(PINS)))
        return sorted(changes, key=lambda change: (change.tool, change.agent_id))

    def accept_tool(
        self, tool: str, *, by: str, agent_id: str | None = None, digest: str | None = None
    ) -> list[ChangedTool]:
        """Pin a changed tool's new version, for one agent or for all that saw it, and return what changed.

        Pass the `digest` from `changed_tools`, so that a later change is not accepted unseen. Raises
        `ValueError` if there is no such change.
        """
        keys = self._keys(tool, agent_id)
        return self.store.transact(partial(_accept, tool, keys, digest, check_name("by", by)))

    def unpin_tool(self, tool: str, *, by: str, agent_id: str | None = None) -> None:
        """Remove a tool's pin, for one agent or for all. The next version that is seen is pinned."""
        self.store.transact(partial(_unpin, self._keys(tool, agent_id), check_name("by", by)))

    def _keys(self, tool: str, agent: str | None) -> list[str]:
        pins = self.store.scan(PINS)
        keys = [key for key, pin in pins if pin.pinned and pin.tool == tool and agent in (None, pin.agent)]
        if not keys:
            raise ValueError(f"No tool {tool!r:.80} is pinned{f' for {agent!r:.80}' if agent else ''}.")
        return keys


def _change_of(pin: Pin) -> ChangedTool | None:
    if pin.change is None:
        return None
    parts = [p for p in ("description", "schema") if getattr(pin.change, p) != getattr(pin.pinned, p)]
    return ChangedTool(pin.agent, pin.tool, parts, pin.change.digest, pin.change_ms)


def _accept(tool: str, keys: list[str], digest: str | None, by: str, tx: Transaction) -> list[ChangedTool]:
    accepted = []
    for key in keys:
        pin = tx.fetch(PINS, key)
        if pin and pin.change and (change := _change_of(pin)) and digest in (None, change.digest):
            pinned_ms = tx.later_than(pin.pinned_ms)
            tx.put(PINS, key, replace(pin, pinned=pin.change, pinned_ms=pinned_ms, change=None))
            _log(tx, pin, "TOOL_ACCEPTED", "The tool's change was accepted.", by=by, digest=change.digest)
            accepted.append(change)
    if not accepted:
        which = f" with the digest {digest!r:.40}" if digest else ""
        raise ValueError(f"The tool {tool!r:.80} has no change{which} to accept.")
    if len({change.digest for change in accepted}) > 1:
        raise ValueError(f"Agents saw different changes to {tool!r:.80}. Name an agent or a digest.")
    return accepted


def _unpin(keys: list[str], by: str, tx: Transaction) -> None:
    for key in keys:
        if (pin := tx.fetch(PINS, key)) and pin.pinned:
            tx.put(PINS, key, Pin(pinned_ms=tx.later_than(pin.pinned_ms)))
            _log(tx, pin, "TOOL_UNPINNED", "The tool's pin was removed.", by=by)


def _log(tx: Transaction, pin: Pin, code: str, reason: str, **metadata: str) -> None:
    actor = Actor(pin.agent, role="operator")
    tx.log(event("tool_description", actor, code, reason, tool=pin.tool, metadata=metadata))
