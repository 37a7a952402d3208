from typing import Annotated

import typer

from tealtiger.cli import output
from tealtiger.cli.invocation import LOGIN, By, Invocation, Label, command
from tealtiger.display import labels_text, measured, moment, places_for, read_amount, read_labels
from tealtiger.operations.controls import Controls
from tealtiger.operations.limits import find_limit
from tealtiger.operations.spenders import LimitOverview, LimitUse, limit_overview
from tealtiger.operations.spending import by_agent, latest_decisions

app = typer.Typer(help="See, raise and reset the limits that policies set.", no_args_is_help=True)

PolicyId = Annotated[str, typer.Argument(metavar="POLICY", help="The id of a limit's policy.")]


@command(app, "list")
def list_limits(invocation: Invocation, label: Label = None) -> None:
    """List the limits, with what their latest sharers have used, or the one that --label names."""
    with invocation.controls() as controls:
        overviews = limit_overview(
            controls.store, by_agent(latest_decisions(controls.store)), read_labels(label) or {}
        )
    if invocation.as_json or not overviews:
        invocation.report([_as_data(each) for each in overviews], "There is no such limit.")
    else:
        rows = ([each.defined.limit.policy_id, each.defined.text, str(each.overrides)] for each in overviews)
        output.print_table(["Policy", "Limit", "Overrides"], rows)
        output.say("")
        _print_uses([use for each in overviews for use in each.uses])


@command(app)
def show(invocation: Invocation, policy: PolicyId, label: Label = None) -> None:
    """Show what one user, tenant, agent or other sharer has used of a limit."""
    with invocation.controls() as controls:
        _report(invocation, controls, policy, read_labels(label))


@command(app, "set")
def set_limit(
    invocation: Invocation,
    policy: PolicyId,
    limit: Annotated[str, typer.Argument(help="Dollars, calls or a total, or 'none' for the policy's own.")],
    label: Label = None,
    by: By = LOGIN,
) -> None:
    """Give one sharer a limit of its own, in every period."""
    labels, amount = read_labels(label), read_amount(limit)
    with invocation.controls() as controls:
        controls.set_limit(policy, labels, amount, by=by)
        _report(invocation, controls, policy, labels)


@command(app)
def reset(invocation: Invocation, policy: PolicyId, label: Label = None, by: By = LOGIN) -> None:
    """Start one sharer's count from zero."""
    labels = read_labels(label)
    with invocation.controls() as controls:
        controls.reset_limit(policy, labels, by=by)
        _report(invocation, controls, policy, labels)


def _as_data(overview: LimitOverview) -> dict[str, object]:
    return {
        "policy_id": overview.defined.limit.policy_id,
        "limit": overview.defined.text,
        "overrides": overview.overrides,
        "sharers": [use.state for use in overview.uses],
    }


def _report(invocation: Invocation, controls: Controls, policy: str, labels: dict[str, str] | None) -> None:
    state = controls.limit_state(policy, labels)
    if invocation.as_json:
        output.print_json(state)
    else:
        _print_uses([LimitUse(find_limit(controls, policy, labels)[0], state)])


def _print_uses(uses: list[LimitUse]) -> None:
    places = places_for(use.state.used for use in uses)
    rows = (
        [
            use.state.policy_id,
            labels_text(use.state.labels) or "everyone",
            measured(use.state.used, use.limit, places),
            measured(use.state.limit, use.limit, places) + " (its own)" * use.state.overridden,
            moment(use.state.resets_at.timestamp() * 1000) if use.state.resets_at else "",
        ]
        for use in uses
    )
    output.print_table(["Policy", "For", "Used", "Limit", "Resets"], rows)
