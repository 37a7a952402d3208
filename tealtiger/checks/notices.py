"""What a model is told of a reviewer's answer."""

import json

from tealtiger.actions import Action, Decision, Violation
from tealtiger.checks.referrals import Referral, exact_text
from tealtiger.detect import scrub

APPROVED = "[GOVERNANCE APPROVED]"
_MAX_KEPT = 2000


def rejection(referral: Referral) -> Violation:
    what = "revoked" if referral.revoked_by else "rejected"
    return Violation(
        "approval", "deny", "REFER_DENIED", f"A reviewer {what} this. {referral.note}".strip(), 70
    )


def rejected(referral: Referral) -> str:
    decision = Decision(referral.id, Action(referral.kind, referral.actor), row=referral.request)
    decision.conclude([rejection(referral)])
    return decision.denial


def delivery(referral: Referral, decision: Decision) -> str:
    if not decision.allowed:
        return decision.denial
    what = f"Result of {referral.request.tool}" if referral.tool else f"Message from {referral.actor.agent}"
    content = decision.payload if isinstance(decision.payload, str) else exact_text(decision.payload)
    return f"{APPROVED} {what}: {content}"


def runs_now(referral: Referral) -> str:
    return f"{_answer(referral)} It runs now. Do not call it again. Tell the user the result."


def goes_on() -> str:
    return f"{APPROVED} A reviewer has approved what was waiting. Go on."


def has_run(referral: Referral) -> str:
    """It is stored after the arguments are erased, so it is scrubbed."""
    return f"{scrub(_answer(referral))[:_MAX_KEPT]} It has been run. Do not call it again."


def may_run(referral: Referral) -> str:
    """A person has written since the call was referred, and may have called it off."""
    arguments = f"exactly these arguments: {_readable(referral.for_model)}"
    if referral.is_redacted:
        arguments = "the same arguments as before" + (", but for those changes" if referral.edited else "")
    return (
        f"{_answer(referral)} It has NOT run yet. If the user has cancelled or changed the request, do not"
        f" call it. Otherwise call {referral.request.tool} now, with {arguments}"
    )


def _answer(referral: Referral) -> str:
    text = f"{APPROVED} A reviewer approved the call to {referral.request.tool}."
    if referral.edited:
        arguments = json.loads(referral.for_model)
        changed = json.dumps(
            {name: arguments[name] for name in referral.edited_arguments if name in arguments}
        )
        text += f" The reviewer changed its arguments, and that is final: {_readable(changed)}."
    return f"{text} The reviewer's note: {referral.note}" if referral.note else text


def _readable(text: str) -> str:
    return json.dumps(json.loads(text), ensure_ascii=False).encode(errors="backslashreplace").decode()
