"""The least trusted content that has reached an agent, by any route.

Taint passes between the agents of a conversation, their parents and their children. A tainted message
is also recognised in any other conversation or process, by a keyed hash of its text.

Labels may change with each request, so only the label `user` keeps taint apart within a conversation.
Each user's also goes to the conversation's record for no user, so that losing the label sheds nothing.
"""

import json
import re
from itertools import islice

from msgspec.structs import replace

from tealtiger.actions import EVERYONE, Actor, Labels
from tealtiger.checks.context.records import IDLE_MS, Exposure, Mark, Reading, Taint, worst
from tealtiger.checks.context.tables import (
    CONTEXTS,
    EXPOSURES,
    MARKS,
    conversation_context,
    outside_contexts,
    stored_entries,
)
from tealtiger.detect.placeholders import ID_LENGTH, ID_LETTERS
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

_ELSEWHERE = ""
"""Stands for other conversations that feed this one, such as its children. No agent has this name."""
_NOBODY = Exposure()
_CLEAN = Reading()


def readings(tx: Transaction, actor: Actor) -> dict[str, Reading]:
    return _read(tx, actor).agents


def reading_of(tx: Transaction, actor: Actor) -> Reading:
    return readings(tx, actor).get(actor.agent, _CLEAN)


def is_in_chat_nearby(tx: Transaction, actor: Actor, agent: str) -> bool:
    """Whether we see an agent's requests in the actor's conversation, or in its parent."""
    return any(readings(tx, place).get(agent, _CLEAN).in_chat for place in _nearby(actor))


def from_others(tx: Transaction, actor: Actor) -> Taint | None:
    """The worst that may have reached an agent by way of others, however they worded it."""
    others = [reading for agent, reading in readings(tx, actor).items() if agent != actor.agent]
    if actor.parent_conversation:
        # A sibling's taint comes only through the parent, which then has it too.
        parents = readings(tx, replace(actor, conversation=actor.parent_conversation))
        others += [reading for agent, reading in parents.items() if agent != _ELSEWHERE]
    for place in _nearby(actor) if user_of(actor) else ():
        unnamed = readings(tx, replace(place, labels=()))
        others += [reading for agent, reading in unnamed.items() if agent != EVERYONE]
    return worst(reading.ever for reading in others)


def join_other_users(tx: Transaction, actor: Actor) -> None:
    """For a history from elsewhere, which may be one that the conversation's users share."""
    if user_of(actor):
        carry_over(replace(actor, labels=()), actor, tx)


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
    _write(tx, actor, replace(reading, ever=ever))
    if actor.parent_conversation and ever:
        _pass_on(tx, ever, replace(actor, conversation=actor.parent_conversation))


@storable("add_unseen")
def add_unseen(actor: Actor, taint: Taint, tx: Transaction) -> None:
    """A result's taint counts at once, since it may be passed on before any model has read it."""
    reading = reading_of(tx, actor)
    record_reading(tx, actor, replace(reading, unseen=worst([reading.unseen, taint])))


@storable("carry_over")
def carry_over(source: Actor, target: Actor, tx: Transaction) -> None:
    """All that was read in one conversation reaches every agent of another."""
    if taint := worst(reading.ever for reading in readings(tx, source).values()):
        _pass_on(tx, taint, target)


def _pass_on(tx: Transaction, taint: Taint, to: Actor) -> None:
    earlier = readings(tx, to).get(_ELSEWHERE, _CLEAN)
    _write(tx, replace(to, agent=_ELSEWHERE), Reading(ever=worst([earlier.ever, taint])))


def _nearby(actor: Actor) -> list[Actor]:
    parent = actor.parent_conversation
    return [actor, replace(actor, conversation=parent)] if parent else [actor]


def user_of(actor: Actor) -> list[str]:
    """The one label that is taken to name a person, if the actor has it."""
    return [value for name, value in actor.labels if name == "user"]


def _exposure_key(actor: Actor) -> str:
    return json.dumps([actor.session, actor.conversation, *user_of(actor)])


def _read(tx: Transaction, actor: Actor) -> Exposure:
    return tx.get(EXPOSURES, _exposure_key(actor)) or _NOBODY


def _write(tx: Transaction, actor: Actor, reading: Reading) -> None:
    if reading.ever and user_of(actor):
        nobody = replace(actor, agent=EVERYONE, labels=())
        earlier = reading_of(tx, nobody).ever
        _put(tx, nobody, Reading(ever=worst([earlier, reading.ever])), actor.labels)
    _put(tx, actor, reading, actor.labels)


def _put(tx: Transaction, actor: Actor, reading: Reading, labels: Labels) -> None:
    """It outlasts the conversation's entries, and is rewritten only on a change. `labels` are for forget."""
    agent, exposure, key = actor.agent, _read(tx, actor), _exposure_key(actor)
    if exposure.agents.get(agent) != reading or exposure.expires_at < tx.now + IDLE_MS:
        expires_at = tx.now + 2 * IDLE_MS
        tx.put(
            EXPOSURES,
            key,
            Exposure({**exposure.agents, agent: reading}, expires_at, labels or exposure.labels),
        )
        if exposure is _NOBODY:
            tx.expire(EXPOSURES, key, expires_at)


_DISTINCTIVE = 20
"""Anyone could write a shorter text, so it counts only from the same author."""
_EDGE = 512
"""How far a wrapper may reach into a message from each end, and how much of each end is hashed."""
_WORD = re.compile(r"\w+")
_CLAUSE = re.compile(r"\w[\w ]*")
_PLACEHOLDER_ID = re.compile(rf"_[{ID_LETTERS}]{{{ID_LENGTH}}}\b")
"""Left out, since a revealed message gets other placeholders in another conversation."""


def mark(tx: Transaction, author: str, text: str, taint: Taint) -> None:
    text = _PLACEHOLDER_ID.sub("_", text)
    start = _first_word(text)
    key = _mark_key(tx, author, text, start, len(text) - _first_word(text[::-1]))
    assert key is not None
    earlier = tx.fetch(MARKS, key)
    if earlier is not None and earlier.taint.trust < taint.trust:
        taint = earlier.taint
    tx.put(MARKS, key, Mark(taint, tx.now + IDLE_MS))
    if earlier is None:
        tx.expire(MARKS, key, tx.now + IDLE_MS)


def recognise(tx: Transaction, author: str | None, text: str) -> Taint | None:
    """The taint of a marked message that the text is, but for a short prefix and suffix."""
    text = _PLACEHOLDER_ID.sub("_", text)
    head, reversed_tail = text[:_EDGE], text[: -_EDGE - 1 : -1]
    starts = {_first_word(text), *_offsets(_WORD, head, 6), *_offsets(_CLAUSE, head, 8)}
    ends = {len(text) - offset for offset in _offsets(_CLAUSE, reversed_tail, 5) or [_first_word(text[::-1])]}
    keys = {_mark_key(tx, author, text, start, end) for start in starts for end in ends if start < end}
    return worst(found.taint for found in tx.store.read(MARKS, sorted(filter(None, keys))))


def _offsets(pattern: re.Pattern[str], text: str, count: int) -> list[int]:
    return [match.start() for match in islice(pattern.finditer(text), count)]


def _first_word(text: str) -> int:
    return next(iter(_offsets(_WORD, text, 1)), 0)


def _mark_key(tx: Transaction, author: str | None, text: str, start: int, end: int) -> str | None:
    if end - start >= _DISTINCTIVE:
        sample = f"{end - start} {text[start : min(end, start + _EDGE)]}{text[max(start, end - _EDGE) : end]}"
    elif author is not None:
        sample = f"by {author}: {text[start:end]}"
    else:
        return None
    return tx.keyed_hash(sample.encode(errors="replace"))
