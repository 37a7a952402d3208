"""What a conversation with referrals keeps: the answers that await its agents, and whether a person wrote.

A conversation is told apart by its labels too, since its name may come from a client.
"""

import json
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Actor
from tealtiger.checks.agents import AGENTS, agent_state
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

_SLACK_MS = 3_600_000
"""Added to an expiry, so that referrals which follow one another need not each rewrite it."""


class Inbox(Struct, frozen=True):
    waiting: dict[str, str]
    """By referral: a scrubbed notice, or "" if the referral itself holds the answer."""
    expires_at: int


class Writings(Struct, frozen=True):
    count: int
    """Rises whenever a person writes in the conversation."""
    expires_at: int


INBOXES = Table("tealinboxes", Inbox)
WRITINGS = Table("tealwritings", Writings)


def key_of(*names: object) -> str:
    return blake2b(json.dumps(names).encode(), digest_size=16).hexdigest()


def conversation_key(actor: Actor, agent: str | None = None) -> str:
    """With an `agent`, the key of its side of the conversation."""
    return key_of(agent, actor.session, actor.conversation, actor.labels)


def post(tx: Transaction, actor: Actor, agent: str, referral_id: str, notice: str, until: int) -> None:
    key = conversation_key(actor, agent)
    if (inbox := tx.get(INBOXES, key)) is None:
        inbox = Inbox({}, until)
        tx.expire(INBOXES, key, until)
    tx.put(INBOXES, key, Inbox({**inbox.waiting, referral_id: notice}, max(until, inbox.expires_at)))


def withdraw(tx: Transaction, actor: Actor, agent: str, referral_id: str) -> None:
    key = conversation_key(actor, agent)
    inbox = tx.get(INBOXES, key)
    if inbox is not None and referral_id in inbox.waiting:
        waiting = {other: notice for other, notice in inbox.waiting.items() if other != referral_id}
        if waiting:
            tx.put(INBOXES, key, replace(inbox, waiting=waiting))
        else:
            tx.delete(INBOXES, key)
    _take_from_agent(tx, agent, [referral_id])


def take_all(tx: Transaction, actor: Actor) -> dict[str, str]:
    """The commit checks the cached inbox, so an empty one costs no read, and one of many racers gets it."""
    key, here = conversation_key(actor, actor.agent), (actor.session, actor.conversation)
    if (inbox := tx.get(INBOXES, key)) is not None:
        tx.delete(INBOXES, key)
    earlier = [each for each, where in agent_state(tx, actor.agent).inbox.items() if where == here]
    _take_from_agent(tx, actor.agent, earlier)
    return dict.fromkeys(earlier, "") | (inbox.waiting if inbox else {})


def _take_from_agent(tx: Transaction, agent: str, referral_ids: list[str]) -> None:
    """Format 1 kept answers in the agent's record."""
    state = agent_state(tx, agent)
    if not state.inbox.keys().isdisjoint(referral_ids):
        inbox = {each: where for each, where in state.inbox.items() if each not in referral_ids}
        tx.put(AGENTS, agent, replace(state, inbox=inbox))


def watch(tx: Transaction, action: Action, until: int) -> dict[str, int]:
    """Count a person's messages from now on, in its conversation and those around it. Gives the counts."""
    actor, counts = action.actor, {}
    parent = replace(actor, conversation=actor.parent_conversation or actor.conversation)
    for key in set(map(conversation_key, (actor, parent, *action.outer))):
        writings = tx.get(WRITINGS, key)
        counts[key] = writings.count if writings else 0
        if writings is None:
            tx.expire(WRITINGS, key, until + _SLACK_MS)
        if writings is None or writings.expires_at < until:
            tx.put(WRITINGS, key, Writings(counts[key], until + _SLACK_MS))
    return counts


def is_writing(action: Action) -> bool:
    return action.follows_person or (action.from_person and action.payload != "")


@storable("note_writing")
def note_writing(actor: Actor, tx: Transaction) -> None:
    key = conversation_key(actor)
    if (writings := tx.get(WRITINGS, key)) is not None:
        tx.put(WRITINGS, key, replace(writings, count=writings.count + 1))


def has_written_since(tx: Transaction, counts: dict[str, int]) -> bool:
    return any(getattr(tx.get(WRITINGS, key), "count", None) != count for key, count in counts.items())


def forget(tx: Transaction, actor: Actor, agent: str) -> None:
    tx.delete(INBOXES, conversation_key(actor, agent))
    tx.delete(WRITINGS, conversation_key(actor))
