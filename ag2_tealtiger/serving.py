"""What a client of one of AG2's servers has sent: its name for the conversation, and any system prompt.

The servers tell their agent neither that name nor who wrote a prompt, so both are read from the server's own
frame. A patch would have to import each server, which takes a second and needs packages that are optional.
"""

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from ag2_tealtiger.names import valid_name

_Readers = dict[tuple[str, str], Callable[[Mapping[str, Any]], Any]]
"""By module and function: how to read something from that function's variables."""

_CONVERSATIONS: _Readers = {
    ("ag2.ag_ui.stream", "run_stream"): lambda local: local["command"].incoming.thread_id,
    ("ag2.a2a.executor", "_run_one_turn"): lambda local: local["context_id"],
    ("ag2.a2ui.a2a.executor", "_run_one_turn"): lambda local: local["context_id"],
    ("autogen.ag_ui.adapter", "run_stream"): lambda local: local["command"].incoming.thread_id,
    ("autogen.a2a.agent_executor", "execute"): lambda local: local["task"].context_id,
}
_PROMPTS: _Readers = {
    ("ag2.ag_ui.stream", "_serve_turn"): lambda local: [*local["extracted_prompt"], local.get("shared")],
    ("ag2.a2ui.dispatch", "stream_turn"): lambda local: [*local["request"].prompt, local["caps_prompt"]],
    ("ag2.a2ui.a2a.executor", "_run_one_turn"): lambda local: local["extra_prompt"][1:],
}
_AGENTS: _Readers = {
    ("ag2.ag_ui.stream", "_serve_turn"): lambda local: local["agent"],
    ("ag2.a2a.executor", "_run_one_turn"): lambda local: local["self"]._agent,
    ("ag2.a2ui.dispatch", "stream_turn"): lambda local: local["agent"],
    ("ag2.a2ui.a2a.executor", "_run_one_turn"): lambda local: local["self"]._agent,
}
_FOR_AGENTS: _Readers = {
    ("ag2.a2a.executor", "_run_one_turn"): lambda _: True,
    ("ag2.mcp.executor", "_run"): lambda _: True,
    ("autogen.a2a.agent_executor", "execute"): lambda _: True,
}


def caller_may_be_a_model() -> bool:
    """Whether the server that is calling is one for other agents, and not for a user interface."""
    return bool(_read(_FOR_AGENTS))


def served_agent() -> Any:
    """That of the AG2 1.x server that is calling, if one is."""
    return _read(_AGENTS)


_SEND_REPLIES: _Readers = {
    ("ag2.a2a.executor", "_run_one_turn"): lambda _: True,
    ("ag2.acp.executor", "_dispatch"): lambda _: True,
}


def served_conversation() -> str | None:
    """None unless one of the servers is calling, with an id."""
    name = _read(_CONVERSATIONS)
    return valid_name(name) if name else None


def served_prompts() -> list[str]:
    """What the client of the server that is calling has put in the system prompt."""
    return [text for text in _read(_PROMPTS) or () if text]


def server_sends_reply() -> bool:
    """Whether the server that is calling sends a whole reply after its chunks, if they differ from it."""
    return bool(_read(_SEND_REPLIES))


def _read(readers: _Readers) -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if read := readers.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name)):
            return read(frame.f_locals)
        frame = frame.f_back
    return None
