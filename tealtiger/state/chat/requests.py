"""Commits a Turn for each model request, and remembers recent conversations between them."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress

from tealtiger.actions import Actor, GovernanceMode
from tealtiger.ledger.store import Store, Transaction
from tealtiger.state import audit_rows
from tealtiger.state.chat.transcript import Transcript
from tealtiger.state.chat.turn import Turn
from tealtiger.state.config import Rules
from tealtiger.state.items import Item, View
from tealtiger.storage import BackendUnavailable

_MAX_REMEMBERED = 2000


class Requests:
    """Those of one store."""

    def __init__(self) -> None:
        self._transcripts: OrderedDict[tuple[str, str, str], Transcript] = OrderedDict()

    def view(self, store: Store, rules: Rules, actor: Actor, items: Sequence[Item]) -> View:
        key = (actor.agent, actor.session, actor.conversation)
        known = self._transcripts.pop(key, None)

        def step(tx: Transaction) -> tuple[View, Transcript]:
            turn = Turn(rules, actor, items, known, tx)
            return turn.run(), turn.transcript

        try:
            view, self._transcripts[key] = store.transact(step)
        except BackendUnavailable as error:
            return _offline(store, actor, error)
        if len(self._transcripts) > _MAX_REMEMBERED:
            with suppress(KeyError):
                self._transcripts.popitem(last=False)
        return view


def _offline(store: Store, actor: Actor, error: BackendUnavailable) -> View:
    """The messages are still in the history, so the first turn after the outage takes them in."""
    if store.mode is not GovernanceMode.ENFORCE:
        return View()
    row = audit_rows.refusal_row(actor, [audit_rows.UNAVAILABLE], {})
    store.backlog.keep(error, [lambda tx: tx.log(row)], vital=False)
    return View(audit_rows.decision_of(row, [audit_rows.UNAVAILABLE]))
