"""What the agents of a conversation have read. Taint passes between them, their parents and children."""

import json

from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.ledger.store import Transaction
from tealtiger.state.context_names import conversation_context, outside_contexts
from tealtiger.state.records import IDLE_MS, Exposure, Reading, Taint, worst
from tealtiger.state.tables import CONTEXTS, EXPOSURES, stored_entries

_ELSEWHERE = ""
"""Stands for other conversations that feed this one, such as its children. No agent has this name."""
_NOBODY = Exposure()
_CLEAN = Reading()


def readings(tx: Transaction, actor: Actor) -> dict[str, Reading]:
    return _read(tx, actor.session, actor.conversation).agents


def reading_of(tx: Transaction, actor: Actor) -> Reading:
    return readings(tx, actor).get(actor.agent, _CLEAN)


def is_in_chat_nearby(tx: Transaction, actor: Actor, agent: str) -> bool:
    """Whether we see an agent's requests in the actor's conversation, or in its parent."""
    conversations = filter(None, (actor.conversation, actor.parent_conversation))
    return any(_read(tx, actor.session, name).agents.get(agent, _CLEAN).in_chat for name in conversations)


def from_others(tx: Transaction, actor: Actor) -> Taint | None:
    """The worst that may have reached an agent by way of others, however they worded it."""
    others = [reading for agent, reading in readings(tx, actor).items() if agent != actor.agent]
    if actor.parent_conversation:
        # A sibling's taint comes only through the parent, which then has it too.
        parents = _read(tx, actor.session, actor.parent_conversation).agents
        others += [reading for agent, reading in parents.items() if agent != _ELSEWHERE]
    return worst(reading.ever for reading in others)


def exposure_of(tx: Transaction, actor: Actor) -> Taint | None:
    own = reading_of(tx, actor)
    return worst([own.held, own.unseen, from_others(tx, actor)])


def taint_below(tx: Transaction, actor: Actor, trust: int) -> Taint | None:
    taint = exposure_of(tx, actor)
    if taint is not None and taint.trust < trust:
        return taint
    if reading_of(tx, actor).in_chat:
        return None
    # We do not see this agent's requests, so they may hold anything from its contexts.
    for context in (conversation_context(actor), *outside_contexts(actor)):
        header = tx.get(CONTEXTS, context)
        if header is not None and any(header.entries_by_trust[:trust]):
            for entry in stored_entries(tx.store, context):
                if entry.effective_trust < trust and entry.expires_at > tx.now:
                    return entry.taint
    return None


def record_reading(tx: Transaction, actor: Actor, reading: Reading) -> None:
    ever = worst([reading.ever, reading.held, reading.unseen, from_others(tx, actor)])
    _write(tx, actor.session, actor.conversation, actor.agent, replace(reading, ever=ever))
    if actor.parent_conversation and ever:
        _pass_on(tx, ever, actor.session, actor.parent_conversation)


def carry_over(source: Actor, target: Actor, tx: Transaction) -> None:
    """All that was read in one conversation reaches every agent of another."""
    if taint := worst(reading.ever for reading in readings(tx, source).values()):
        _pass_on(tx, taint, target.session, target.conversation)


def _pass_on(tx: Transaction, taint: Taint, session: str, conversation: str) -> None:
    earlier = _read(tx, session, conversation).agents.get(_ELSEWHERE, _CLEAN)
    _write(tx, session, conversation, _ELSEWHERE, Reading(ever=worst([earlier.ever, taint])))


def _key(session: str, conversation: str) -> str:
    return json.dumps([session, conversation])


def _read(tx: Transaction, session: str, conversation: str) -> Exposure:
    return tx.get(EXPOSURES, _key(session, conversation)) or _NOBODY


def _write(tx: Transaction, session: str, conversation: str, agent: str, reading: Reading) -> None:
    """It outlasts the conversation's entries, and is rewritten only on a change."""
    exposure, key = _read(tx, session, conversation), _key(session, conversation)
    if exposure.agents.get(agent) != reading or exposure.expires_at < tx.now + IDLE_MS:
        expires_at = tx.now + 2 * IDLE_MS
        tx.put(EXPOSURES, key, Exposure({**exposure.agents, agent: reading}, expires_at))
        if exposure is _NOBODY:
            tx.expire(EXPOSURES, key, expires_at)
