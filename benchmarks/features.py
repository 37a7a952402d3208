"""Each feature, small and large.

CPU time of one use, on the store in memory unless a row names SQLite. The baseline is the same call without
the feature, at the large size. Where there is no such call, it is the small case. Trips are the calls to the
store in one use at the large size, each a round trip on Redis or PostgreSQL. In an outage they are
the calls to the outage file.
"""

from contextlib import ExitStack
from itertools import repeat
from unittest.mock import patch

from benchmarks import uses
from benchmarks.figures import NO_TARGET, seconds
from benchmarks.timing import CPU, best_times, for_each

ROUND_SECONDS = 0.01
COUNTED = 4
STORE_CALLS = ("commit", "get", "scan", "counters", "read_log", "log_span")
COLUMNS = ("What", "Sizes", "Small", "Large", "Baseline", "Ratio", "Trips")


def measure(run):
    rows = [COLUMNS, ("-", "-", *repeat("-:", 5)), *(row(run, feature) for feature in uses.FEATURES)]
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def row(run, feature):
    sizes = (feature.small, run.count(feature.large, feature.small))
    with ExitStack() as stack:
        builds = [(feature.build, size) for size in sizes]
        builds += [(feature.without, sizes[1])] if feature.without else []
        guards, jobs = zip(*(stack.enter_context(build(size)) for build, size in builds), strict=True)
        small, large, *without = times(run, jobs)
        count = trips(guards[1], jobs[1], run.count(COUNTED))
    baseline = without[0] if without else small
    figures = (*map(seconds, (small, large, baseline)), NO_TARGET.show(large / baseline), f"{count:g}")
    return feature.what, f"{sizes[0]:,} / {sizes[1]:,} {feature.unit}", *figures


def times(run, jobs):
    """A quick job is repeated, so that each round is long enough to time."""
    if run.quick:
        return best_times(jobs, 1)
    counts = [max(1, int(ROUND_SECONDS / once)) for once in best_times(jobs, 1, CPU)]
    rounds = [for_each(lambda job: job(), [job] * count) for job, count in zip(jobs, counts, strict=True)]
    return [taken / count for taken, count in zip(best_times(rounds, 5), counts, strict=True)]


def trips(guard, job, count):
    backend = type(guard.store.backend)  # A command opens the store for itself.
    with ExitStack() as stack:
        spies = [
            stack.enter_context(
                patch.object(backend, name, autospec=True, side_effect=getattr(backend, name))
            )
            for name in STORE_CALLS
        ]
        for _ in range(count):
            job()
    return sum(spy.call_count for spy in spies) / count
