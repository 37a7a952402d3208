"""Drops old entries, and records enough of them that the rest still verifies."""

from functools import partial

import msgspec
from msgspec.structs import replace

from tealtiger.actions import EVERYONE, Actor, Row, event, read_row
from tealtiger.audit.trail import Progress, read_lines, unpruned
from tealtiger.audit.verify import PRUNED, Broken, Cut, advance, check_end, move_past, starting_cut
from tealtiger.storage import BackendUnavailable
from tealtiger.store.store import Store
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import log


def prune(
    store: Store,
    before_ms: int | None,
    keep: int,
    past_break: bool,
    by: str | None,
    progress: Progress | None,
) -> int:
    backend = store.backend

    def find_cut(span: range) -> tuple[int, Cut, Broken | None]:
        return span.start, *_find_cut(store, span, before_ms, keep, past_break, progress)

    first, cut, broken = unpruned(backend, find_cut)
    if broken and not past_break:
        raise ValueError(
            f"Nothing was pruned: that would hide a break at position {broken.position}. {broken.problem}"
            " To prune all the same, and have the break recorded, pass past_break or --past-break."
        )
    if not (count := cut.position + 1 - first):
        return 0
    try:
        store.transact(_end_chains)
        _keep_only_continued_chains(store, cut)
    except BackendUnavailable:
        # It may only be full, which is when a pruning is needed most. This trims nothing, but raises
        # if the store cannot be trimmed either, so that no pruning is recorded that never took place.
        backend.trim_log(first)
    # Recorded first, so that a crash leaves a whole trail. With a full store that is in the outage file.
    store.eventually(partial(log, _entry(count, cut, broken, by, store.now()), None))
    backend.trim_log(cut.position + 1)
    try:
        store.backlog.flush()
    except BackendUnavailable as error:
        raise BackendUnavailable(
            f"{count} entries were pruned, but it still takes no more. {error}"
        ) from None
    return count


def _find_cut(
    store: Store, span: range, before_ms: int | None, keep: int, past_break: bool, progress: Progress | None
) -> tuple[Cut, Broken | None]:
    """The cut after the last entry to drop, and the first break among those."""
    broken, dropped = None, range(span.start, span.stop - keep)
    try:
        cut = starting_cut(read_lines(store.backend, span), span.start)
    except Broken as found:
        cut, broken = Cut(span.start - 1), found
    for position, line in read_lines(store.backend, dropped, progress):
        if broken and not past_break:
            break
        try:
            if before_ms is not None and _timestamp(line) >= before_ms:
                dropped = range(span.start, position)
                break
            advance(cut, position, line, store.hasher)
        except Broken as found:
            broken = broken or found
            move_past(cut, position, line)
    try:
        check_end(cut, dropped.stop)
    except Broken as found:
        cut.position, broken = dropped.stop - 1, broken or found
    return cut, broken


def _timestamp(line: bytes) -> int:
    try:
        return read_row(line).timestamp_ms
    except ValueError:  # `advance` reports it
        return 0


def _end_chains(tx: Transaction) -> None:
    tx.put(NAMESPACE, NAMESPACE_KEY, replace(tx.namespace, prunings=tx.namespace.prunings + 1))


def _keep_only_continued_chains(store: Store, cut: Cut) -> None:
    """No chain can grow any more. The checkpoint stands in for the later entries that would have."""
    rest = Cut(cut.position, cut.digest)
    for position, line in read_lines(store.backend, range(cut.position + 1, store.backend.log_span().stop)):
        move_past(rest, position, line)
    cut.heads = {writer: head for writer, head in cut.heads.items() if writer in rest.heads}
    cut.checkpoint = rest.as_checkpoint()


def _entry(count: int, cut: Cut, broken: Broken | None, by: str | None, now_ms: int) -> Row:
    reason = f"{count} entries, up to position {cut.position}, were pruned."
    if broken:
        reason += f" They broke at position {broken.position}. {broken.problem}"
    metadata = msgspec.to_builtins(cut) | ({"by": by} if by else {})
    return event("audit", Actor(EVERYONE), PRUNED, reason, metadata=metadata, timestamp_ms=now_ms)
