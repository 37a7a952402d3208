"""A governed tool call.

An allowlist, PII, secrets and a cost limit, in ENFORCE, on the memory backend; CPU time. The baseline is
`ag2.extensions.tealtiger` with the same policies, events and tool. Ours also converts the arguments, scans
the result, and writes two chained audit entries.
"""

from benchmarks import seams
from benchmarks.figures import Figure, faster_by, missing, within
from benchmarks.inputs import batch, read_rows, search_arguments, sizes, usual_guard
from benchmarks.timing import best_times

TIMES_FASTER = {"200 B": 2, "10 KB": 20, "1 MB": 30}
ROUNDS = {"200 B": 100, "10 KB": 20, "1 MB": 7}


def measure(run):
    no_classic = missing("autogen")
    for label, size in sizes(run):
        calls = seams.searches(batch(search_arguments, size, run))
        sides = [seams.bundled(), seams.ours(usual_guard())]
        sides += [] if no_classic else [seams.Classic(usual_guard())]
        rounds = run.count(ROUNDS[label])
        theirs, ours, *classic = best_times([side.job(calls) for side in sides], rounds, per=len(calls))
        yield Figure(f"AG2 1.x, {label}", ours, theirs, faster_by(TIMES_FASTER[label]))
        yield no_classic or Figure(f"Classic, {label}, beside our 1.x", *classic, ours, within(1.25))
    yield from variations(run)
    if run.data:
        yield from outside_calls(run)


def variations(run):
    calls = seams.searches(batch(search_arguments, 200, run))
    pairs = {
        "the bundled one scanning results too": (usual_guard(), seams.bundled(scans_results=True)),
        "a tool with a price, held and settled": (usual_guard(tool_costs={"search": 0.002}), seams.bundled()),
    }
    for what, (guard, theirs) in pairs.items():
        jobs = [seams.ours(guard).job(calls), theirs.job(calls)]
        yield Figure(f"AG2 1.x, 200 B, {what}", *best_times(jobs, run.count(30), per=len(calls)))


def outside_calls(run):
    rows = read_rows(run.data / "tool_calls.jsonl")
    sides = [seams.ours(usual_guard(allowed="*"), seams.any_tool), seams.bundled(seams.any_tool, "*")]
    calls = [(row["tool"], row["arguments"]) for row in rows]
    calls = [call for call in calls if all(side.allows(*call) for side in sides)]
    times = best_times([side.job(calls) for side in sides], run.count(20), per=len(calls))
    yield Figure(f"AG2 1.x, the {len(calls):,} of {len(rows):,} calls in the data that both allow", *times)
