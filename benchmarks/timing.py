"""Times jobs side by side. They take turns, so that a busy spell slows them all."""

import asyncio
import os
import subprocess
import sys
import time
from functools import cache, partial

CPU, WALL = time.process_time, time.perf_counter


def all_times(jobs, rounds, clock=CPU):
    """For each job, the seconds that each round took. A first round warms them up, and is left out."""
    times = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, taken in zip(jobs, times, strict=True):
            began = clock()
            job()
            taken.append(clock() - began)
    return [taken[1:] for taken in times]


def best_times(jobs, rounds, clock=CPU, per=1):
    """For each job, its best round divided by `per`."""
    return [min(taken) / per for taken in all_times(jobs, rounds, clock)]


def for_each(function, inputs):
    """A job that calls a function on each input."""

    def job():
        for item in inputs:
            function(item)

    return job


def process(*arguments):
    """A job that runs Python, with bytecode kept as it is for an installed package."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *arguments]
    return partial(subprocess.run, command, env=environment, check=True, capture_output=True)


def on_loop(coroutine):
    return _loop().run_until_complete(coroutine)


@cache
def _loop():
    return asyncio.new_event_loop()
