"""Hard arguments.

A call through the 1.x middleware beside the bundled one, as in the first table. Either may deny it, and the
bundled one stops reading at its first finding. It cannot redact arguments, so a redaction stands beside our
own denial of the same call.
"""

from functools import partial

from ag2_tealtiger import TealTigerGuard
from benchmarks import inputs, seams
from benchmarks.figures import NO_TARGET, Figure, within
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
DENSE = {
    "different emails": partial(search_arguments, piece=inputs.email),
    "different cards": partial(search_arguments, piece=inputs.card),
    "different tokens": partial(search_arguments, piece=inputs.token),
    "a list of findings": lambda size: {"found": inputs.text(size * 9 // 10, inputs.finding).split(", ")},
}
REDACTION = within(30)


def measure(run):
    for shape, build in SHAPES.items():
        for label, size in sizes(run):
            sides = seams.ours(usual_guard(), seams.any_tool), seams.bundled(seams.any_tool)
            yield Figure(f"{shape}, {label}", *times(run, sides, build, size))
    sides = seams.ours(usual_guard()), seams.bundled()
    dotted = partial(search_arguments, piece=lambda: "a." * 5000)
    yield Figure("`a.a.a.`, 10 KB", *times(run, sides, dotted, 10_000))
    yield from redactions(run)


def redactions(run):
    policies = [{"type": kind, "action": "redact"} for kind in ("pii_block", "secret_detection")]
    sides = (
        seams.ours(TealTigerGuard(TealEngine(policies)), seams.any_tool),
        seams.ours(usual_guard(), seams.any_tool),
    )
    for shape, build in (("one finding", with_one_finding), ("text full of findings", full_of_findings)):
        for label, size in sizes(run):
            target = REDACTION if (build, label) == (full_of_findings, "1 MB") else NO_TARGET
            yield Figure(f"Redacting {shape}, {label}", *times(run, sides, build, size), target)
    label, size = sizes(run)[-1]
    for shape, build in DENSE.items():
        yield Figure(f"Redacting {shape}, {label}", *times(run, sides, build, size, rounds=1), REDACTION)


def with_one_finding(size):
    arguments = search_arguments(size - 20)
    return {**arguments, "query": f"{arguments['query']} {inputs.finding()}"}


def times(run, sides, build, size, rounds=3):
    calls = seams.searches(batch(build, size, run)[: 100_000 // size + 1])
    return best_times([side.unchecked_job(calls) for side in sides], run.count(rounds), per=len(calls))
