"""Many chats at once.

Sixty AG2 1.x conversations on one event loop each take a follow-up turn at the same moment: a question, a
tool call and an answer, through the OpenAI client. The baseline is the same chats unguarded. The figures
are the process's CPU time for each turn, on all its threads, in the median round. Round trips, which on
SQLite are transactions, are counted in a separate run.
"""

import asyncio
from statistics import median

from benchmarks import bare
from benchmarks.figures import Figure, adds_at_most, missing, within
from benchmarks.inputs import usual_guard
from benchmarks.stores import counting_guard
from benchmarks.timing import all_times, on_loop
from benchmarks.turns import Conversation, check_allowed, model_server

CHATS = 60
ROUND_TRIPS = 5


def measure(run):
    if note := missing("openai"):
        yield note
        return
    chats = run.count(CHATS, 2)
    with model_server() as model, bare.shared_stores() as urls, bare.postgres_store() as postgres:
        for store, url in (urls | postgres).items():
            ours, theirs = times(url, model, chats, run.count(7))
            yield Figure(f"{store}: CPU for a turn among {chats}", ours, theirs, adds_at_most(0.15))
            for how, count in (("alone", 1), (f"among {chats}", chats)):
                trips = round_trips(url, model, count)
                what = f"{store}: round trips for a turn {how}"
                yield Figure(what, trips, ROUND_TRIPS, within(1), "{:.3g}".format)
        yield from bare.notes(urls)
        yield from [] if postgres else [bare.NO_POSTGRES]


def times(url, model, chats, rounds):
    with usual_guard(backend=url) as guard:
        taken = all_times([turn_of_each(side, model, chats, rounds + 1) for side in (guard, None)], rounds)
        check_allowed(guard)
    return [median(side) / chats for side in taken]


def round_trips(url, model, chats):
    with counting_guard(url) as (guard, count):
        job = turn_of_each(guard, model, chats, 1)
        before = count()
        job()
        return (count() - before) / chats


def turn_of_each(guard, model, chats, turns):
    """A job in which each chat takes one more turn. They have all had their first."""
    conversations = [Conversation(guard, model, 1, turns) for _ in range(chats)]

    async def together():
        await asyncio.gather(*(conversation.ask() for conversation in conversations))

    return lambda: on_loop(together())
