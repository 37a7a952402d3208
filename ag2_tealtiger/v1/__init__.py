"""The adapter for AG2 1.x (`import ag2`). Start at `seam.py`."""

from ag2_tealtiger.v1 import internals, seam  # noqa: F401  # the first checks AG2, the second hooks it
from ag2_tealtiger.v1.marks import attach, detach, plugin

__all__ = ["attach", "detach", "plugin"]
