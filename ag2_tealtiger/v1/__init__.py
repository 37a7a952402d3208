"""The adapter for AG2 1.x (`import ag2`). Start at `seam.py`."""

try:
    from ag2 import Agent

    _ = Agent._drive_scope  # before this, a message reached dynamic prompts ahead of any seam
except (ModuleNotFoundError, AttributeError) as error:
    raise ImportError(
        "This needs AG2 1.1.2 or later: pip install 'ag2>=1.1.2,<2'. Releases before 1.0 are AG2 Classic,"
        " whose agents are governed with guard.attach(agent)."
    ) from error

from ag2_tealtiger.v1.seam import attach, detach, plugin

__all__ = ["attach", "detach", "plugin"]
