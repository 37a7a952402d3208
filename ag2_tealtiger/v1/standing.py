"""What outlasts a change of policies: which contents a reviewer approved, and which the guard wrote.

It is kept by conversation and not by agent, because the members of a channel read each other's messages.
"""

from collections.abc import Iterable, Sequence

from ag2_tealtiger.standing import Standing, standings_in
from tealtiger.actions import Actor, Decision, Resumed
from tealtiger.cache import BoundedCache
from tealtiger.enforcer import Enforcer

MAX_CONTENTS = 100_000


def standing_of(guard: Enforcer, actor: Actor, texts: Sequence[str], call_id: str | None) -> Standing | None:
    return _kept_on(guard).get(_key(actor, texts, call_id))


def keep_decided(
    guard: Enforcer, actor: Actor, decision: Decision, texts: Iterable[str], call_id: str | None = None
) -> None:
    """`texts` are what went on after the decision: the content, its redacted form, or a denial."""
    if not decision.allowed:
        keep(guard, actor, "ours", list(texts), call_id)
    elif decision.approval_id is not None or decision.subject.approved:
        keep(guard, actor, "approved", list(texts), call_id)


def keep_resumed(guard: Enforcer, actor: Actor, resumed: Resumed) -> None:
    for text, standing in standings_in(resumed):
        keep(guard, actor, standing, [text])


def keep(
    guard: Enforcer, actor: Actor, standing: Standing, texts: Sequence[str], call_id: str | None = None
) -> None:
    """Each part is also kept by itself, since AG2 may join it to other input in one event."""
    for content in (texts, *([text] for text in texts if text)):
        _kept_on(guard).put(_key(actor, content, call_id), standing)


def _kept_on(guard: Enforcer) -> BoundedCache[int, Standing]:
    kept: BoundedCache[int, Standing] | None = vars(guard).get("_v1_standings")
    return vars(guard).setdefault("_v1_standings", BoundedCache(MAX_CONTENTS)) if kept is None else kept


def _key(actor: Actor, texts: Sequence[str], call_id: str | None) -> int:
    return hash((actor.session, actor.conversation, actor.labels, call_id, *texts))
