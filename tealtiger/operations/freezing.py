"""Freezes by hand, with a warning wherever the act does less than its name suggests.

What a warning needs is read before the act, so that an error never follows an act that has applied.
"""

from dataclasses import dataclass, field
from textwrap import shorten

from tealtiger.actions import EVERYONE
from tealtiger.checks.account_names import sharer_text
from tealtiger.checks.agents import AGENTS
from tealtiger.checks.freezes import TARGETS
from tealtiger.names import suggest
from tealtiger.operations.controls import Controls
from tealtiger.operations.notes import note_warnings
from tealtiger.store.store import Store
from tealtiger.store.tables import Freeze

_LONGEST_LIST = 300


@dataclass(frozen=True)
class Subject:
    """An agent, `"*"`, or a tool, labels or both."""

    agent_id: str | None = None
    tool: str | None = None
    labels: dict[str, str] | None = None

    def __str__(self) -> str:
        if self.agent_id is not None:
            return "all agents" if self.agent_id == EVERYONE else repr(self.agent_id)
        whose = sharer_text(self.labels or {})
        return f"the tool {self.tool!r}{whose}" if self.tool else whose.removeprefix(" for ")


@dataclass(frozen=True)
class FreezeOutcome(Subject):
    frozen: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Frozen:
    subject: Subject
    freeze: Freeze


def freeze(controls: Controls, what: Subject, reason: str, by: str) -> FreezeOutcome:
    warnings = [*name_warnings(controls, what.agent_id), *note_warnings(reason, "The trail")]
    warnings += [
        f"This does not freeze the {name} of that name, but only actions with a label called {name!r}."
        for name in ("agent", "session", "conversation")  # A limit's labels do take these.
        if name in (what.labels or {})
    ]
    controls.freeze(what.agent_id, reason, tool=what.tool, labels=what.labels, by=by)
    return FreezeOutcome(what.agent_id, what.tool, what.labels, True, warnings)


def unfreeze(controls: Controls, what: Subject, reason: str, by: str) -> FreezeOutcome:
    freezes, warnings = freezes_in(controls.store), name_warnings(controls, what.agent_id)
    others = [
        each.subject for each in freezes if not (_covers(each.subject, what) and _covers(what, each.subject))
    ]
    if len(others) == len(freezes) and not warnings:
        warnings.append(f"There was no freeze on {what}.")
    wider = [each for each in others if _covers(each, what)]
    if what.agent_id == EVERYONE and others:
        warnings.append(f"Still frozen by name: {shorten(', '.join(map(str, others)), _LONGEST_LIST)}.")
    for each in wider:
        cause = "all agents are. Unfreeze '*' to lift that" if each.agent_id else f"of the freeze on {each}"
        warnings.append(f"{what} is still frozen, because {cause}.")
    warnings += note_warnings(reason, "The trail")
    controls.unfreeze(what.agent_id, reason, tool=what.tool, labels=what.labels, by=by)
    return FreezeOutcome(what.agent_id, what.tool, what.labels, bool(wider), warnings)


def _covers(wide: Subject, narrow: Subject) -> bool:
    if wide.agent_id is not None or narrow.agent_id is not None:
        return wide.agent_id in (EVERYONE, narrow.agent_id or EVERYONE)
    has_tool = wide.tool is None or wide.tool.casefold() == (narrow.tool or "").casefold()
    return has_tool and (wide.labels or {}).items() <= (narrow.labels or {}).items()


def freezes_in(store: Store) -> list[Frozen]:
    """Every freeze that holds, the newest first."""
    everyone = store.transact(lambda tx: tx.namespace.freeze)
    found = [Frozen(Subject(EVERYONE), everyone)] if everyone else []
    found += [Frozen(Subject(name), state.freeze) for name, state in store.scan(AGENTS) if state.freeze]
    found += [
        Frozen(Subject(None, state.target.tool, dict(state.target.labels) or None), state.freeze)
        for _, state in store.scan(TARGETS)
        if state.freeze and state.target
    ]
    return sorted(found, key=lambda each: -each.freeze.since_ms)


def name_warnings(controls: Controls, agent: str | None) -> list[str]:
    """An act on a name that no guard has seen is kept for when one does, but it may well be a typo."""
    if agent is None or agent == EVERYONE or controls.agent_status(agent).seen:
        return []
    seen = [status.agent_id for status in controls.agents() if status.seen]
    hint = shorten(suggest(agent, seen), _LONGEST_LIST) if seen else "No agent has acted yet."
    if "*" in agent:
        hint = f"A name is not a glob here. {hint}"
    return [f"No agent named {agent!r} has been seen. {hint}"]
