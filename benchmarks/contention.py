"""Eight processes on one budget.

Each process holds and settles model calls as fast as it can, against one session's limit. The baseline is
eight processes that make two bare operations for each call. Latencies come from the best round.
"""

import os
from itertools import pairwise
from statistics import quantiles
from typing import NamedTuple

from benchmarks import actions, bare
from benchmarks.figures import Figure, at_least
from benchmarks.inputs import usual_guard
from benchmarks.timing import WALL
from tests.support.core import race

PROCESSES = 8


class Round(NamedTuple):
    per_second: float
    p99: float
    slowest: float


def measure(run):
    actions.model_call(usual_guard())()  # loads the price list and the tokeniser, once for all the forks
    seconds = run.count(2.0, 0.05)
    with bare.shared_stores() as urls, bare.postgres_store() as postgres:
        for store, url in (urls | postgres).items():
            rounds = [
                [one_round(side, url, seconds) for side in (governed, plain)] for _ in range(run.count(3))
            ]
            ours, theirs = map(max, zip(*rounds, strict=True))
            show = "{:,.0f}".format
            yield Figure(f"{store}: calls a second", ours.per_second, theirs.per_second, at_least(0.6), show)
            yield Figure(f"{store}: p99", ours.p99, theirs.p99)
            yield Figure(f"{store}: the slowest call", ours.slowest, theirs.slowest)
        yield from bare.notes(urls)
        yield from [] if postgres else [bare.NO_POSTGRES]


def governed(url):
    return actions.model_call(usual_guard(backend=url), f"agent-{os.getpid()}")


def plain(url):
    operation = bare.operation(url)
    return lambda: (operation(), operation())


def one_round(side, url, seconds):
    ticks = race(PROCESSES, keep_calling, side, url, seconds)
    latencies = [end - start for own in ticks for start, end in pairwise(own)]
    elapsed = max(own[-1] for own in ticks) - min(own[0] for own in ticks)
    return Round(
        len(latencies) / elapsed, quantiles(latencies, n=100, method="inclusive")[-1], max(latencies)
    )


def keep_calling(side, url, seconds):
    """The clock before the first call, and after each."""
    call = side(url)
    ticks = [WALL()]
    while ticks[-1] < ticks[0] + seconds:
        call()
        ticks.append(WALL())
    return ticks
