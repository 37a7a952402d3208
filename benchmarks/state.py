"""TealState.

Wall time, as a context and a history grow. The baseline is the same step at 200 entries or messages. A turn
brings two new messages, under a limit of 8,192 tokens.
"""

from itertools import count
from uuid import uuid4

from benchmarks import bare
from benchmarks.figures import Figure, within
from benchmarks.inputs import text
from benchmarks.timing import WALL, best_times, on_loop
from tealtiger import Governor, TealEngine, TealState
from tealtiger.governor import enforcer_of
from tealtiger.items import Item

ENTRY_TOKENS = 10
ADD = {
    "type": "add",
    "entry": {"content": "The launch moves to May.", "source": "user", "tokens": ENTRY_TOKENS},
}
BOT = {"agent_id": "bot"}


def measure(run):
    entries, messages = (run.count(20_000, 20), run.count(200, 2)), (run.count(2_000, 20), run.count(200, 2))
    with bare.shared_stores() as urls:
        for store, url in {"Memory": "memory://", **urls}.items():
            adds = best_times([evicting_add(url, size) for size in entries], run.count(200), WALL)
            yield Figure(f"{store}: an add that evicts, at {entries[0]:,} entries", *adds, within(2))
            turns = best_times([next_turn(url, size) for size in messages], run.count(20), WALL)
            yield Figure(f"{store}: a turn, at {messages[0]:,} messages", *turns)
        yield from bare.notes(urls)


def guard_on(url, namespace, max_tokens):
    size = {"max_tokens": max_tokens, "on_exceeded": "truncate_lowest_priority"}
    state = TealState(size, ttl={"default_ttl": "1h"})
    return Governor(TealEngine(modules=[state]), backend=url, namespace=namespace)


def evicting_add(url, entries):
    namespace, max_tokens = uuid4().hex, entries * ENTRY_TOKENS
    # Only the filling goes without waiting for the disk.
    filling_url = f"{url}?synchronous=normal" if url.startswith("sqlite") else url
    guard = guard_on(filling_url, namespace, max_tokens)
    for _ in range(entries):
        on_loop(guard.engine.state.evaluate_mutation(ADD, BOT))
    if filling_url != url:
        guard = guard_on(url, namespace, max_tokens)

    def add():
        if len(on_loop(guard.engine.state.evaluate_mutation(ADD, BOT)).evicted) != 1:
            raise RuntimeError("The add did not evict one entry.")

    return add


def next_turn(url, messages):
    guard = guard_on(url, uuid4().hex, 8192)
    actor, numbers, said = enforcer_of(guard).actor("bot"), count(), text(80)
    history = [Item("system", said)]

    def add_exchange():
        history.extend(Item(role, f"{next(numbers)} {said}") for role in ("assistant", "user"))

    def turn():
        add_exchange()
        if denial := enforcer_of(guard).view(actor, history).denial:
            raise RuntimeError(denial)

    while len(history) < messages:
        add_exchange()
    return turn
