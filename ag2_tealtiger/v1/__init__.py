"""The adapter for AG2 1.x (`import ag2`). Start at `seam.py`."""

from importlib.util import find_spec

if find_spec("ag2") is None:
    raise ImportError(
        "This needs AG2 1.x: pip install 'ag2>=1,<2'. Releases of ag2 before 1.0 are AG2 Classic,"
        " whose agents are governed with guard.attach(agent)."
    )

from ag2_tealtiger.v1.seam import attach, detach, plugin

__all__ = ["attach", "detach", "plugin"]
