import msgspec
import typer

from tealtiger.actions import EVERYONE
from tealtiger.cli import output
from tealtiger.cli.commands.budget import PAGE_SIZE, After, PageSize, page_of_agents, print_spending
from tealtiger.cli.invocation import Invocation, command
from tealtiger.display import counted, dollars, places_for
from tealtiger.operations.freezing import freezes_in
from tealtiger.operations.reports import AgentStatus
from tealtiger.operations.spending import by_agent, conditions, latest_decisions, recent_spending

app = typer.Typer()


@command(app)
def status(invocation: Invocation, after: After = "", limit: PageSize = PAGE_SIZE) -> None:
    """Show freezes, spend and waiting referrals."""
    namespace = invocation.settings().namespace
    with invocation.controls() as controls:
        agents, next_after = page_of_agents(controls, after, limit)
        all_frozen, today = controls.is_frozen(EVERYONE), controls.day_spend()
        counts, entries = controls.referral_counts(), len(controls.audit_trail)
        referrals, approved = counts["pending"], counts["approved"]
        decisions = latest_decisions(controls.store)
        spending, freezes = recent_spending(controls.store, decisions), freezes_in(controls.store)
        states = conditions(controls.store, agents, by_agent(decisions))
    invocation.report(
        {
            "namespace": namespace,
            "all_frozen": all_frozen,
            "spend_today": today,
            "pending_referrals": referrals,
            "approved_referrals": approved,
            "audit_entries": entries,
            "agents": [msgspec.to_builtins(each) | {"state": states[each.agent_id][0]} for each in agents],
            "freezes": freezes,
            "next_after": next_after,
            "spending": spending,
        },
        f"Namespace {namespace}: {dollars(today)} spent today, {counted(referrals, 'referral')} waiting,"
        f" {counted(entries, 'audit entry', 'audit entries')}."
        + (f" {counted(approved, 'approval')} not yet used." if approved else "")
        + (" All agents are frozen." if all_frozen else ""),
    )
    if invocation.as_json:
        return
    if agents:
        print_spending(spending)
    if targets := [each for each in freezes if each.subject.agent_id is None]:
        rows = ([str(each.subject), each.freeze.by or "", each.freeze.reason] for each in targets)
        output.print_table(["Frozen", "By", "Reason"], rows)
        output.say("")
    if agents:
        places = places_for(each.budget.current_spend for each in agents)
        rows = (_row(each, *states[each.agent_id], places) for each in agents)
        output.print_table(["Agent", "State", "Spent", "Budget", "Reason"], rows)


def _row(agent: AgentStatus, state: str, why: str, places: int) -> list[str]:
    budget = agent.budget
    return [
        agent.agent_id,
        state,
        dollars(budget.current_spend, places),
        dollars(budget.budget_limit, places),
        why,
    ]
