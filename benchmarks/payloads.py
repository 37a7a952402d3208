"""Hard arguments.

A call through the 1.x middleware beside the bundled one, as in the first table. Either may deny it, and the
bundled one stops reading at its first finding. It cannot redact arguments, so a redaction stands beside our
own denial of the same call.
"""

from functools import partial

from ag2_tealtiger import TealTigerGuard
from benchmarks import inputs, seams
from benchmarks.figures import Figure
from benchmarks.inputs import batch, search_arguments, sizes, usual_guard
from benchmarks.timing import best_times
from tealtiger import TealEngine

full_of_findings = partial(search_arguments, piece=inputs.finding)
SHAPES = {
    "Digit-heavy text": partial(search_arguments, piece=inputs.number),
    "Text full of findings": full_of_findings,
    "Wide": inputs.wide_arguments,
    "Deep": inputs.deep_arguments,
}


def measure(run):
    for shape, build in SHAPES.items():
        for label, size in sizes(run):
            sides = seams.ours(usual_guard(), seams.any_tool), seams.bundled(seams.any_tool)
            yield Figure(f"{shape}, {label}", *times(run, sides, build, size))
    sides = seams.ours(usual_guard()), seams.bundled()
    dotted = partial(search_arguments, piece=lambda: "a." * 5000)
    yield Figure("`a.a.a.`, 10 KB", *times(run, sides, dotted, 10_000))
    redacting = TealTigerGuard(TealEngine([{"type": "pii_block", "action": "redact"}]))
    sides = seams.ours(redacting), seams.ours(usual_guard())
    for shape, build in (("one finding", with_one_finding), ("text full of findings", full_of_findings)):
        for label, size in sizes(run):
            yield Figure(f"Redacting {shape}, {label}", *times(run, sides, build, size))


def with_one_finding(size):
    arguments = search_arguments(size - 20)
    return {**arguments, "query": f"{arguments['query']} {inputs.finding()}"}


def times(run, sides, build, size):
    calls = seams.searches(batch(build, size, run)[: 100_000 // size + 1])
    return best_times([side.unchecked_job(calls) for side in sides], run.count(3), per=len(calls))
