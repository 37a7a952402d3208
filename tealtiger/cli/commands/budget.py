import shlex
from typing import Annotated

import typer

from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import LOGIN, By, Invocation, Yes, command, sliceable, time_option
from tealtiger.display import counted, dollars, moment, places_for, read_amount, spender
from tealtiger.operations.controls import Controls
from tealtiger.operations.freezing import name_warnings
from tealtiger.operations.reports import AgentStatus, BudgetState
from tealtiger.operations.spending import Spending, recent_spending

app = typer.Typer(help="See and limit what agents spend.", no_args_is_help=True)

Agent = Annotated[str | None, typer.Argument(help="An agent's name.")]
Session = Annotated[str | None, typer.Option(help="A session, in place of an agent.")]
After = Annotated[str, typer.Option(metavar="AGENT", help="List the agents that come after this one.")]
PageSize = Annotated[int, typer.Option(min=1, callback=sliceable, help="How many agents to list.")]
PAGE_SIZE = 200


def page_of_agents(controls: Controls, after: str, limit: int) -> tuple[list[AgentStatus], str | None]:
    """With the name that the next page comes after, if there is one."""
    agents = controls.agents(after=after, limit=limit + 1)
    if len(agents) <= limit:
        return agents, None
    last = agents[limit - 1].agent_id
    output.warn([f"Only {limit} agents are listed. For the next ones, add --after {shlex.quote(last)}."])
    return agents[:limit], last


@command(app)
def show(
    invocation: Invocation,
    agent: Agent = None,
    session: Session = None,
    after: After = "",
    limit: PageSize = PAGE_SIZE,
) -> None:
    """Show the spend and budget of one agent or of all, or the spend of a session."""
    if agent is not None and session is not None:
        raise ValueError("Name an agent or a session, not both.")
    with invocation.controls() as controls:
        if session is not None:
            _warn_if_unused(controls, session)
            _report_session(invocation, controls, session)
        elif agent is not None:
            _report_agent(invocation, controls, agent)
        elif invocation.as_json:
            output.print_json([status.budget for status in page_of_agents(controls, after, limit)[0]])
        else:
            print_spending(recent_spending(controls.store))
            _print_budgets([status.budget for status in page_of_agents(controls, after, limit)[0]])


@command(app, "set")
def set_limit(
    invocation: Invocation,
    agent: Annotated[str, typer.Argument(help="An agent's name.")],
    limit: Annotated[str, typer.Argument(help="Dollars, such as 2.50, or 'none' to remove the budget.")],
    by: By = LOGIN,
) -> None:
    """Limit what an agent may spend, counting from its last reset."""
    amount = read_amount(limit)
    with invocation.controls() as controls:
        controls.set_budget(agent, amount, by=by)
        _report_agent(invocation, controls, agent)


@command(app)
def reset(invocation: Invocation, agent: Agent = None, session: Session = None, by: By = LOGIN) -> None:
    """Start the spend of an agent or a session from zero. Limits stay."""
    with invocation.controls() as controls:
        if session is not None:
            _warn_if_unused(controls, session)
        controls.reset_budget(agent, session=session, by=by)
        if agent is not None:
            _report_agent(invocation, controls, agent)
        elif session is not None:
            _report_session(invocation, controls, session)


@command(app)
def prune(
    invocation: Invocation,
    before: Annotated[
        str, typer.Option(help="Last used before this time, or longer ago than an age such as 7d.")
    ],
    limited: Annotated[
        bool, typer.Option("--limited", help="Also those under a lasting limit, which then start from zero.")
    ] = False,
    yes: Yes = False,
    by: By = LOGIN,
) -> ExitCode | None:
    """Remove the counts of idle sessions and agents, and of past periods."""
    with invocation.controls() as controls:
        cutoff = time_option("--before", before, controls.store.now())
        also = ", even those under a limit" if limited else ""
        question = f"Remove the counts last used before {moment(cutoff.timestamp() * 1000)}{also}?"
        if not output.agrees(question, yes):
            return ExitCode.ANSWER_IS_NO
        count = controls.prune_accounts(before=cutoff, limited=limited, by=by)
    invocation.report({"pruned": count}, f"Removed {counted(count, 'account')}.")
    return None


def _warn_if_unused(controls: Controls, session: str) -> None:
    if not controls.session_spend(session):
        output.warn([f"Session {session!r} has spent nothing. Is that its name?"])


def _report_agent(invocation: Invocation, controls: Controls, agent: str) -> None:
    budget = controls.get_budget_state(agent)
    if invocation.as_json:
        output.print_json(budget)
    else:
        _print_budgets([budget])
    output.warn(name_warnings(controls, agent))


def _report_session(invocation: Invocation, controls: Controls, session: str) -> None:
    spend = controls.session_spend(session)
    invocation.report(
        {"session": session, "current_spend": spend}, f"Session {session!r} has spent {dollars(spend)}."
    )


def _print_budgets(budgets: list[BudgetState]) -> None:
    amounts = {b.agent_id: (b.current_spend, b.held, b.budget_limit, b.remaining_budget) for b in budgets}
    places = places_for(amount for row in amounts.values() for amount in row)
    rows = ([name, *(dollars(amount, places) for amount in row)] for name, row in amounts.items())
    output.print_table(["Agent", "Spent", "Held", "Budget", "Remaining"], rows)


def print_spending(lines: list[Spending]) -> None:
    places = places_for(amount for line in lines for amount in (line.spent, line.limit))
    rows = (
        [
            spender(line),
            dollars(line.spent, places),
            dollars(line.limit, places),
            line.action or "",
            line.policy_id or "",
        ]
        for line in lines
    )
    output.print_table(["Spend of", "Spent", "Limit", "Then", "Policy"], rows)
    output.say("")
