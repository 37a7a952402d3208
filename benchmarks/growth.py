"""More policies, and more calls.

A 200 B call through the 1.x middleware, on the memory backend. Memory is what `tracemalloc` finds still
held after the calls.
"""

import tracemalloc

from benchmarks import seams
from benchmarks.figures import Figure, within
from benchmarks.inputs import batch, search_arguments, usual_guard
from benchmarks.timing import best_times


def measure(run):
    calls = seams.searches(batch(search_arguments, 200, run))
    jobs = [seams.ours(guard_with_policies(count)).job(calls) for count in (1000, 10)]
    times = best_times(jobs, run.count(30), per=len(calls))
    yield Figure("A call under 1,000 tool-scoped policies, beside 10", *times, within(2))
    held = [bytes_a_call(seam, calls, run.count(40)) for seam in (seams.ours(usual_guard()), seams.bundled())]
    yield Figure("Bytes held a call, beside the bundled middleware", *held, show="{:,.0f}".format)


def guard_with_policies(count):
    """One of them covers the tool that is called."""
    tools = ["search", *(f"tool_{number}" + "_*" * (number % 2) for number in range(count - 1))]
    rule = {"type": "arg_validation", "constraints": {"limit": {"max": 100}}}
    return usual_guard(*({**rule, "tool": tool} for tool in tools))


def bytes_a_call(seam, calls, rounds):
    job = seam.job(calls)
    job()
    tracemalloc.start()
    for _ in range(rounds):
        job()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / rounds / len(calls)
