from typing import Annotated

import typer

from tealtiger.checks.context import reports
from tealtiger.cli import output
from tealtiger.cli.invocation import Invocation, command
from tealtiger.store.store import Store

app = typer.Typer(help="See what TealState holds.", no_args_is_help=True)


@command(app)
def show(
    invocation: Invocation,
    name: Annotated[str | None, typer.Argument(help="An agent or a context. Default: list all.")] = None,
) -> None:
    """Show a context's size, and where each of its entries came from. --json adds their content."""
    with invocation.controls() as controls:
        if name is None:
            _list_contexts(invocation, controls.store)
        else:
            _show_context(invocation, controls.store, name, invocation.settings().session)


def _list_contexts(invocation: Invocation, store: Store) -> None:
    contexts = reports.list_contexts(store)
    if invocation.as_json or not contexts:
        invocation.report(contexts, "There are no contexts.")
    else:
        rows = ([name, str(budget.entries), _size(budget)] for name, budget in contexts.items())
        output.print_table(["Context", "Entries", "Size"], rows)


def _show_context(invocation: Invocation, store: Store, name: str, session: str) -> None:
    contexts = reports.contexts_of(store, name, session)
    budget, entries = reports.context_budget(store, contexts), reports.live_entries(store, contexts)
    if not entries and reports.list_contexts(store).keys().isdisjoint(contexts):
        raise ValueError(f"There is no context {name!r}. 'tealtiger context show' lists them.")
    invocation.report({"name": name, "budget": budget, "entries": entries}, f"{name}: {_size(budget)}")
    if not invocation.as_json:
        output.print_table(["Entry", "Source", "Trust", "Priority", "Tokens", "Expires"], map(_row, entries))


def _size(budget: reports.ContextBudget) -> str:
    if budget.max_tokens is None:
        return f"{budget.used_tokens:,} tokens"
    return (
        f"{budget.used_tokens:,} of {budget.max_tokens:,} tokens{', nearly full' if budget.warning else ''}"
    )


def _row(entry: reports.ContextEntry) -> list[str]:
    origin = entry.provenance
    return [
        entry.id,
        f"{origin.source} ({origin.tool})" if origin.tool else origin.source,
        f"{origin.trust_level}, derived from {entry.derived_from}"
        if entry.derived_from
        else origin.trust_level,
        entry.priority,
        f"{entry.tokens:,}",
        origin.expires_at or "-",
    ]
