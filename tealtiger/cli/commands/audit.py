import sys
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from tealtiger.actions import Kind
from tealtiger.audit import search
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.verify import Verification, verify_export
from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import Invocation, command
from tealtiger.display import counted, dollars, grounds, moment, read_time, verdict
from tealtiger.operations.freezing import name_warnings
from tealtiger.storage import Backend

app = typer.Typer(help="Read, export, verify and prune the audit trail.", no_args_is_help=True)

EntryKind = Literal[Kind, "model_result", "freeze", "budget", "referral", "audit"]
_TIME = "such as 2026-05-31T14:00 (UTC), or an age such as 12h or 30d"


@command(app)
def tail(
    invocation: Invocation,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many entries.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new entries.")] = False,
    agent: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only this tool.")] = None,
    action: Annotated[
        Literal["allow", "deny", "refer", "modify"] | None,
        typer.Option(case_sensitive=False, help="Only this verdict."),
    ] = None,
    kind: Annotated[
        EntryKind | None,
        typer.Option(
            case_sensitive=False, metavar="KIND", help="Only this kind, such as tool_call or freeze."
        ),
    ] = None,
    code: Annotated[str | None, typer.Option(help="Only with this reason code.")] = None,
    session: Annotated[str | None, typer.Option(help="Only this session.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation.")] = None,
    decision: Annotated[str | None, typer.Option(help="Only this decision, and what it led to.")] = None,
    since: Annotated[str | None, typer.Option(help=f"Only from this time on, {_TIME}.")] = None,
) -> None:
    """Show the newest entries, oldest first. With --json, one object a line."""
    with invocation.controls() as controls:
        wanted = search.Filter(
            0 if since is None else int(read_time(since, controls.store.now()).timestamp() * 1000),
            agent=agent,
            tool=tool,
            action=action,
            kind=kind,
            code=code,
            session=session,
            conversation=conversation,
            decision=decision,
        )
        with output.progress("Searching", len(controls.audit_trail)) as progress:
            found = search.search(controls.store.backend, wanted, lines, progress=progress)
        for hit in reversed(found.hits):
            _print_hit(invocation, hit)
        if follow:
            import asyncio

            asyncio.run(_follow(invocation, controls.store.backend, wanted, found.searched.stop))
        elif lines and not found.hits:
            output.tell("No entries match.")
            output.warn(name_warnings(controls, agent) if agent else [])


async def _follow(invocation: Invocation, backend: Backend, wanted: search.Filter, start: int) -> None:
    sys.stdout.flush()
    async for hit in search.follow(backend, wanted, start):
        _print_hit(invocation, hit)
        sys.stdout.flush()


def _print_hit(invocation: Invocation, hit: search.Hit) -> None:
    entry = hit.entry
    if invocation.as_json:
        output.print_json({**msgspec.to_builtins(entry), "position": hit.position})
    else:
        output.labelled(f"{moment(entry.timestamp_ms)} {verdict(entry):6} ", _describe(entry), entry.action)


def _describe(entry: AuditEntry) -> str:
    """Names are quoted, so that one cannot pass for the words after it."""
    teec = entry.teec
    parts = [
        f"{entry.action_kind:12} {teec.execution_outcome:8} {entry.agent_id!r}",
        entry.tool_name and repr(entry.tool_name),
        dollars(entry.cost_tracked) if entry.cost_tracked else None,
        teec.approval_id and f"by {teec.approval_id!r}",
        ",".join(entry.reason_codes),
        grounds(entry),
        # The model's denial line and a referral go by this id.
        f"({entry.decision_id})" if entry.action in ("DENY", "REFER") else None,
    ]
    return " ".join(part for part in parts if part)


@command(app)
def export(
    invocation: Invocation,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the whole trail as JSON lines."""
    if file.exists() and not (force and file.is_file()):
        raise ValueError(f"{file} exists. Choose another name, or replace a regular file with --force.")
    if not file.parent.is_dir():
        raise ValueError(f"There is no folder {file.parent}.")
    with invocation.controls() as controls, output.progress("Exporting", len(controls.audit_trail)) as bar:
        count = controls.export_audit_trail(file, progress=bar)
    invocation.report({"file": str(file), "entries": count}, f"Wrote {_entries(count)} to {file}.")


@command(app)
def verify(
    invocation: Invocation,
    file: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help="An export. Default: the store.")
    ] = None,
    checkpoint: Annotated[str | None, typer.Option(help="One that an earlier verification printed.")] = None,
) -> ExitCode:
    """Prove that no entry was changed, removed or moved, and print a new checkpoint."""
    result = _verification(invocation, file, checkpoint)
    if invocation.as_json:
        output.print_json(result)
    elif result.ok:
        output.say(f"The trail is whole: {_entries(result.entries)}.")
        output.say(f"Checkpoint: {result.checkpoint}")
    else:
        output.say(f"The trail breaks at position {result.position}. {result.problem}")
    return ExitCode.DONE if result.ok else ExitCode.ANSWER_IS_NO


def _verification(invocation: Invocation, file: Path | None, checkpoint: str | None) -> Verification:
    if file is not None:
        key = invocation.settings().audit_key
        with output.progress("Verifying", None) as bar:
            return verify_export(file, audit_key=key, checkpoint=checkpoint, progress=bar)
    with invocation.controls() as controls, output.progress("Verifying", len(controls.audit_trail)) as bar:
        return controls.verify_audit_trail(checkpoint, progress=bar)


@command(app)
def prune(
    invocation: Invocation,
    before: Annotated[str | None, typer.Option(help=f"Drop what is older than this time, {_TIME}.")] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Keep this many of the newest entries.")] = None,
    past_break: Annotated[
        bool, typer.Option("--past-break", help="Also drop entries that do not verify, and record that.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> ExitCode | None:
    """Drop old entries for good. The pruning is itself recorded, and the rest still verifies."""
    if before is None and keep is None:
        raise ValueError("Say what to drop, with --before, --keep or both.")
    if not (yes or output.can_ask()):
        raise ValueError("Pruning cannot be undone. With nobody to ask, it needs --yes.")
    with invocation.controls() as controls:
        cutoff = None if before is None else read_time(before, controls.store.now())
        older = f" before {moment(cutoff.timestamp() * 1000)}" if cutoff else ""
        spared = f", apart from the newest {keep:,}" if keep else ""
        if not (yes or output.confirm(f"Drop all entries{older}{spared}?")):
            return ExitCode.ANSWER_IS_NO
        with output.progress("Pruning", len(controls.audit_trail)) as bar:
            count = controls.prune_audit_trail(before=cutoff, keep=keep, past_break=past_break, progress=bar)
    invocation.report({"pruned": count}, f"Pruned {_entries(count)}.")
    return None


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")
