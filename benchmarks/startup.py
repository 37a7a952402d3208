"""Starting up.

The wall time of a whole new process. The baseline is `python -c "import ag2"`.
"""

from benchmarks import bare
from benchmarks.figures import Figure, within
from benchmarks.timing import WALL, best_times, process
from tealtiger import Governor

FIRST_DECISION = """
from ag2_tealtiger import TealTigerGuard
from tealtiger import TealEngine

policies = [
    {"type": "tool_allowlist", "allowed": ["search"]},
    {"type": "pii_block"},
    {"type": "secret_detection"},
    {"type": "cost_limit", "max_per_session": 5},
]
assert TealTigerGuard(TealEngine(policies)).check_tool("assistant", "search", {"query": "tigers"}).allowed
"""


def measure(run):
    with bare.shared_stores() as urls:
        for url in urls.values():
            Governor(backend=url).close()  # the command makes no store of its own
        freezes = [
            process("-m", "tealtiger", "freeze", "assistant", "--backend", url) for url in urls.values()
        ]
        jobs = [process("-c", "import ag2"), process("-c", FIRST_DECISION), *freezes]
        ag2, first_decision, *freezing = best_times(jobs, run.count(7), WALL)
        yield Figure("Import and first decision", first_decision, ag2, within(1))
        for store, taken in zip(urls, freezing, strict=True):
            yield Figure(f"`tealtiger freeze` on {store}", taken, ag2, within(0.5))
        yield from bare.notes(urls)
