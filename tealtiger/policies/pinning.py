from typing import Literal

from tealtiger.actions import Violation
from tealtiger.policies.base import SharedStatePolicy


class PinTools(SharedStatePolicy):
    """Stops a tool whose description or schema has changed since first sight, until a person accepts it."""

    type: Literal["pin_tools"] = "pin_tools"

    def objection(self) -> Violation:
        reason = "The tool's description or schema has changed, and nobody has accepted the change."
        return self.violation("TOOL_CHANGED", reason, 90)
