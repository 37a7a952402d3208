import typer

from tealtiger.actions import EVERYONE
from tealtiger.cli import output
from tealtiger.cli.commands.budget import PAGE_SIZE, After, PageSize, page_of_agents, print_spending
from tealtiger.cli.invocation import Invocation, command
from tealtiger.display import counted, dollars
from tealtiger.operations.reports import AgentStatus
from tealtiger.operations.spending import recent_spending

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
        spending = recent_spending(controls.store)
    invocation.report(
        {
            "namespace": namespace,
            "all_frozen": all_frozen,
            "spend_today": today,
            "pending_referrals": referrals,
            "approved_referrals": approved,
            "audit_entries": entries,
            "agents": agents,
            "next_after": next_after,
            "spending": spending,
        },
        f"Namespace {namespace}: {dollars(today)} spent today, {counted(referrals, 'referral')} waiting,"
        f" {counted(entries, 'audit entry', 'audit entries')}."
        + (f" {counted(approved, 'approval')} not yet used." if approved else "")
        + (" All agents are frozen." if all_frozen else ""),
    )
    if agents and not invocation.as_json:
        print_spending(spending)
        output.print_table(["Agent", "State", "Spent", "Budget", "Reason"], map(_row, agents))


def _row(agent: AgentStatus) -> list[str]:
    state = "frozen" if agent.frozen else "active"
    return [
        agent.agent_id,
        state if agent.seen else "frozen, never seen" if agent.frozen else "never seen",
        dollars(agent.budget.current_spend),
        dollars(agent.budget.budget_limit),
        agent.freeze_reason or "",
    ]
