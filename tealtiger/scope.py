"""The request under way: its session, conversation and labels, and what was refused in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypedDict
from uuid import UUID

from msgspec import Struct

from tealtiger.actions import Actor, Decision, GovernanceAction, Labels
from tealtiger.names import check_name

MAX_LABELS = 16
MAX_REFUSALS = 1000
"""A scope may last as long as its process, and a decision holds its action's data."""

LabelValues = Mapping[str, str | int | UUID]


class Names(TypedDict, total=False):
    """The keyword arguments of `scope`, `plugin` and `reveal`. Each is optional, and is stored as given."""

    session: str | None
    """A job or other unit of work, which has its own `max_per_session`."""
    conversation: str | None
    """Approvals, placeholders and taint follow this name across processes and restarts."""
    context: str | None
    """A TealState context that the agents share."""
    labels: LabelValues | None
    """Up to 16 texts, integers or UUIDs that say whom the work is for, such as `{"user": "u-17"}`."""


class Scope(Struct, frozen=True):
    session: str | None = None
    conversation: str | None = None
    context: str | None = None
    labels: Labels = ()

    @classmethod
    def named(cls, *, labels: LabelValues | None = None, **given: str | None) -> "Scope":
        """From what a user gave."""
        names = {what: check_name(what, name) for what, name in given.items() if name is not None}
        return cls().updated(cls(**names, labels=check_labels({} if labels is None else labels)))

    def updated(self, inner: "Scope") -> "Scope":
        """What `inner` names wins, and the rest stays."""
        labels = tuple(sorted(dict(self.labels + inner.labels).items()))
        if len(labels) > MAX_LABELS:
            raise ValueError(f"The scope has {len(labels)} labels; the limit is {MAX_LABELS}.")
        return Scope(
            inner.session or self.session,
            inner.conversation or self.conversation,
            inner.context or self.context,
            labels,
        )


class ReplyRefused(Exception):
    """Raised when a reply that had to fit a schema was denied, or waits for a reviewer."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision
        """The `Decision` that stopped the reply. Its `action` is DENY or REFER."""

    def __str__(self) -> str:
        return self.decision.denial


class Run:
    """What `guard.scope` gives: the latest 1,000 decisions that stopped an action in the scope."""

    def __init__(self, guard: Any = None, *, is_users: bool = False) -> None:
        self.guard = guard
        """Internal: the enforcer of the guard that made it."""
        self.is_users = is_users
        """Internal: a user reads it. Adapters keep others, one for each turn."""
        self.refusals: dict[str, Decision] = {}
        """Internal: the decisions, by id."""
        self.latest: Actor | None = None
        """Internal: who acted last under `tokenize`, so that `reveal` finds an unnamed conversation."""

    @property
    def denied(self) -> list[Decision]:
        """The decisions that denied an action, oldest first."""
        return [each for each in list(self.refusals.values()) if each.action is not GovernanceAction.REFER]

    @property
    def pending(self) -> list[Decision]:
        """The decisions that referred an action, oldest first. Each `decision_id` is a referral's id."""
        return [each for each in list(self.refusals.values()) if each.action is GovernanceAction.REFER]


Runs = tuple[Run, ...]

current_scope: ContextVar[Scope] = ContextVar("tealtiger_scope", default=Scope())  # noqa: B039
current_runs: ContextVar[Runs] = ContextVar("tealtiger_runs", default=())


def report(refusal: Decision) -> None:
    """Tell each request under way of an action that was not allowed."""
    for run in current_runs.get():
        run.refusals[refusal.decision_id] = refusal
        if len(run.refusals) > MAX_REFUSALS:
            for oldest in list(run.refusals)[:-MAX_REFUSALS]:
                run.refusals.pop(oldest, None)


@contextmanager
def inside(scope: Scope, runs: Runs) -> Iterator[None]:
    """Exactly these, whatever the caller was inside."""
    scope_token, runs_token = current_scope.set(scope), current_runs.set(runs)
    try:
        yield
    finally:
        current_runs.reset(runs_token)
        current_scope.reset(scope_token)


def check_labels(labels: LabelValues) -> Labels:
    if not isinstance(labels, Mapping):
        raise ValueError(f"labels must be a dict such as {{'user': 'u-17'}}, not a {type(labels).__name__}.")
    checked = (
        (check_name("A label's name", name), check_name(f"Label {name!r}", _as_text(value)))
        for name, value in labels.items()
    )
    return tuple(sorted(checked))


def _as_text(value: object) -> object:
    """None and True are mistakes, whose text many users would share."""
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else value
