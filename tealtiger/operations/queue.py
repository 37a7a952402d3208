"""The open referrals as a reviewer works through them: filtered, and with each agent's turn in its place."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from time import monotonic
from typing import NamedTuple

from tealtiger.actions import EscalationReceipt
from tealtiger.checks import referrals
from tealtiger.checks.referrals import REFERRALS, Referral, ReferralError
from tealtiger.checks.statuses import STATUSES, ReferralStatus
from tealtiger.operations.controls import Controls
from tealtiger.operations.referrals import READ_AT_ONCE, referral_ids
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction

_READING_SECONDS = 0.3


class Waiting(NamedTuple):
    id: str
    agent: str
    words: str
    """What a search looks through. It has no arguments."""


@dataclass(frozen=True)
class Open:
    pending: list[Waiting]
    approved: list[Waiting]
    unread: int
    """How many more are open, which the next reading will list."""


@dataclass(frozen=True)
class Story:
    status: ReferralStatus
    receipt: EscalationReceipt | None
    """Until its arguments are erased."""


class Queue:
    """It remembers whose each open referral is, since one may hold megabytes."""

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._known: dict[str, Waiting] = {}
        self._lock = threading.Lock()

    def read(self) -> Open:
        pending, approved = (
            list(referral_ids(self._controls.store, state)) for state in ("pending", "approved")
        )
        with self._lock:
            known = self._known = {i: self._known[i] for i in chain(pending, approved) if i in self._known}
            new = [i for i in chain(pending, approved) if i not in known]
            deadline = monotonic() + _READING_SECONDS
            while new and monotonic() < deadline:
                page = self._controls.store.read(REFERRALS, new[-READ_AT_ONCE:])
                known |= {referral.id: _waiting(referral) for referral in page}
                del new[-READ_AT_ONCE:]
            lists = ([known[i] for i in ids if i in known] for ids in (pending, approved))
            return Open(next(lists), next(lists), len(new))


def _waiting(referral: Referral) -> Waiting:
    actor, request = referral.actor, referral.request
    names = (referral.id, actor.agent, request.tool or "", actor.conversation, *request.policy_ids)
    return Waiting(referral.id, actor.agent, search_text(names, actor.labels))


def search_text(names: Iterable[str], labels: Iterable[tuple[str, str]]) -> str:
    return "\n".join([*names, *(f"{name}={value}" for name, value in labels)]).casefold()


def matching(waiting: list[Waiting], agent: str | None, search: str) -> list[Waiting]:
    """Each agent's oldest comes first, then each one's next, so that no agent can bury another's."""
    words, by_agent = search.casefold().split(), defaultdict(list)
    for each in waiting:
        if agent in (None, each.agent) and all(word in each.words for word in words):
            by_agent[each.agent].append(each)
    return [each for turn in zip_longest(*by_agent.values()) for each in turn if each]


def stories(store: Store, ids: Sequence[str]) -> list[Story]:
    """Of those that are known."""

    def step(tx: Transaction) -> list[Story]:
        tx.prefetch([(table.name, each) for each in ids for table in (REFERRALS, STATUSES)])
        return list(filter(None, (_story(tx, each) for each in ids)))

    return store.transact(step) if ids else []


def _story(tx: Transaction, referral_id: str) -> Story | None:
    try:
        status = referrals.status_of(referral_id, tx)
    except ReferralError:
        return None
    referral = referrals.live(tx, referral_id)
    return Story(status, referral.receipt() if referral and referral.status != "rejected" else None)
