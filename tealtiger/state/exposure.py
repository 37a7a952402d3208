"""What the agents of a conversation have read. Taint passes between them, their parents and children."""

import json

from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.ledger.store import Transaction
from tealtiger.state.records import IDLE_MS, Exposure, Standing, Taint, worst
from tealtiger.state.tables import CONTEXTS, EXPOSURES, conversation_context, stored_entries

_CHILDREN = ""
"""Stands for all the conversations that one has started. No agent has this name."""
_NOBODY = Exposure()
_CLEAN = Standing()


def standings(tx: Transaction, actor: Actor) -> dict[str, Standing]:
    return _read(tx, actor.session, actor.conversation).agents


def standing_of(tx: Transaction, actor: Actor) -> Standing:
    return standings(tx, actor).get(actor.agent, _CLEAN)


def is_wired_nearby(tx: Transaction, actor: Actor, agent: str) -> bool:
    """Whether we see an agent's requests in the actor's conversation, or in its parent."""
    conversations = filter(None, (actor.conversation, actor.parent_conversation))
    return any(_read(tx, actor.session, name).agents.get(agent, _CLEAN).wired for name in conversations)


def from_others(tx: Transaction, actor: Actor) -> Taint | None:
    """The worst that may have reached an agent by way of others, however they worded it."""
    others = [standing for agent, standing in standings(tx, actor).items() if agent != actor.agent]
    if actor.parent_conversation:
        # A sibling's taint comes only through the parent, which then has it too.
        parents = _read(tx, actor.session, actor.parent_conversation).agents
        others += [standing for agent, standing in parents.items() if agent != _CHILDREN]
    return worst(standing.ever for standing in others)


def exposure_of(tx: Transaction, actor: Actor) -> Taint | None:
    own = standing_of(tx, actor)
    return worst([own.held, own.unseen, from_others(tx, actor)])


def taint_below(tx: Transaction, actor: Actor, trust: int) -> Taint | None:
    taint = exposure_of(tx, actor)
    if taint is not None and taint.trust < trust:
        return taint
    if standing_of(tx, actor).wired:
        return None
    # We do not see this agent's requests, so they may hold anything from its contexts.
    for context in filter(None, (actor.context, conversation_context(actor), actor.agent)):
        header = tx.get(CONTEXTS, context)
        if header is not None and any(header.entries_by_trust[:trust]):
            for entry in stored_entries(tx.store, context):
                if entry.effective_trust < trust and entry.expires_at > tx.now:
                    return entry.taint
    return None


def record_standing(tx: Transaction, actor: Actor, standing: Standing) -> None:
    ever = worst([standing.ever, standing.held, standing.unseen, from_others(tx, actor)])
    _write(tx, actor.session, actor.conversation, actor.agent, replace(standing, ever=ever))
    if actor.parent_conversation and ever:
        children = _read(tx, actor.session, actor.parent_conversation).agents.get(_CHILDREN, _CLEAN)
        passed_up = Standing(ever=worst([children.ever, ever]))
        _write(tx, actor.session, actor.parent_conversation, _CHILDREN, passed_up)


def _key(session: str, conversation: str) -> str:
    return json.dumps([session, conversation])


def _read(tx: Transaction, session: str, conversation: str) -> Exposure:
    return tx.get(EXPOSURES, _key(session, conversation)) or _NOBODY


def _write(tx: Transaction, session: str, conversation: str, agent: str, standing: Standing) -> None:
    """It outlasts the conversation's entries, and is rewritten only on a change."""
    exposure, key = _read(tx, session, conversation), _key(session, conversation)
    if exposure.agents.get(agent) != standing or exposure.expires_at < tx.now + IDLE_MS:
        expires_at = tx.now + 2 * IDLE_MS
        tx.put(EXPOSURES, key, Exposure({**exposure.agents, agent: standing}, expires_at))
        if exposure is _NOBODY:
            tx.expire(EXPOSURES, key, expires_at)
