"""The session and conversation that the current request belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.names import check_name


class Scope(Struct, frozen=True):
    session: str | None = None
    conversation: str | None = None
    context: str | None = None


current_scope: ContextVar[Scope] = ContextVar("tealtiger_scope", default=Scope())  # noqa: B039


@contextmanager
def scope(
    *, session: str | None = None, conversation: str | None = None, context: str | None = None
) -> Iterator[None]:
    """Name the session, conversation or shared TealState context of whatever starts inside."""
    given = {"session": session, "conversation": conversation, "context": context}
    names = {what: check_name(what, name) for what, name in given.items() if name is not None}
    token = current_scope.set(replace(current_scope.get(), **names))
    try:
        yield
    finally:
        current_scope.reset(token)
