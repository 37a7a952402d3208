"""Runs the turns of one store, and remembers its recent conversations between them."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress

from tealtiger.actions import Actor, GovernanceMode
from tealtiger.ledger.store import Store, Transaction
from tealtiger.state import trail
from tealtiger.state.config import Rules
from tealtiger.state.items import Item, View
from tealtiger.state.transcript import Transcript
from tealtiger.state.turn import Turn
from tealtiger.storage import BackendUnavailable

_MAX_REMEMBERED = 2000


class Viewer:
    def __init__(self) -> None:
        self._transcripts: OrderedDict[tuple[str, str, str], Transcript] = OrderedDict()

    def view(
        self, store: Store, rules: Rules, clean: Callable[[str], str], actor: Actor, items: Sequence[Item]
    ) -> View:
        key = (actor.agent, actor.session, actor.conversation)
        known = self._transcripts.pop(key, None)

        def step(tx: Transaction) -> tuple[View, Transcript]:
            turn = Turn(rules, clean, actor, items, known, tx)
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
    row = trail.refusal_row(actor, trail.UNAVAILABLE, {})
    record = [lambda tx: tx.log(row)]
    store.backlog.keep(error, record, record, vital=False)
    return View(trail.refused(row, trail.UNAVAILABLE))
