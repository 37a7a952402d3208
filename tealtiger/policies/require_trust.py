"""Keeps tools from an agent that has read content of too little trust."""

from typing import TYPE_CHECKING, Annotated, Literal

from tealtiger.actions import Action, Violation
from tealtiger.policies.base import StatefulPolicy, ToolPolicy
from tealtiger.policies.fields import ANY_CASE
from tealtiger.state.exposure import taint_below
from tealtiger.state.records import TRUST_LEVELS

if TYPE_CHECKING:
    from tealtiger.ledger.store import Transaction


class RequireTrust(ToolPolicy, StatefulPolicy):
    """No tool call while the conversation holds content below `min_trust`, or anything derived from it."""

    type: Literal["require_trust"] = "require_trust"
    min_trust: Annotated[Literal["unverified", "verified", "trusted"], ANY_CASE] = "verified"

    def check_state(self, action: Action, fingerprint: str, tx: "Transaction") -> Violation | None:
        taint = taint_below(tx, action.actor, TRUST_LEVELS.index(self.min_trust))
        if taint is None:
            return None
        reason = f"This tool needs {self.min_trust} context, which holds or derives from {taint.describe()}."
        return self.violation("TRUST_TOO_LOW", reason, 85)
