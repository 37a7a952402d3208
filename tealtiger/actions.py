"""The model: an action, the policies' verdict on it, the decision, and the row that records it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Literal, get_args

import msgspec
import uuid_utils
from msgspec import UNSET, Struct

from tealtiger.usage import ModelRequest, TextSize

Kind = Literal[
    "tool_call", "tool_result", "message", "model_call", "speaker", "context_change", "tool_description"
]
Effect = Literal["deny", "refer", "redact", "tokenize", "flag"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)
"""The strongest first."""
Outcome = Literal["executed", "failed", "cancelled", "cached"]
Labels = tuple[tuple[str, str], ...]
"""Names and values, such as `("user", "u-17")`, sorted by name."""
Period = Literal["hour", "day", "week", "month"]
TrustLevel = Literal["untrusted", "unverified", "verified", "trusted"]
TRUST_LEVELS: tuple[TrustLevel, ...] = get_args(TrustLevel)
"""The least first. Stored records hold positions in it."""
WINDOW_SLICES = 64
"""A limit's window is counted in this many slices of time."""
EVERYONE = "*"
"""In place of an agent's name."""


class GovernanceMode(StrEnum):
    """Whether a guard acts on its policies. A freeze blocks in every mode. Members equal their names."""

    OBSERVE = "OBSERVE"
    """Record actions, their cost and the kinds of sensitive data in them. Nothing is judged."""
    MONITOR = "MONITOR"
    """Also record the verdict that ENFORCE would act on, but let the action go on unchanged."""
    ENFORCE = "ENFORCE"
    """Deny, refer or redact as the policies and budgets say."""


class GovernanceAction(StrEnum):
    """A verdict on an action. DENY beats REFER, which beats MODIFY. Members equal their names."""

    ALLOW = "ALLOW"
    """The action goes on as it is."""
    DENY = "DENY"
    """The action does not happen."""
    MODIFY = "MODIFY"
    """The action goes on with sensitive values redacted or replaced by placeholders."""
    REFER = "REFER"
    """The action waits for a person to approve it."""


class Actor(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Who acts, and where."""

    agent: str
    """The agent's name."""
    session: str = "default"
    """The session's name."""
    conversation: str = "default"
    """The conversation's name, or the id that the guard gave it."""
    turn: int = 0
    role: str = "agent"
    group_chat: str | None = None
    parent_conversation: str | None = None
    context: str | None = None
    """The TealState context that this agent shares with others, if any."""
    labels: Labels = ()
    """The request's labels, as pairs of name and value."""
    outer_conversation: str | None = None
    """For a nested chat: the outermost one, whose placeholders it shares."""


class ToolFacts(Struct, frozen=True):
    """What only an adapter knows of a call. It is asked for when a reviewer may be involved."""

    exists: bool = True
    fault: str | None = None
    """Why the tool would refuse the arguments. It quotes none of them."""
    is_checked: bool = False
    """The tool's own validation gave `fault`, so its schema need not be consulted."""
    injected: Mapping[str, Mapping[Any, Any]] = {}
    """What the program gives the tool besides its arguments, by source and then by name."""


class Action(Struct):
    """Something that an agent is about to do or receive, as a policy sees it."""

    kind: Kind
    """What it is, such as `tool_call`, `tool_result` or `message`."""
    actor: Actor
    """Who acts. For a tool call, this is the agent that proposed it."""
    tool: str | None = None
    """The tool's name, or None if no tool is involved."""
    payload: Any = None
    """A call's arguments as they will really run, a tool's result or error, or a message's content."""
    executor: str | None = None
    """The agent that would run a tool, when it is not the actor. Its freeze blocks the call too."""
    call_id: str | None = None
    proposed: Any = None
    """A call's arguments as the model wrote them, when they differ from `payload`."""
    plumbing: bool = False
    """The tool is AG2's own, such as a handoff. An allowlist need not name it."""
    recipient: str | None = None
    """Who gets a referred message once it is approved, at their next model call. Default: the actor."""
    request: ModelRequest | None = None
    resumable: bool = False
    """This model call is the agent's own turn, so resolved referrals may take its place."""
    call: "Decision | None" = None
    """For a tool result: the decision that let the tool run."""
    outcome: Outcome = "executed"
    recalled: bool = False
    """It is from history that was supplied up front. Policies apply, but its author's freeze does not."""
    works_for: tuple[str, ...] = ()
    """The agents that handed the actor its work, the first one first. The freeze of each blocks it."""
    bound_by: tuple[str, ...] = ()
    """Those of them whose policies and budgets bind the actor, as well as its own."""
    approved: bool = False
    """This process saw a reviewer approve this content, and judges it again. It is not referred anew."""
    from_person: bool = False
    """It is a message that a person has just written, and not history or an automatic reply."""
    follows_person: bool = False
    """It is a model call whose request ends with a person's message."""
    tool_facts: Callable[[Any], ToolFacts] | None = None
    """Takes the arguments as they were proposed."""
    convert: Callable[[Any], Any] | None = None
    """Makes a `payload` of proposed arguments, for when placeholders in them have been replaced."""
    delegates: bool = False
    """The tool hands its arguments to another agent in this conversation, so they may hold placeholders."""
    persons_words: str | None = None
    """What a person is known to have written of a message. By default, all of it if `from_person`."""
    outer: tuple[Actor, ...] = ()
    """One for each conversation that the actor's is nested in. A person may write in any of them."""


class Violation(Struct, frozen=True, gc=False):
    """One objection to an action. A policy makes one with `self.violation`, and never quotes data in it."""

    policy_id: str
    effect: Effect
    code: str
    reason: str
    risk: int
    retry_after: float = 0.0
    """Seconds until the objection may have lapsed."""
    patience: float = 0.0
    """How long the action may wait for that, in all."""
    advice: str = ""
    """For the operator. It goes to the entry, and not to the conversation."""


Objections = Violation | list[Violation] | None


class Limit(Struct, frozen=True):
    """The most that may be used of something, who shares that, and for how long. Operators read it stored."""

    SHORT_FORMS: ClassVar = ((("agent",), None), (("session",), None), ((), "day"))
    """The `per` and `period` of `max_per_agent`, `max_per_session` and `max_per_day`."""

    policy_id: str
    effect: Effect
    measure: Literal["dollars", "calls", "total"]
    most: int
    """In the units of `money.UNITS`."""
    per: tuple[str, ...]
    """Each of `agent`, `session`, `conversation` or a label's name. With none, everyone shares it."""
    period: Period | None = None
    window_seconds: float = 0.0
    """With neither a period nor a window, it lasts until it is reset."""
    agents: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    """From `globs`. It counts only what these agents and tools use."""
    patience: float = 0.0
    """How long a call may wait for it to have room."""
    argument: str = ""
    """The path of what a total adds up."""
    counted_as: str = ""
    """Names its accounts: its policy's own id, or else what it selects."""
    is_per_request: bool = False

    @staticmethod
    def globs(chosen: Iterable[str] | None, excepted: Iterable[str] | None) -> tuple[str, ...]:
        return (*(chosen or ()), *(f"!{glob}" for glob in excepted or ()))

    @property
    def is_short_form(self) -> bool:
        return self.measure == "dollars" and (self.per, self.period) in self.SHORT_FORMS

    def failure(self, code: str, reason: str) -> Violation:
        """It cannot count the action, which no reviewer could put right."""
        return Violation(self.policy_id, "flag" if self.effect == "flag" else "deny", code, reason, 80)


class Charge(Struct, frozen=True):
    """Where an action's cost is counted, and the most that it is expected to be."""

    accounts: tuple[str, ...]
    limits: tuple[tuple[Limit, str], ...]
    """Each with the account that it bounds."""
    amount: int = 0
    """A tool's cost, or a model call's worst case where a limit needs that."""
    reserved: int = 0
    """What is set aside under enforced limits."""
    estimate: int = 0
    """What is charged if the process dies in the call."""
    cap: int | None = None
    """The output tokens that `amount` covers, if the provider must be told to stop there."""
    text: TextSize | None = None
    """What the quote was made from."""

    @property
    def held(self) -> bool:
        """Whether the call has a hold in the store, under its decision's id."""
        return self.estimate > 0


class Counted(Struct, frozen=True):
    """What a call added to limits on calls and totals, which it gives back if it never starts."""

    reset_ms: int
    """Of the namespace's last reset before it."""
    amounts: dict[str, int]
    """By account."""
    buckets: dict[str, tuple[str, int]]
    """By window: the version of its first write, and the end of the bucket that holds the call."""


class Verdict(Struct, gc=False):
    """What the policies say of an action, as far as they can without the store."""

    encoded: bytes = b""
    """The payload as JSON with sorted keys."""
    violations: tuple[Violation, ...] = ()
    findings: tuple[str, ...] = ()
    """The categories of PII and secrets in the payload."""
    redacted: Any = UNSET
    """The payload after redaction, when a redacting policy matched."""
    limits: tuple[Limit, ...] = ()
    stateful: tuple[str, ...] = ()
    """The ids of the other policies that apply and need the store."""
    needs_store: bool = False
    """One of those could block the action, so it may not go on while the store is down."""


def strongest(violations: Sequence[Violation]) -> GovernanceAction:
    """Deny beats refer beats redact beats allow, whatever the order."""
    effects = {violation.effect for violation in violations}
    if "deny" in effects:
        return GovernanceAction.DENY
    if "refer" in effects:
        return GovernanceAction.REFER
    return GovernanceAction.MODIFY if effects & {"redact", "tokenize"} else GovernanceAction.ALLOW


class ApprovedCall(Struct, frozen=True):
    call_id: str
    tool: str
    arguments: Any


class Resumed(Struct):
    """What resolved referrals bring to an agent's turn. The adapter takes the fields in order."""

    notices: list[str] = []
    """Add each to the conversation as a user message: rejections, and approved messages and results."""
    calls: list[ApprovedCall] = []
    """If any, answer the model call with these tool calls."""
    reply: str | None = None
    """Else if set, answer the model call with this text. Else ask again for the model call."""


@dataclass(frozen=True, slots=True)
class EscalationReceipt:
    """An action that was referred to a person, with what they need to approve or reject it."""

    decision_id: str
    """The referral's id. Pass it to `resolve_refer`, `referral_status` and `resume`."""
    agent_id: str
    """The name of the agent that asked."""
    tool_name: str | None
    """The tool that was called, or None for a message."""
    tool_arguments: dict[str, Any]
    """The arguments, not redacted. For a message or a tool's result, this is `{"content": ...}`."""
    conversation_id: str
    """The conversation in which the action will run."""
    turn_id: int
    """The number of the turn in which the agent asked."""
    group_chat_id: str | None
    """The group chat that the agent was in, if any."""
    risk_score: int
    """The highest risk, from 0 to 100, of the policies that objected."""
    reason_codes: list[str]
    """Why it was referred, as reason codes."""
    human_readable_summary: str
    """Who asks for what and why it was referred, in words for the reviewer."""
    policy_context: dict[str, Any]
    """The `policy_ids` that objected, and the `policy_digest` of the set that they belong to."""
    issued_at: int
    """When it was referred, in milliseconds since 1970."""
    expires_at: int
    """When it expires if it has not run, in milliseconds since 1970."""
    action_kind: str
    """What was referred, such as `tool_call`, `tool_result` or `message`."""
    session: str
    """The session in which the action will run."""
    labels: dict[str, str] = field(default_factory=dict)
    """The labels of the request, such as `{"user": "u-17"}`."""
    injected: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the program gives the tool besides its arguments, such as `{"variables": {"to": ...}}`."""


HASH_LENGTH = 32
"""A stored line is this many hex digits of chain hash, then its row as a JSON array."""


class Row(Struct, array_like=True, omit_defaults=True, gc=False):
    """The order of these fields is the stored format: add only at the end. Rare ones come last."""

    decision_id: str
    kind: str
    actor: Actor
    action: GovernanceAction = GovernanceAction.ALLOW
    outcome: str = "executed"
    source: str = "operator"
    policy_digest: str = ""
    evaluation_us: int = 0
    cumulative_cost: int = 0
    tool: str | None = None
    params_hash: str | None = None
    argument_types: dict[str, str] | None = None
    correlation_id: str | None = None
    timestamp_ms: int = 0
    mode: GovernanceMode = GovernanceMode.ENFORCE
    writer: str = ""
    index: int = 0
    follows: int = 0
    """Where the writer's previous entry is, which ties the chains to one order. 0: just before."""
    cost: int = 0
    findings: tuple[str, ...] = ()
    reason: str = ""
    codes: tuple[str, ...] = ()
    risk: int = 0
    policy_ids: tuple[str, ...] = ()
    approval_id: str | None = None
    trace_id: str | None = None
    metadata: dict[str, Any] | None = None


def has_labels(labels: Iterable[tuple[str, str]], wanted: Labels) -> bool:
    return set(labels).issuperset(wanted)


def new_id() -> str:
    return str(uuid_utils.uuid7())


def event(kind: str, actor: Actor, code: str, reason: str, **fields: Any) -> Row:
    """The row for something that happened, as opposed to an action that was judged."""
    return Row(new_id(), kind, actor, codes=(code,), reason=reason, **fields)


def operators_act(kind: str, actor: Actor, code: str, reason: str, by: str | None, **fields: Any) -> Row:
    metadata = None if by is None else {"by": by}
    return event(
        kind, msgspec.structs.replace(actor, role="operator"), code, reason, metadata=metadata, **fields
    )


_decode = msgspec.json.Decoder(Row).decode


def read_row(line: bytes) -> Row:
    return _decode(line[HASH_LENGTH:])


_WAITING = (
    "This has NOT been done yet. It is waiting for approval. Do not call the tool again."
    ' Tell the user: "Your request is waiting for approval."'
)

_WITHHELD = "The tool ran, and only its result is withheld. Do NOT repeat this call."


class Decision(Struct):
    """What the guard decided about one action. It is in the audit trail before the caller sees it."""

    decision_id: str
    """The id of its audit entry. For a referred action, it is the referral's id."""
    subject: Action
    """The action that was judged. It has a `kind`, a `tool`, its raw `payload`, and `actor.agent`."""
    action: GovernanceAction = GovernanceAction.ALLOW
    """The verdict. In MONITOR it may be DENY while the action is still `allowed`."""
    allowed: bool = True
    """Whether the action may go on. Test this, and not `action`, before you run a call."""
    payload: Any = None
    """The arguments or content to go on with, after any redaction. None if the action is not allowed."""
    modified: bool = False
    """Whether `payload` was redacted, had its placeholders replaced, or was edited by a reviewer."""
    reason: str = ""
    """Why policies objected, in words that quote none of the action's data. Empty if none did."""
    reason_codes: list[str] = []
    """The reason codes of the objections, the strongest first."""
    risk_score: int = 0
    """The highest risk among the objections, from 0 to 100."""
    policy_ids: tuple[str, ...] = ()
    """The ids of the policies that objected."""
    policy_digest: str = ""
    """The `digest` of the engine that judged the action."""
    approval_id: str | None = None
    """The `approval_id` that the reviewer gave, if an approval let the action through."""
    resumed: Resumed | None = None
    """Internal: what answered referrals bring to the agent's turn."""
    charge: Charge | None = None
    """Internal: where the action's cost is counted."""
    row: Row | None = None
    """Internal: the audit entry as it is stored."""
    advice: str = ""
    """What an operator could do about an objection. The model is not shown it."""
    receipt: EscalationReceipt | None = None
    """The receipt, if this decision opened a referral. None if it only repeated an open one."""
    referral_id: str | None = None
    """The id of the referral that this decision opened, repeated or used, if any."""
    counted: Counted | None = None
    """Internal: what the call added to limits, which it gives back if it never starts."""
    notice: str = ""
    """Text to give the model with the tool's result. It is set when the call's arguments were redacted."""
    is_in_sequence: bool = False
    """Internal: it lets a call run whose end a `sequence` policy must learn of."""

    def conclude(self, violations: Sequence[Violation]) -> None:
        """Internal: take the verdict and its grounds from the objections. The strongest come first."""
        ranked = sorted(violations, key=lambda violation: EFFECTS.index(violation.effect))
        self.action = strongest(ranked)
        codes = [violation.code for violation in ranked]
        if self.action is GovernanceAction.DENY and self.subject.kind == "message":
            codes.append("MESSAGE_DENIED")
        elif self.subject.kind == "tool_result" and ranked[0].effect in ("deny", "refer"):
            codes.append("RESULT_WITHHELD")
        self.reason_codes = list(dict.fromkeys(codes))
        self.reason = " ".join(dict.fromkeys(violation.reason for violation in ranked))
        self.advice = " ".join(dict.fromkeys(violation.advice for violation in ranked if violation.advice))
        self.risk_score = max(violation.risk for violation in ranked)
        self.policy_ids = tuple(dict.fromkeys(violation.policy_id for violation in ranked))

    @property
    def actor_is_frozen(self) -> bool:
        """Whether the agent or its labels are frozen, so that all else it tries will be denied too."""
        return "AGENT_FROZEN" in self.reason_codes or "LABEL_FROZEN" in self.reason_codes

    @property
    def denial(self) -> str:
        """The line that the conversation sees in place of an action that was not allowed."""
        label = "PENDING" if self.action is GovernanceAction.REFER else "DENIAL"
        name = (self.row and self.row.tool) or self.subject.kind
        is_waiting_call = self.action is GovernanceAction.REFER and self.subject.kind == "tool_call"
        reason = f"{self.reason} {_WAITING}" if is_waiting_call else self.reason
        if self.subject.kind == "tool_result":
            reason = f"{reason} {_WITHHELD}"
        return (
            f"[GOVERNANCE {label}] Tool: {name} | Action: {self.action} | Risk: {self.risk_score}"
            f" | Reason: {reason} | Codes: {','.join(self.reason_codes)} | Decision: {self.decision_id}"
        )
