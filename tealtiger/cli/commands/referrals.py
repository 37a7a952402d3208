from functools import partial
from typing import Annotated, Any

import typer

from tealtiger.actions import EscalationReceipt
from tealtiger.checks.referrals import ReferralError
from tealtiger.checks.statuses import ReferralStatus
from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import LOGIN, By, Invocation, Label, Yes, command
from tealtiger.display import (
    counted,
    edits_text,
    json_lines,
    labels_text,
    moment,
    read_arguments,
    read_labels,
)
from tealtiger.operations.notes import note_warnings
from tealtiger.operations.referrals import PAGE
from tealtiger.operations.reviewing import reject_many, review
from tealtiger.operations.spending import by_agent, latest_decisions

app = typer.Typer(help="Review the actions that wait for a person.", no_args_is_help=True)


def _as_id(text: str) -> str:
    return text.strip().lower()


Id = Annotated[str, typer.Argument(metavar="ID", callback=_as_id, help="As 'referrals list' shows it.")]
Agent = Annotated[str | None, typer.Option(help="Only this agent's.")]
Note = Annotated[str, typer.Option(help="Goes into the audit trail, and to the agent.")]

_LABEL_WIDTH = 14


@command(app, "list")
def list_referrals(
    invocation: Invocation,
    approved: Annotated[
        bool, typer.Option("--approved", help="List those approved but not yet run.")
    ] = False,
    agent: Agent = None,
    label: Label = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=PAGE, help="The page's size.")] = PAGE,
    after: Annotated[
        str, typer.Option(metavar="ID", callback=_as_id, help="The last id of the page before.")
    ] = "",
) -> None:
    """List the pending referrals, oldest first."""
    labels = read_labels(label)
    with invocation.controls() as controls:
        listing = controls.approved_referrals if approved else controls.pending_referrals
        page = partial(listing, agent=agent, labels=labels)
        receipts = page(after=after, limit=limit)
        has_more = len(receipts) == limit and page(after=receipts[-1].decision_id, limit=1)
    if invocation.as_json:
        output.print_json(receipts)
    elif not receipts:
        output.say("No approvals are unused." if approved else "No referrals are waiting.")
    else:
        rows = ([r.decision_id, r.human_readable_summary, moment(r.expires_at)] for r in receipts)
        output.print_table(["Id", "Request", "Expires"], rows, whole=["Id"])
        if has_more:
            output.say(f"There are more. For the next page, add: --after {receipts[-1].decision_id}")
        output.say("For a referral's arguments: tealtiger referrals show ID")


@command(app)
def show(invocation: Invocation, decision_id: Id) -> None:
    """Show a referral that has yet to run, with all of its arguments."""
    with invocation.controls() as controls:
        receipt, standing = controls.get_referral(decision_id), controls.referral_status(decision_id)
    if invocation.as_json:
        output.print_json(receipt)
    else:
        _print_receipt(receipt, standing)


@command(app)
def status(invocation: Invocation, decision_id: Id) -> None:
    """Show how a referral stands, or how it ended."""
    with invocation.controls() as controls:
        standing = controls.referral_status(decision_id)
    if invocation.as_json:
        output.print_json(standing)
        return
    _print_fields(
        {
            "Referral": standing.decision_id,
            "Agent": standing.agent_id,
            "Tool": standing.tool_name,
            "Asked": moment(standing.issued_at),
            **_progress(standing),
        }
    )


@command(app)
def approve(
    invocation: Invocation,
    decision_id: Id,
    by: By = LOGIN,
    note: Note = "",
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run the call with these, in place of all its own.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Approve even if a freeze or a limit would block it now.")
    ] = False,
    yes: Yes = False,
) -> ExitCode | None:
    """Show a referral and approve it. It can then run once."""
    edited = None if arguments is None else read_arguments(arguments)
    with invocation.controls() as controls:
        found, cautions = review(
            controls.store, decision_id, by_agent(latest_decisions(controls.store)), edited
        )
        if found and not force:
            raise ValueError(f"Nothing was approved. {' '.join(found)} To approve all the same, add --force.")
        if not invocation.as_json:
            _print_receipt(controls.get_referral(decision_id), controls.referral_status(decision_id))
            if edited is not None:
                _print_value("Edited to", edited)
        output.warn([*found, *cautions, *note_warnings(note, "The agent")])
        if _declines(invocation, yes, "Approve this?"):
            return ExitCode.ANSWER_IS_NO
        controls.resolve_refer(decision_id, "ALLOW", by=by, note=note, arguments=edited)
    outcome = {"decision_id": decision_id, "resolution": "ALLOW", "approval_id": by}
    invocation.report(outcome, f"Approved {decision_id}.")
    return None


@command(app)
def deny(
    invocation: Invocation,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="One or more.")] = None,
    every: Annotated[bool, typer.Option("--all", help="All that wait, or all that match a filter.")] = False,
    agent: Agent = None,
    label: Label = None,
    by: By = LOGIN,
    note: Note = "",
    yes: Yes = False,
) -> ExitCode | None:
    """Reject referrals. Their agents are told, with the note."""
    if bool(ids) == every or (ids and (agent or label)):
        raise ValueError("Give either ids, or --all with any --agent or --label.")
    chosen = [_as_id(each) for each in ids or ()]
    with invocation.controls() as controls:
        page = partial(controls.pending_referrals, agent=agent, labels=read_labels(label))
        while every and (receipts := page(after=chosen[-1] if chosen else "")):
            chosen += [receipt.decision_id for receipt in receipts]
        output.warn(warnings := note_warnings(note, "The agent"))
        question = f"Reject {counted(len(chosen), 'referral')}?"
        if every and not output.agrees(question, yes):
            return ExitCode.ANSWER_IS_NO
        if ids and warnings and _declines(invocation, yes, question):
            return ExitCode.ANSWER_IS_NO
        rejected, others = reject_many(controls, chosen, by, note)
    if every or len(chosen) > 1:
        outcome = {"rejected": rejected, "not_pending": others, "approval_id": by}
        invocation.report(outcome, f"Rejected {counted(len(rejected), 'referral')}.")
        output.warn(others)
        return ExitCode.NOT_PENDING if others else None
    if others:
        raise ReferralError(others[0])
    invocation.report(
        {"decision_id": chosen[0], "resolution": "DENY", "approval_id": by}, f"Rejected {chosen[0]}."
    )
    return None


@command(app)
def revoke(invocation: Invocation, decision_id: Id, by: By = LOGIN, note: Note = "") -> None:
    """Withdraw an approval that has not run, or a pending referral."""
    with invocation.controls() as controls:
        controls.revoke_referral(decision_id, by=by, note=note)
    invocation.report({"decision_id": decision_id, "state": "revoked", "by": by}, f"Revoked {decision_id}.")
    output.warn(note_warnings(note, "The agent"))


def _declines(invocation: Invocation, yes: bool, question: str) -> bool:
    """For referrals that were named by id. A script is not asked, since it has said which it means."""
    return output.can_ask() and not (yes or invocation.as_json or output.confirm(question))


def _progress(standing: ReferralStatus) -> dict[str, str | None]:
    return {
        "Labels": labels_text(standing.labels) or None,
        "State": f"{standing.state}. {standing.reason}" if standing.reason else standing.state,
        "Answered by": standing.by,
        "Answered": moment(standing.resolved_at) if standing.resolved_at else None,
        "Edited": edits_text(standing.edited_arguments, standing.edited_numbers) or None,
        "Note": standing.note or None,
        "Revoked by": standing.revoked_by,
        "Ended": moment(standing.ended_at) if standing.ended_at else None,
        "Since asked": "A person wrote in the conversation." if standing.person_wrote else None,
    }


def _print_receipt(receipt: EscalationReceipt, standing: ReferralStatus) -> None:
    fields = {
        "Referral": receipt.decision_id,
        "Request": receipt.human_readable_summary,
        "Agent": receipt.agent_id,
        "Tool": receipt.tool_name,
        "Session": receipt.session,
        "Conversation": f"{receipt.conversation_id}, turn {receipt.turn_id}",
        "Group chat": receipt.group_chat_id,
        "Policies": ", ".join(receipt.policy_context["policy_ids"]),
        "Risk": f"{receipt.risk_score} ({', '.join(receipt.reason_codes)})",
        "Asked": moment(receipt.issued_at),
        "Expires": moment(receipt.expires_at),
    }
    _print_fields(fields | _progress(standing))
    _print_value("Arguments", receipt.tool_arguments)
    if receipt.injected:
        _print_value("Injected", receipt.injected)


def _print_fields(fields: dict[str, str | None]) -> None:
    for label, text in fields.items():
        if text is not None:
            output.labelled(label.ljust(_LABEL_WIDTH), text)


def _print_value(label: str, value: Any) -> None:
    for number, line in enumerate(json_lines(value)):
        output.labelled(("" if number else label).ljust(_LABEL_WIDTH), line)
