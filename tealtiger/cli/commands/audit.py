import json
import sys
import time
from pathlib import Path
from typing import Annotated, Literal, cast

import msgspec
import typer

from tealtiger.actions import Kind
from tealtiger.audit import search
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.filter import Filter, Question
from tealtiger.audit.verify import Verification, verify_export
from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import LOGIN, By, Invocation, Label, Yes, command, sliceable, time_option
from tealtiger.display import (
    counted,
    dollars,
    done_by,
    grounds,
    is_unenforced,
    moment,
    policies_of,
    read_labels,
    verdict,
)
from tealtiger.operations.freezing import name_warnings
from tealtiger.store.store import Store

app = typer.Typer(help="Read, export, verify and prune the audit trail.", no_args_is_help=True)

EntryKind = Literal[Kind, "model_result", "freeze", "budget", "referral", "audit", "policy"]
_TIME = "such as 2026-05-31T14:00 (UTC), or an age such as 12h or 30d"


Agent = Annotated[str | None, typer.Option(help="Only this agent.")]
Tool = Annotated[str | None, typer.Option(help="Only this tool.")]
Verdict = Annotated[
    Literal["allow", "deny", "refer", "modify"] | None,
    typer.Option(case_sensitive=False, help="Only this verdict."),
]
OfKind = Annotated[
    EntryKind | None,
    typer.Option(
        "--kind", case_sensitive=False, metavar="KIND", help="Only this kind, such as tool_call or freeze."
    ),
]
Code = Annotated[str | None, typer.Option(help="Only with this reason code.")]
Policy = Annotated[str | None, typer.Option(help="Only where the policy with this id objected.")]
Session = Annotated[str | None, typer.Option(help="Only this session.")]
Conversation = Annotated[str | None, typer.Option(help="Only this conversation.")]
DecisionId = Annotated[str | None, typer.Option(help="Only this decision, and what it led to.")]
Since = Annotated[str | None, typer.Option(help=f"Only from this time on, {_TIME}.")]
Until = Annotated[str | None, typer.Option(help="Only before this time.")]


def _question(
    now_ms: int, label: list[str] | None, since: str | None, until: str | None, **values: str | None
) -> Question:
    start = None if since is None else time_option("--since", since, now_ms)
    stop = None if until is None else time_option("--until", until, now_ms)
    return cast(Question, {**values, "labels": read_labels(label), "since": start, "until": stop})


@command(app)
def tail(
    invocation: Invocation,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=0, callback=sliceable, help="How many entries.")
    ] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new entries.")] = False,
    agent: Agent = None,
    tool: Tool = None,
    action: Verdict = None,
    kind: OfKind = None,
    code: Code = None,
    policy: Policy = None,
    label: Label = None,
    session: Session = None,
    conversation: Conversation = None,
    decision: DecisionId = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Show the newest entries, oldest first. With --json, one object a line."""
    with invocation.controls() as controls:
        question = _question(
            controls.store.now(),
            label,
            since,
            until,
            agent=agent,
            tool=tool,
            action=action,
            kind=kind,
            code=code,
            policy=policy,
            session=session,
            conversation=conversation,
            decision=decision,
        )
        wanted = Filter(**question)
        with output.progress("Searching", len(controls.audit_trail)) as progress:
            found = search.search(controls.store.backend, wanted, lines, progress=progress)
        for hit in reversed(found.hits):
            _print_entry(invocation, hit.entry)
        if follow:
            _follow(invocation, controls.store, wanted, after=found.searched.stop - 1)
        elif lines and not found.hits:
            output.tell("No entries match.")
            output.warn(name_warnings(controls, agent) if agent else [])


def _follow(invocation: Invocation, store: Store, wanted: Filter, after: int) -> None:
    """With no event loop, since Ctrl-C inside one of its callbacks prints a traceback."""
    from tealtiger.audit.follow import Follower  # It imports asyncio, which is slow.

    follower = Follower(store, wanted, after)
    sys.stdout.flush()
    while True:
        entries, pause = follower.poll()
        for entry in entries:
            _print_entry(invocation, entry)
        sys.stdout.flush()
        time.sleep(pause)


def _print_entry(invocation: Invocation, entry: AuditEntry) -> None:
    if invocation.as_json:
        output.print_json(msgspec.to_builtins(entry))
    else:
        output.labelled(f"{moment(entry.timestamp_ms)} {verdict(entry):6} ", _describe(entry), entry.action)


def _describe(entry: AuditEntry) -> str:
    """Names are quoted, so that one cannot pass for the words after it."""
    teec, by, policies = entry.teec, done_by(entry), policies_of(entry)
    parts = [
        f"{entry.action_kind:12} {teec.execution_outcome:8} {entry.agent_id!r}",
        entry.tool_name and repr(entry.tool_name),
        f"in {entry.mode}, so not enforced:" if is_unenforced(entry) else None,
        " ".join(f"{name}={value!r}" for name, value in entry.labels.items()),
        dollars(entry.cost_tracked) if entry.cost_tracked else None,
        by and f"by {by!r}",
        " ".join(f"{name!r}={value!r}" for name, value in entry.metadata.get("arguments", {}).items()),
        ",".join(entry.reason_codes),
        policies and f"policy {', '.join(map(repr, policies))}:",
        grounds(entry),
        # The model's denial line and a referral go by this id.
        f"({entry.decision_id})" if entry.action in ("DENY", "REFER") else None,
    ]
    return " ".join(str(part) for part in parts if part)


@command(app)
def export(
    invocation: Invocation,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    agent: Agent = None,
    tool: Tool = None,
    action: Verdict = None,
    kind: OfKind = None,
    code: Code = None,
    policy: Policy = None,
    label: Label = None,
    session: Session = None,
    conversation: Conversation = None,
    decision: DecisionId = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write the trail, or the entries that match, as JSON lines that `verify` can check."""
    if file.exists() and not (force and file.is_file()):
        raise ValueError(f"{file} exists. Choose another name, or replace a regular file with --force.")
    if not file.parent.is_dir():
        raise ValueError(f"There is no folder {file.parent}.")
    with invocation.controls() as controls, output.progress("Exporting", len(controls.audit_trail)) as bar:
        question = _question(
            controls.store.now(),
            label,
            since,
            until,
            agent=agent,
            tool=tool,
            action=action,
            kind=kind,
            code=code,
            policy=policy,
            session=session,
            conversation=conversation,
            decision=decision,
        )
        count = controls.export_audit_trail(file, progress=bar, **question)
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
        what = "trail" if result.filter is None else f"export for {json.dumps(result.filter)}"
        output.say(f"The {what} is whole: {_entries(result.entries)}.")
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
    yes: Yes = False,
    by: By = LOGIN,
) -> ExitCode | None:
    """Drop old entries for good. The pruning is itself recorded, and the rest still verifies."""
    if before is None and keep is None:
        raise ValueError("Say what to drop, with --before, --keep or both.")
    with invocation.controls() as controls:
        cutoff = None if before is None else time_option("--before", before, controls.store.now())
        older = f" before {moment(cutoff.timestamp() * 1000)}" if cutoff else ""
        spared = f", apart from the newest {keep:,}" if keep else ""
        if not output.agrees(f"Drop all entries{older}{spared}?", yes):
            return ExitCode.ANSWER_IS_NO
        with output.progress("Pruning", len(controls.audit_trail)) as bar:
            count = controls.prune_audit_trail(
                before=cutoff, keep=keep, past_break=past_break, by=by, progress=bar
            )
    invocation.report({"pruned": count}, f"Pruned {_entries(count)}.")
    return None


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")
