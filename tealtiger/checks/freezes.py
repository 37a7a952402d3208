"""Freezes of everyone, of an agent, and of a tool or labels. They bind in every mode."""

import json
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import EVERYONE, Action, Actor, Labels, Violation, has_labels, operators_act
from tealtiger.checks.account_names import agent_account
from tealtiger.checks.accounts import note_use
from tealtiger.checks.agents import AGENTS, AgentState, agent_state
from tealtiger.names import nameless_key
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY, Freeze, Table
from tealtiger.store.transaction import Step, Transaction

_TOOL = ""
"""Stands for the tool among the names of labels, none of which is empty."""


class Target(Struct, frozen=True):
    """The actions that have this tool, if it names one, and all these labels."""

    tool: str | None = None
    labels: Labels = ()

    @property
    def values(self) -> dict[str, str]:
        return {**dict(self.labels), _TOOL: self.tool.casefold()} if self.tool else dict(self.labels)

    @property
    def key(self) -> str:
        return _key(self.values)


class TargetState(Struct, frozen=True):
    """After an unfreeze only its time is kept, so that a restore does not bring the freeze back."""

    freeze_ms: int
    freeze: Freeze | None = None
    target: Target | None = None


class FreezeCheck:
    """An action that a freeze stops meets no other check."""

    id = "freeze"

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        # A result passes: its tool has run, and hiding that invites a repeat.
        if action.call is not None or action.recalled:
            return None
        for agent in (action.actor.agent, action.executor, *action.works_for):
            if agent is not None and (frozen := _agent_objection(tx, agent)):
                return frozen
        if tx.namespace.freeze_kinds:
            return target_objection(
                tx, Target(action.tool if action.kind == "tool_call" else None, action.actor.labels)
            )
        return None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        if action.call is None and not (state := agent_state(tx, action.actor.agent)).seen:
            # A person's message goes by the name "user", and a past one by any name. Neither shows an agent.
            if action.kind == "message" and (action.recalled or action.actor.agent == "user"):
                return
            tx.put(AGENTS, action.actor.agent, replace(state, seen=True))
            note_use(tx, agent_account(action.actor.agent))


def frozen_objection(tx: Transaction, actor: Actor) -> Violation | None:
    """For the freeze of everyone, of the actor's agent, or of its labels."""
    return _agent_objection(tx, actor.agent) or target_objection(tx, Target(None, actor.labels))


def _agent_objection(tx: Transaction, agent: str) -> Violation | None:
    if tx.namespace.freeze or agent_state(tx, agent).freeze:
        return Violation("freeze", "deny", "AGENT_FROZEN", f"Agent {agent!r} is frozen.", 100)
    return None


def target_objection(tx: Transaction, of: Target) -> Violation | None:
    """It looks up one record for each set of names that has ever been frozen."""
    values = of.values
    for names in sorted(tx.namespace.freeze_kinds, key=lambda names: (_TOOL in names, names)):
        if all(name in values for name in names):
            state = tx.get(TARGETS, _key({name: values[name] for name in names}))
            if state is not None and state.freeze and _TOOL in names:
                return Violation("freeze", "deny", "TOOL_FROZEN", "This tool is frozen.", 100)
            if state is not None and state.freeze:
                return Violation(
                    "freeze", "deny", "LABEL_FROZEN", f"This {' and '.join(names)} is frozen.", 100
                )
    return None


def _key(values: dict[str, str]) -> str:
    return nameless_key(json.dumps(values, sort_keys=True))


def set_freeze(what: str | Target, frozen: bool, reason: str, by: str | None, tx: Transaction) -> None:
    """`what` is an agent's name, `"*"` or a target."""
    freeze = Freeze(reason, tx.now, by) if frozen else None
    if isinstance(what, Target):
        set_target(what, freeze, tx)
        actor, tool = Actor(EVERYONE, labels=what.labels), what.tool
        codes = ("TOOL_FROZEN", "TOOL_UNFROZEN") if tool else ("LABEL_FROZEN", "LABEL_UNFROZEN")
    else:
        _set_agent(what, freeze, tx)
        actor, tool, codes = Actor(what), None, ("AGENT_FROZEN", "AGENT_UNFROZEN")
    tx.replicate = True
    code, done = (codes[0], "Frozen.") if frozen else (codes[1], "Unfrozen.")
    tx.log(operators_act("freeze", actor, code, reason or done, by, tool=tool))


def _set_agent(agent: str, freeze: Freeze | None, tx: Transaction) -> None:
    record = tx.namespace if agent == EVERYONE else agent_state(tx, agent)
    record = replace(record, freeze=freeze, freeze_ms=tx.later_than(record.freeze_ms))
    if isinstance(record, AgentState):
        tx.put(AGENTS, agent, record)
    else:
        tx.put(NAMESPACE, NAMESPACE_KEY, record)


def set_target(target: Target, freeze: Freeze | None, tx: Transaction) -> None:
    earlier, namespace = tx.get(TARGETS, target.key), tx.namespace
    changed_ms = tx.later_than(earlier.freeze_ms if earlier else 0)
    tx.put(TARGETS, target.key, TargetState(changed_ms, freeze, target if freeze else None))
    if freeze and (names := tuple(sorted(target.values))) not in namespace.freeze_kinds:
        kinds, kinds_ms = namespace.freeze_kinds | {names}, tx.later_than(namespace.kinds_ms)
        tx.put(NAMESPACE, NAMESPACE_KEY, replace(namespace, freeze_kinds=kinds, kinds_ms=kinds_ms))


def _on_forget(_: str, state: TargetState, labels: Labels) -> Step | None:
    return (
        partial(set_target, state.target, None)
        if state.target and has_labels(state.target.labels, labels)
        else None
    )


TARGETS = Table(
    "tealfreezes", TargetState, on_forget=_on_forget, restored=(("freeze_ms", "freeze", "target"),)
)
