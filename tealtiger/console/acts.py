"""What the page can ask to have done. Each act is one operation, and answers with a sentence."""

from typing import Any

import msgspec
from msgspec import Struct

from tealtiger.audit.index import TrailIndex
from tealtiger.checks.account_names import sharer_text
from tealtiger.checks.referrals import ReferralError
from tealtiger.display import counted, dollars, printable, read_amount, read_arguments, read_labels
from tealtiger.names import check_name
from tealtiger.operations import freezing, reviewing
from tealtiger.operations.controls import Controls
from tealtiger.operations.freezing import Subject
from tealtiger.operations.notes import note_warnings
from tealtiger.store.writers import CommitInDoubt


class Act(Struct, tag_field="act", tag=str.lower, forbid_unknown_fields=True, kw_only=True):
    by: str
    confirmed: bool = False
    """The person has seen the `warnings`, and goes on."""

    def warnings(self, controls: Controls, index: TrailIndex) -> list[str]:
        return []

    def run(self, controls: Controls) -> str:
        raise NotImplementedError


class Freeze(Act):
    frozen: bool
    agent: str | None = None
    tool: str | None = None
    labels: dict[str, str] | None = None
    label: str = ""
    """As typed, in place of `labels`."""
    reason: str = ""

    def run(self, controls: Controls) -> str:
        labels = read_labels([each.strip() for each in self.label.split(",")]) if self.label else self.labels
        what = Subject(self.agent, self.tool or None, labels)
        act, done = (freezing.freeze, "Froze") if self.frozen else (freezing.unfreeze, "Lifted the freeze on")
        return " ".join([f"{done} {what}.", *act(controls, what, self.reason, self.by).warnings])


class SetBudget(Act):
    agent: str
    amount: str

    def run(self, controls: Controls) -> str:
        controls.set_budget(self.agent, amount := read_amount(self.amount), by=self.by)
        return f"The budget of {self.agent!r} is {'removed' if amount is None else f'now {dollars(amount)}'}."


class ResetBudget(Act):
    agent: str

    def run(self, controls: Controls) -> str:
        controls.reset_budget(self.agent, by=self.by)
        return f"The spend of {self.agent!r} starts from zero."


class SetLimit(Act):
    policy: str
    labels: dict[str, str]
    amount: str

    def run(self, controls: Controls) -> str:
        controls.set_limit(self.policy, self.labels, amount := read_amount(self.amount), by=self.by)
        now = "the policy's again" if amount is None else "changed"
        return f"The limit {self.policy!r}{sharer_text(self.labels)} is {now}."


class ResetLimit(Act):
    policy: str
    labels: dict[str, str]

    def run(self, controls: Controls) -> str:
        controls.reset_limit(self.policy, self.labels, by=self.by)
        return f"The count of {self.policy!r}{sharer_text(self.labels)} starts from zero."


class Forget(Act):
    labels: dict[str, str]

    def run(self, controls: Controls) -> str:
        count = controls.forget(labels=self.labels, by=self.by)
        return f"Removed {counted(count, 'record')}{sharer_text(self.labels)}."


class Rollback(Act):
    version: int

    def run(self, controls: Controls) -> str:
        pushed = controls.rollback_policies(self.version, by=self.by)
        return f"Pushed version {pushed.version}, which restores version {pushed.restores}."


class AcceptTool(Act):
    tool: str
    agent: str
    digest: str

    def run(self, controls: Controls) -> str:
        controls.accept_tool(self.tool, by=self.by, agent_id=self.agent, digest=self.digest)
        return f"Accepted the change to {self.tool!r}."


class Answer(Act, kw_only=True):
    note: str = ""

    def warnings(self, controls: Controls, index: TrailIndex) -> list[str]:
        return note_warnings(self.note, "The agent")


class Approve(Answer):
    id: str
    arguments: str | None = None
    """As typed: JavaScript would round a long number."""

    @property
    def edit(self) -> dict[str, Any] | None:
        return None if self.arguments is None else read_arguments(self.arguments)

    def warnings(self, controls: Controls, index: TrailIndex) -> list[str]:
        found = reviewing.review(controls.store, self.id, index.latest(), self.edit)
        return [*found.blocks, *found.cautions, *super().warnings(controls, index)]

    def run(self, controls: Controls) -> str:
        controls.resolve_refer(self.id, "ALLOW", by=self.by, note=self.note, arguments=self.edit)
        return "Approved. Its card will say when it has run."


class Reject(Answer):
    ids: list[str]

    def run(self, controls: Controls) -> str:
        rejected, others = reviewing.reject_many(controls, self.ids, self.by, self.note)
        if others and not rejected:
            raise ReferralError(f"Nothing was rejected. {others[0]}")
        rest = f" {len(others):,} had been answered or had ended. {others[0]}" if others else ""
        return f"Rejected {counted(len(rejected), 'referral')}.{rest}"


class Revoke(Answer):
    id: str

    def run(self, controls: Controls) -> str:
        controls.revoke_referral(self.id, by=self.by, note=self.note)
        return "Revoked. It will not run."


AnyAct = (
    Freeze
    | SetBudget
    | ResetBudget
    | SetLimit
    | ResetLimit
    | Forget
    | Rollback
    | AcceptTool
    | Approve
    | Reject
    | Revoke
)


def perform(act: Act, controls: Controls, index: TrailIndex) -> dict[str, object]:
    """It is `done`, or has `warnings` to confirm first, or is in `doubt` until the store answers."""
    check_name("Your name", act.by.strip())
    if (warnings := act.warnings(controls, index)) and not act.confirmed:
        return {"warnings": [printable(warning) for warning in warnings]}
    try:
        return {"done": printable(act.run(controls))}
    except CommitInDoubt as doubt:
        # The fate of one commit does not tell that of an act which takes several.
        if isinstance(act, Forget) or (isinstance(act, Reject) and len(act.ids) > 1):
            raise
        return {"doubt": msgspec.to_builtins(doubt.sent)}
