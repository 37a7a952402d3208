"""The adapter for AG2 1.x (`import ag2`). Start at `middleware.py`."""

try:
    from ag2 import Agent

    _ = Agent._drive_scope  # in earlier releases a message reached dynamic prompts before it could be judged
except (ImportError, AttributeError) as error:
    raise ImportError(
        "This needs AG2 1.1.2 or later: pip install 'ag2>=1.1.2,<1.3'. Releases before 1.0 are AG2 Classic,"
        " whose agents are governed with guard.attach(agent)."
    ) from error

from ag2_tealtiger.v1.attaching import attach, attach_hub, detach, plugin
from ag2_tealtiger.v1.resuming import resume

__all__ = ["attach", "attach_hub", "detach", "plugin", "resume"]
