"""What TealState costs as a context and a history grow, measured side by side.

    python benchmarks/state.py [REDIS_URL]

It fails if an add at 20,000 entries costs over twice one at 200, or if a turn tokenises an old message.
"""

import asyncio
import sys
import tempfile
import time
import uuid
from statistics import median

from tealtiger import Governor, TealEngine, TealState, tokens
from tealtiger.state.items import Item

SIZES = (200, 20_000)
HISTORIES = (20, 200, 2_000, 20_000)
ROUNDS = 200
TEXT = "The team reviewed the quarterly plan and agreed to move the launch."
ADD = {"type": "add", "entry": {"content": TEXT, "source": "user", "tokens": 10}}
BOT = {"agent_id": "bot"}


def guard_on(url, namespace, max_tokens):
    size = max_tokens and {"max_tokens": max_tokens, "on_exceeded": "truncate_lowest_priority"}
    state = TealState(size, ttl={"default_ttl": "1h"})
    return Governor(TealEngine(modules=[state]), backend=url, namespace=namespace)


async def full_context(url, entries):
    namespace = uuid.uuid4().hex
    # Only the filling goes without waiting for the disk.
    quick_url = f"{url}?synchronous=normal" if url.startswith("sqlite") else url
    filler = guard_on(quick_url, namespace, entries * 10)
    for _ in range(entries):
        await filler.engine.state.evaluate_mutation(ADD, BOT)
    return filler.engine.state if quick_url == url else guard_on(url, namespace, entries * 10).engine.state


async def time_adds(url):
    """The median seconds of an add that evicts, at each size. The sizes take turns, so noise hits both."""
    states = {size: await full_context(url, size) for size in SIZES}
    times = {size: [] for size in SIZES}
    for _ in range(ROUNDS):
        for size, state in states.items():
            began = time.perf_counter()
            decision = await state.evaluate_mutation(ADD, BOT)
            times[size].append(time.perf_counter() - began)
            assert len(decision.evicted) == 1 and decision.new_context_size == size * 10
    return [median(times[size]) for size in SIZES]


def exchange(number):
    return [Item("assistant", f"{number} {TEXT}"), Item("user", f"{TEXT} {number}")]


def time_turns(url, messages, max_tokens):
    """The median seconds of a turn that brings two messages, and the most texts that one tokenised."""
    guard = guard_on(url, uuid.uuid4().hex, max_tokens)
    state, actor = guard.engine.state, guard.actor("bot")
    history = [Item("system", TEXT), *(item for number in range(messages // 2) for item in exchange(number))]
    state.view(guard, actor, history)
    times, tokenised = [], 0
    for number in range(20):
        history += exchange(f"new {number}")
        tokens._counts.clear()  # so that remembered counts cannot hide any work
        began = time.perf_counter()
        view = state.view(guard, actor, history)
        times.append(time.perf_counter() - began)
        assert view.denial is None
        tokenised = max(tokenised, len(tokens._counts))
    return median(times), tokenised


def report(url):
    """Print one backend's figures, and tell whether it met both targets."""
    small, large = asyncio.run(time_adds(url))
    print(url.partition(":")[0])
    print(f"  add with eviction: {small * 1e6:,.0f} us at {SIZES[0]} entries,", end=" ")
    print(f"{large * 1e6:,.0f} us at {SIZES[1]:,} ({large / small:.2f}x)")
    most = 0
    for max_tokens in (8192, None):
        turns = {messages: time_turns(url, messages, max_tokens) for messages in HISTORIES}
        figures = ", ".join(f"{seconds * 1e6:,.0f} us at {size:,}" for size, (seconds, _) in turns.items())
        print(f"  turn, limit {max_tokens}: {figures} messages")
        most = max(most, *(tokenised for _, tokenised in turns.values()))
    print(f"  texts tokenised in a turn: {most} (the prompt and the two new messages make 3)")
    return large <= 2 * small and most <= 3


def main():
    with tempfile.TemporaryDirectory() as folder:
        met = [report(url) for url in ("memory://", f"sqlite:///{folder}/state.db", *sys.argv[1:])]
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
