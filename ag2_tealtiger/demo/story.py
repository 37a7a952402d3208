"""Tells what happened, from the shared audit trail and the channel's log."""

import os
from collections.abc import Callable, Sequence

from ag2.network import Envelope
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ag2_tealtiger import AuditEntry, GovernanceAction, TealTigerGuard
from ag2_tealtiger.demo.team import ALLOWED_TOOLS, SESSION, TEAM, DemoError, Setup
from ag2_tealtiger.v1.network.envelopes import body_of, has_body
from ag2_tealtiger.v1.network.signatures import TurnStatus, status_of
from tealtiger.display import dollars, printable

_COLOURS = {
    "says": "",
    "ALLOWED": "bold green",
    "DENIED": "bold red",
    "SKIPPED": "bold yellow",
    "WARNING": "bold yellow",
    "CLOSED": "bold red",
    "runs": "bold cyan",
}


class Story:
    def __init__(self, guard: TealTigerGuard, setup: Setup) -> None:
        self._guard = guard
        self._setup = setup
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 110
        self._entries_told = 0
        self._envelopes_told = 0

    def introduce(self) -> None:
        setup = self._setup
        given_store = f"{setup.backend.partition(':')[0]}, in the new namespace {setup.namespace}"
        self.heading("A governed AG2 group chat, with one process for each agent")
        self._fact("Store", "a temporary SQLite file" if setup.is_temporary else given_store)
        self._fact("Model", setup.model or "scripted, and priced as gpt-4o")
        self._fact("Policies", f"only {', '.join(ALLOWED_TOOLS)}; no card numbers or SSNs")
        self._fact("Budget", f"{dollars(setup.budget)}, shared by the team")

    def cast(self, process_ids: dict[str, int]) -> None:
        everyone = {"hub": os.getpid(), **process_ids}
        self._fact("Processes", ", ".join(f"{name} {pid}" for name, pid in everyone.items()))
        self._console.print()

    def heading(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold")

    def catch_up(self, log: list[Envelope], name_for: Callable[[str], str]) -> None:
        for entry in self._guard.audit_trail[self._entries_told :]:
            self._entries_told += 1
            self._tell(entry)
        for envelope in log[self._envelopes_told :]:
            self._envelopes_told += 1
            if has_body(envelope) and status_of(envelope) is TurnStatus.SPOKE:
                self._line(name_for(envelope.sender_id), "says", body_of(envelope))

    def command(self, arguments: Sequence[str], process_id: int) -> None:
        self._line("operator", "runs", f"tealtiger {' '.join(arguments)}  (process {process_id})")

    def turn(self, ruling: AuditEntry) -> None:
        if ruling.action is GovernanceAction.DENY:
            self._line(ruling.agent_id, "SKIPPED", _grounds(ruling))

    def close(self, reason: str) -> None:
        self._line("hub", "CLOSED", reason)

    def summarize(self, bill: float) -> None:
        entries = list(self._guard.audit_trail)
        table = Table("agent", box=box.SIMPLE_HEAD, show_edge=False)
        for column in ("model calls", "tools allowed", "tools denied", "turns lost", "spent"):
            table.add_column(column, justify="right")
        for name in TEAM:
            own = [entry for entry in entries if entry.agent_id == name]
            table.add_row(name, *map(str, _counts(own)), dollars(sum(entry.cost_tracked for entry in own)))
        self.heading("Audit summary")
        self._console.print(table)
        self._console.print()
        spent = f"{dollars(self._guard.session_spend(SESSION))} of {dollars(self._setup.budget)}"
        self._fact("Spent", spent if self._setup.model else f"{spent}; the model billed {dollars(bill)}")
        verification = self._guard.verify_audit_trail()
        if not verification.ok:
            raise DemoError(
                f"The audit trail breaks at entry {verification.position}: {verification.problem}"
            )
        self._fact("Trail", f"{verification.entries} entries, hash chain verified")

    def _tell(self, entry: AuditEntry) -> None:
        is_denied = entry.action is GovernanceAction.DENY
        if "BUDGET_WARNING" in entry.reason_codes:
            self._line("budget", "WARNING", entry.reason)
        elif is_denied and entry.action_kind != "speaker":
            what = entry.tool_name or entry.action_kind.replace("_", " ")
            self._line(entry.agent_id, "DENIED", f"{what}: {_grounds(entry)}")
        elif entry.action_kind == "tool_call":
            self._line(entry.agent_id, "ALLOWED", str(entry.tool_name))

    def _fact(self, name: str, text: str) -> None:
        self._row(Text(f"  {name:<10}", "dim"), text)

    def _line(self, who: str, what: str, text: str) -> None:
        self._row(Text.assemble(f"  {who:<10}", (f"{what:<8}", _COLOURS[what])), text)

    def _row(self, lead: Text, text: str) -> None:
        lines = Text(printable(text)).wrap(self._console, max(20, self._console.width - len(lead) - 1))
        for number, line in enumerate(lines):
            line.rstrip()
            self._console.print(" " * len(lead) if number else lead, line, soft_wrap=True)


def _grounds(entry: AuditEntry) -> str:
    return f"{entry.reason} ({', '.join(entry.reason_codes)})"


def _counts(entries: list[AuditEntry]) -> tuple[int, ...]:
    def count(kind: str, outcome: str) -> int:
        judged = (entry for entry in entries if "ALL_SPEAKERS_DENIED" not in entry.reason_codes)
        return sum((entry.action_kind, entry.teec.execution_outcome) == (kind, outcome) for entry in judged)

    turns_lost = count("speaker", "blocked") + count("model_call", "blocked")
    return (
        count("model_call", "allowed"),
        count("tool_call", "allowed"),
        count("tool_call", "blocked"),
        turns_lost,
    )
