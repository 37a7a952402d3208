"""How contexts are named: `agent`, `agent/session` and `agent/session/conversation`."""

from urllib.parse import quote

from tealtiger.actions import Actor

DEFAULT_SESSION = "default"


def path_of(*names: str) -> str:
    return "/".join(quote(name, safe=" :@") for name in names)


def standing_contexts(agent: str, session: str) -> list[str]:
    """What an agent receives in every conversation of a session. Mutations in it go to the last one."""
    return [agent] if session == DEFAULT_SESSION else [agent, path_of(agent, session)]


def conversation_context(actor: Actor) -> str:
    """One agent's side of one conversation."""
    return path_of(actor.agent, actor.session, actor.conversation)


def session_path(conversation: str) -> str:
    """The `agent/session` that a conversation's context belongs to."""
    return conversation.rpartition("/")[0]


def outside_contexts(actor: Actor) -> list[str]:
    """All that an agent receives besides its conversation."""
    names = standing_contexts(actor.agent, actor.session)
    is_another = actor.context not in (*names, conversation_context(actor))
    return [*names, actor.context] if actor.context and is_another else names


def shared_from(actor: Actor) -> str:
    """The correlation id of what a conversation shares, by which it knows what it has already."""
    return f"shared from {actor.session}/{actor.conversation}"
