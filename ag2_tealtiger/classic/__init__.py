"""The adapter for AG2 Classic (`import autogen`). Start reading at `registration`, and then `patches`."""

from importlib.util import find_spec

if find_spec("autogen") is None:
    raise ImportError("This needs AG2 Classic. Install it with: pip install 'ag2-tealtiger[classic]'")

from autogen import ConversableAgent

from ag2_tealtiger.classic.patches import attach, detach
from ag2_tealtiger.classic.resuming import resume, resume_blocking

__all__ = ["ConversableAgent", "attach", "detach", "resume", "resume_blocking"]
