"""The session, conversation and labels that the current request belongs to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct

from tealtiger.actions import Labels
from tealtiger.names import check_name

MAX_LABELS = 16


class Scope(Struct, frozen=True):
    session: str | None = None
    conversation: str | None = None
    context: str | None = None
    labels: Labels = ()

    def updated(self, inner: "Scope") -> "Scope":
        """What `inner` names wins, and the rest stays."""
        return Scope(
            inner.session or self.session,
            inner.conversation or self.conversation,
            inner.context or self.context,
            tuple(sorted(dict(self.labels + inner.labels).items())),
        )


current_scope: ContextVar[Scope] = ContextVar("tealtiger_scope", default=Scope())  # noqa: B039


@contextmanager
def scope(
    *,
    session: str | None = None,
    conversation: str | None = None,
    context: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Iterator[None]:
    """Name the session, conversation, shared TealState context or labels of whatever starts inside."""
    given = {"session": session, "conversation": conversation, "context": context}
    names = {what: check_name(what, name) for what, name in given.items() if name is not None}
    inside = current_scope.get().updated(Scope(**names, labels=_checked({} if labels is None else labels)))
    if len(inside.labels) > MAX_LABELS:
        raise ValueError(f"The scope has {len(inside.labels)} labels; the limit is {MAX_LABELS}.")
    token = current_scope.set(inside)
    try:
        yield
    finally:
        current_scope.reset(token)


def _checked(labels: Mapping[str, str]) -> Labels:
    if not isinstance(labels, Mapping):
        raise ValueError(f"labels must be a dict such as {{'user': 'u-17'}}, not a {type(labels).__name__}.")
    return tuple(
        (check_name("A label's name", name), check_name(f"Label {name!r}", value))
        for name, value in labels.items()
    )
