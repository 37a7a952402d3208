"""What can be read from a Classic agent, governed or not."""

from typing import Any

from autogen import UserProxyAgent

from ag2_tealtiger.classic.messages import Message
from ag2_tealtiger.names import valid_name

Agent = Any
"""AG2 passes its `Agent` protocol around, and relies on ConversableAgent's other members."""


def name_of(agent: Agent | str) -> str:
    """The name that it is judged under. A string stands for an author who is not in this process."""
    return valid_name(getattr(agent, "name", agent))


def history_of(agent: Agent, peer: Agent) -> list[Message] | None:
    return getattr(agent, "chat_messages", {}).get(peer)


def is_remote(agent: Agent) -> bool:
    return hasattr(agent, "a_generate_remote_reply")


def has_model(agent: Agent) -> bool:
    return getattr(agent, "client", None) is not None or is_remote(agent)


def is_user(agent: Agent | str) -> bool:
    return isinstance(agent, UserProxyAgent) or (name_of(agent) == "user" and not has_model(agent))
