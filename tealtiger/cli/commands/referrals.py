from typing import Annotated, Any

import typer

from tealtiger.actions import EscalationReceipt
from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import Invocation, command
from tealtiger.display import json_lines, moment, read_arguments

app = typer.Typer(help="Review the actions that wait for a person.", no_args_is_help=True)

Id = Annotated[
    str,
    typer.Argument(
        metavar="ID", callback=lambda text: text.strip().lower(), help="As 'referrals list' shows it."
    ),
]
By = Annotated[str, typer.Option(help="Who decides. It is recorded as the approval_id.")]
Note = Annotated[str, typer.Option(help="Goes into the audit trail, and with a rejection to the agent.")]

_LABEL_WIDTH = 14


@command(app, "list")
def list_pending(invocation: Invocation) -> None:
    """List the pending referrals, oldest first."""
    with invocation.controls() as controls:
        receipts = controls.pending_referrals()
    if invocation.as_json:
        output.print_json(receipts)
    elif not receipts:
        output.say("No referrals are waiting.")
    else:
        rows = ([r.decision_id, r.human_readable_summary, moment(r.expires_at)] for r in receipts)
        output.print_table(["Id", "Request", "Expires"], rows, whole=["Id"])
        output.say("For a referral's arguments: tealtiger referrals show ID")


@command(app)
def show(invocation: Invocation, decision_id: Id) -> None:
    """Show one referral, with all of its arguments."""
    with invocation.controls() as controls:
        receipt = controls.get_referral(decision_id)
    if invocation.as_json:
        output.print_json(receipt)
    else:
        _print_receipt(receipt)


@command(app)
def approve(
    invocation: Invocation,
    decision_id: Id,
    by: By,
    note: Note = "",
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run the call with these, in place of all its own.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> ExitCode | None:
    """Show a referral and approve it. It runs once, at its agent's next turn."""
    edited = None if arguments is None else read_arguments(arguments)
    with invocation.controls() as controls:
        if not invocation.as_json:
            _print_receipt(controls.get_referral(decision_id))
            if edited is not None:
                _print_value("Edited to", edited)
            if output.can_ask() and not (yes or output.confirm("Approve this?")):
                return ExitCode.ANSWER_IS_NO
        controls.resolve_refer(decision_id, "ALLOW", by, note=note, arguments=edited)
    outcome = {"decision_id": decision_id, "resolution": "ALLOW", "approval_id": by}
    invocation.report(outcome, f"Approved {decision_id}.")
    return None


@command(app)
def deny(invocation: Invocation, decision_id: Id, by: By, note: Note = "") -> None:
    """Reject a referral. Its agent is told, with the note."""
    with invocation.controls() as controls:
        controls.resolve_refer(decision_id, "DENY", by, note=note)
    outcome = {"decision_id": decision_id, "resolution": "DENY", "approval_id": by}
    invocation.report(outcome, f"Rejected {decision_id}.")


def _print_receipt(receipt: EscalationReceipt) -> None:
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
    for label, text in fields.items():
        if text is not None:
            output.labelled(label.ljust(_LABEL_WIDTH), text)
    _print_value("Arguments", receipt.tool_arguments)


def _print_value(label: str, value: Any) -> None:
    for number, line in enumerate(json_lines(value)):
        output.labelled(("" if number else label).ljust(_LABEL_WIDTH), line)
