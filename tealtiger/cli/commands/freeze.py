from typing import Annotated

import typer

from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import LOGIN, By, Invocation, Label, Yes, command
from tealtiger.display import counted, read_labels
from tealtiger.operations import freezing
from tealtiger.operations.freezing import Subject

app = typer.Typer()

Agent = Annotated[str | None, typer.Argument(help="An agent's name, or '*' in quotes for all.")]
Tool = Annotated[str | None, typer.Option(help="A tool, in place of an agent.")]
Reason = Annotated[str, typer.Option("--reason", "-r", help="Goes into the audit trail.")]


@command(app)
def freeze(
    invocation: Invocation,
    agent: Agent = None,
    tool: Tool = None,
    label: Label = None,
    reason: Reason = "",
    by: By = LOGIN,
) -> None:
    """Block every action of an agent, of a tool or under some labels, in every process."""
    what = Subject(agent, tool, read_labels(label))
    with invocation.controls() as controls:
        outcome = freezing.freeze(controls, what, reason, by)
    invocation.report(outcome, f"Froze {what}.")
    output.warn(outcome.warnings)


@command(app)
def unfreeze(
    invocation: Invocation,
    agent: Agent = None,
    tool: Tool = None,
    label: Label = None,
    reason: Reason = "",
    by: By = LOGIN,
) -> None:
    """Lift a freeze, named as it was made."""
    what = Subject(agent, tool, read_labels(label))
    with invocation.controls() as controls:
        outcome = freezing.unfreeze(controls, what, reason, by)
    invocation.report(outcome, f"Lifted the freeze on {what}.")
    output.warn(outcome.warnings)


@command(app)
def forget(invocation: Invocation, label: Label = None, yes: Yes = False, by: By = LOGIN) -> ExitCode | None:
    """Remove all that is stored under some labels, but for the audit trail."""
    if not (labels := read_labels(label)):
        raise ValueError("Say whom to forget, such as --label user=u-17.")
    with invocation.controls() as controls:
        if not output.agrees(f"Remove all that is stored for {Subject(labels=labels)}?", yes):
            return ExitCode.ANSWER_IS_NO
        count = controls.forget(labels=labels, by=by)
    invocation.report({"labels": labels, "removed": count}, f"Removed {counted(count, 'record')}.")
    return None
