"""Picks what a mutation evicts. It reads only the front of each queue, so a context's size costs nothing."""

from collections.abc import Iterator
from heapq import merge
from itertools import chain
from operator import attrgetter

from tealtiger.state.records import PRIORITIES, Entry, Slot
from tealtiger.state.tables import ENTRIES, SLOTS, ContextEditor, entry_key, queue_of, read_many, scan_prefix

_PAGE = 16


def choose_victims(editor: ContextEditor, newcomer: Entry, excess: int, strategy: str) -> list[Entry] | None:
    """Entries that free `excess` tokens, or None if the strategy cannot."""
    highest = newcomer.priority if strategy == "truncate_lowest_priority" else len(PRIORITIES)
    held = editor.header.tokens_by_priority[: highest + 1]
    if strategy == "deny" or sum(held) < excess:
        return None
    queues = [_queue(editor, priority) for priority, tokens in enumerate(held) if tokens]
    keys = []
    for slot in merge(*queues, key=attrgetter("number")) if strategy == "truncate_oldest" else chain(*queues):
        if slot.tokens and slot.entry_id != newcomer.id:
            keys.append(entry_key(slot.entry_id, editor.name))
            excess -= slot.tokens
            if excess <= 0:
                return read_many(editor.tx.store, ENTRIES, keys)
    return None


def _queue(editor: ContextEditor, priority: int) -> Iterator[Slot]:
    for key, slot in scan_prefix(editor.tx.store, SLOTS, queue_of(editor.name, priority), page_size=_PAGE):
        # After an outage, one commit holds many mutations, and an earlier one may have evicted it.
        if (SLOTS.name, key) not in editor.tx.writes:
            yield slot
