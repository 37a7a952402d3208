"""A governed tool call.

An allowlist, PII, secrets and a cost limit, in ENFORCE, on the memory backend; CPU time. The baseline is
`ag2.extensions.tealtiger` with the same policies, events and tool, and both sides scan the result. The size
is that of the arguments and of the result, unless the result is short (80 B). Ours has the larger set of
rules, converts the arguments, and writes two chained audit entries.
"""

from benchmarks import seams
from benchmarks.figures import Figure, faster_by, missing, within
from benchmarks.inputs import batch, read_rows, search_arguments, sizes, text, usual_guard
from benchmarks.timing import best_times

TIMES_FASTER = {"200 B": 2, "10 KB": 25, "1 MB": 35}
ROUNDS = {"200 B": 50, "10 KB": 10, "1 MB": 5}
PRICES = {"search": 0.002}


def measure(run):
    no_classic = missing("autogen")
    for label, size in sizes(run):
        calls, answers = seams.searches(batch(search_arguments, size, run)), batch(text, size, run)
        sides = [seams.bundled(answers=answers), seams.ours(usual_guard(), answers=answers)]
        sides += [seams.bundled(), seams.ours(usual_guard())]
        sides += [] if no_classic else [seams.Classic(usual_guard(), answers)]
        times = best_times([side.job(calls) for side in sides], run.count(ROUNDS[label]), per=len(calls))
        theirs, ours, theirs_short, ours_short, *classic = times
        yield Figure(f"AG2 1.x, {label}", ours, theirs, faster_by(TIMES_FASTER[label]))
        yield Figure(f"AG2 1.x, {label}, a short result", ours_short, theirs_short)
        yield no_classic or Figure(f"Classic, {label}, beside our 1.x", *classic, ours, within(1.25))
    yield priced(run)
    if run.data:
        yield from outside_calls(run)


def priced(run):
    calls, answers = seams.searches(batch(search_arguments, 200, run)), batch(text, 200, run)
    ours = seams.ours(usual_guard(tool_costs=PRICES), answers=answers)
    theirs = seams.bundled(answers=answers, cost_per_call=PRICES["search"])
    times = best_times([ours.job(calls), theirs.job(calls)], run.count(30), per=len(calls))
    return Figure("AG2 1.x, 200 B, a tool with a price", *times, within(1))


def outside_calls(run):
    rows = read_rows(run.data / "tool_calls.jsonl")
    sides = [seams.ours(usual_guard(allowed="*"), seams.any_tool), seams.bundled(seams.any_tool, "*")]
    calls = [(row["tool"], row["arguments"]) for row in rows]
    calls = [call for call in calls if all(side.allows(*call) for side in sides)]
    times = best_times([side.job(calls) for side in sides], run.count(20), per=len(calls))
    yield Figure(f"AG2 1.x, the {len(calls):,} of {len(rows):,} calls in the data that both allow", *times)
