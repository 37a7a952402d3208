from typing import Annotated

import typer

from tealtiger.actions import EVERYONE
from tealtiger.cli import output
from tealtiger.cli.invocation import Invocation, command
from tealtiger.operations import freezing

app = typer.Typer()

Agent = Annotated[str, typer.Argument(help="An agent's name, or '*' in quotes for all.")]
Reason = Annotated[str, typer.Option("--reason", "-r", help="Goes into the audit trail.")]


@command(app)
def freeze(invocation: Invocation, agent: Agent, reason: Reason = "") -> None:
    """Block every action of an agent, in every process."""
    with invocation.controls() as controls:
        outcome = freezing.freeze(controls, agent, reason)
    invocation.report(outcome, f"Froze {_named(agent)}.")
    output.warn(outcome.warnings)


@command(app)
def unfreeze(invocation: Invocation, agent: Agent, reason: Reason = "") -> None:
    """Lift a freeze."""
    with invocation.controls() as controls:
        outcome = freezing.unfreeze(controls, agent, reason)
    invocation.report(outcome, f"Lifted the freeze on {_named(agent)}.")
    output.warn(outcome.warnings)


def _named(agent: str) -> str:
    return "all agents" if agent == EVERYONE else repr(agent)
