from typing import Annotated

import typer

from tealtiger.audit.index import TrailIndex
from tealtiger.cli import output
from tealtiger.cli.invocation import Invocation, command
from tealtiger.display import dollars, places_for
from tealtiger.names import suggest
from tealtiger.operations.spenders import Order, spenders
from tealtiger.store.tables import DAY_MS

app = typer.Typer()


@command(app)
def spending(
    invocation: Invocation,
    per: Annotated[str, typer.Option(help="agent, session, or a label's name such as user.")] = "agent",
    search: Annotated[str, typer.Option(help="Only names that hold this, in any letter case.")] = "",
    sort: Annotated[Order, typer.Option(case_sensitive=False, help="What comes first.")] = "today",
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1000, help="How many to list.")] = 20,
    days: Annotated[
        int | None, typer.Option(min=1, help="Total only so many UTC days, today included. Not for agents.")
    ] = None,
) -> None:
    """Show who has spent the most, today (UTC) and in all."""
    if per == "agent" and days:
        raise ValueError(
            "An agent's total runs from its last reset. Use --days with --per session or a label."
        )
    with invocation.controls() as controls, output.progress("Reading", len(controls.audit_trail)) as bar:
        read = 1 if per == "agent" else days  # Agents' totals are counters.
        since_ms = (controls.store.now() // DAY_MS + 1 - read) * DAY_MS if read else 0
        index = TrailIndex(controls.store, since_ms, for_searches=False)
        index.catch_up(progress=bar)
        found = spenders(controls, index, per, search, sort, slice(0, limit))
    if per not in found.kinds:
        entry = "entry of those days" if days else "entry"
        raise ValueError(f"No {entry} has a label named {per!r}. {suggest(per, found.kinds)}")
    if invocation.as_json:
        lines = [{"name": r.name, "today": r.today, "total": r.total, "state": r.state} for r in found.rows]
        output.print_json({"per": per, "matching": found.matching, "spenders": lines})
        return
    places = places_for(amount for row in found.rows for amount in (row.today, row.total))
    rows = ([r.name, dollars(r.today, places), dollars(r.total, places), r.state, r.why] for r in found.rows)
    total = "Since reset" if per == "agent" else "In those days" if days else "In the trail"
    output.print_table([per.capitalize(), "Today", total, "State", "Reason"], rows)
    if found.matching > limit:
        output.say(f"These are {limit:,} of {found.matching:,}.")
