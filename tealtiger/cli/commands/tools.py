from typing import Annotated

import typer

from tealtiger.cli import output
from tealtiger.cli.invocation import LOGIN, By, Invocation, command

app = typer.Typer(help="Review the pinned tools that have changed.", no_args_is_help=True)

Tool = Annotated[str, typer.Argument(help="The tool's name.")]
Agent = Annotated[str | None, typer.Option(help="Only this agent's tool of that name.")]


@command(app)
def changed(invocation: Invocation) -> None:
    """List the tools whose description or schema differs from the pinned one."""
    with invocation.controls() as controls:
        changes = controls.changed_tools()
    if invocation.as_json or not changes:
        invocation.report(changes, "No pinned tool has changed.")
    else:
        rows = ([each.tool, each.agent_id, " and ".join(each.changed), each.digest] for each in changes)
        output.print_table(["Tool", "Agent", "Changed", "Digest"], rows, whole=["Digest"])


@command(app)
def accept(
    invocation: Invocation,
    tool: Tool,
    by: By = LOGIN,
    agent: Agent = None,
    digest: Annotated[
        str | None, typer.Option(help="Only this version, as 'tools changed' shows it.")
    ] = None,
) -> None:
    """Pin a changed tool's new version, so that agents may use it again."""
    with invocation.controls() as controls:
        accepted = controls.accept_tool(tool, by=by, agent_id=agent, digest=digest)
    agents = ", ".join(repr(each.agent_id) for each in accepted)
    invocation.report(accepted, f"Accepted the change to {tool!r} for {agents}.")


@command(app)
def unpin(invocation: Invocation, tool: Tool, by: By = LOGIN, agent: Agent = None) -> None:
    """Remove a tool's pin. The next version that an agent sees is pinned."""
    with invocation.controls() as controls:
        controls.unpin_tool(tool, by=by, agent_id=agent)
    invocation.report({"tool": tool, "agent_id": agent, "by": by}, f"Unpinned {tool!r}.")
