"""The conversation that a client of one of AG2's servers has named.

The servers hand their agent neither the thread id nor the context id, so it is read from the server's own
frame. A patch would have to import each server, which takes a second and needs packages that are optional.
"""

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from ag2_tealtiger.names import valid_name

_SERVERS: dict[tuple[str, str], Callable[[Mapping[str, Any]], object]] = {
    ("ag2.ag_ui.stream", "run_stream"): lambda local: local["command"].incoming.thread_id,
    ("ag2.a2a.executor", "_run_one_turn"): lambda local: local["context_id"],
    ("ag2.a2ui.a2a.executor", "_run_one_turn"): lambda local: local["context_id"],
    ("autogen.ag_ui.adapter", "run_stream"): lambda local: local["command"].incoming.thread_id,
    ("autogen.a2a.agent_executor", "execute"): lambda local: local["task"].context_id,
}
"""By module and function: how to read the id from that function's variables."""


def served_conversation() -> str | None:
    """None unless one of the servers is calling, with an id."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if read := _SERVERS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name)):
            name = read(frame.f_locals)
            return valid_name(name) if name else None
        frame = frame.f_back
    return None
