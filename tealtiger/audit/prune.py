"""Drops old entries, and records enough of them that the rest still verifies."""

import msgspec

from tealtiger.actions import EVERYONE, Actor, event, read_row
from tealtiger.audit.trail import Progress, read_lines
from tealtiger.audit.verify import PRUNED, Broken, advance, starting_cut
from tealtiger.store.store import Store


def prune(store: Store, before_ms: int | None, keep: int, progress: Progress | None) -> int:
    backend = store.backend
    span = backend.log_span()
    try:
        cut = starting_cut(read_lines(backend, span), span.start)
        for position, line in read_lines(backend, range(span.start, span.stop - keep), progress):
            if before_ms is not None and read_row(line).timestamp_ms >= before_ms:
                break
            advance(cut, position, line, store.hasher)
    except Broken as broken:
        raise ValueError(
            f"Nothing was pruned: that would hide a break at position {broken.position}. {broken.problem}"
        ) from None
    count = cut.position + 1 - span.start
    if count:
        reason = f"{count} entries, up to position {cut.position}, were pruned."
        row = event("audit", Actor(EVERYONE), PRUNED, reason, metadata=msgspec.to_builtins(cut))
        # Recorded first: a crash in between leaves a whole trail.
        store.transact(lambda tx: tx.log(row))
        backend.trim_log(cut.position + 1)
    return count
