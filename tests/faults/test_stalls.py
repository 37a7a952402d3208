"""A store that does not answer, with the backends' real patience. Crowds run at once, since each waits."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tests.faults.outages import locked_file, stalled_postgres, stalled_server
from tests.faults.support import MODES, codes
from tests.support.core import DrivenGuard
from tests.support.postgres_server import needs_postgres
from tests.support.redis_server import needs_real_redis

TASKS, THREADS = 60, 20


def timed(work, *arguments):
    began = time.monotonic()
    return work(*arguments), time.monotonic() - began


async def crowd(work):
    """More tasks than the default executor has threads. Gives their results, and the loop's longest pause."""

    async def in_two_waves(number):
        await asyncio.sleep(0.05 * (number % 2))
        return await work()

    tasks = asyncio.gather(*map(in_two_waves, range(TASKS)))
    pause = 0
    while not tasks.done():
        began = time.monotonic()
        await asyncio.sleep(0.02)
        pause = max(pause, time.monotonic() - began)
    return tasks.result(), pause


def crowd_of_tasks(guard):
    action = Action("tool_call", guard.actor("coder"), "search", {})
    return asyncio.run(crowd(lambda: guard.a_decide(action)))


def crowd_of_threads(guard):
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(lambda _: guard.check_tool("coder", "search"), range(THREADS))), 0


def crowd_of_mutations(guard):
    mutation = {"type": "add", "entry": {"content": "a note", "tokens": 1}}
    return asyncio.run(crowd(lambda: guard.engine.state.evaluate_mutation(mutation, {"agent_id": "coder"})))


# One store at a time: crowds share the interpreter, so the work of each adds to the others' wait.
@pytest.mark.parametrize(
    "failure",
    [
        locked_file,
        pytest.param(stalled_server, marks=needs_real_redis),
        pytest.param(stalled_postgres, marks=needs_postgres),
    ],
)
def test_every_caller_is_answered_within_five_seconds(open_guard, failure):
    with (
        failure() as (url, outage),
        DrivenGuard(TealEngine(modules=[TealState()]), backend=url) as with_state,
    ):
        cases = [(crowd_of_tasks, open_guard(url, mode)) for mode in MODES]
        cases += [(crowd_of_threads, open_guard(url)), (crowd_of_mutations, with_state)]

        with ExitStack() as down, ThreadPoolExecutor(len(cases) + 1) as threads:
            down.enter_context(outage())
            if failure is locked_file:  # Only a file that is not set up yet makes a new guard wait.
                holder = down.enter_context(closing(sqlite3.connect("new.db", isolation_level=None)))
                holder.execute("BEGIN EXCLUSIVE")
                url = "sqlite:///new.db"
            start = threads.submit(timed, open_guard, url)
            answers = list(threads.map(lambda case: timed(*case), cases))
            newcomer, starting_seconds = start.result()

        for (_, guard), ((decisions, pause), seconds) in zip(cases, answers, strict=True):
            assert seconds < 5 and pause < 1
            assert {decision.allowed for decision in decisions} == {guard.mode != "ENFORCE"}
            codes(guard)
            assert {each.decision_id for each in decisions} <= {
                each.decision_id for each in guard.audit_trail
            }
        assert starting_seconds < 5 and newcomer.check_tool("coder", "search").allowed
