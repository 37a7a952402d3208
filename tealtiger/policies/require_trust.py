"""Keeps tools from an agent that has read content of too little trust."""

from typing import TYPE_CHECKING, Annotated, Literal

from tealtiger.actions import Action, Violation
from tealtiger.policies.base import StatefulPolicy, ToolPolicy
from tealtiger.policies.fields import ANY_CASE
from tealtiger.state.records import TRUST_LEVELS
from tealtiger.state.taint.conversations import taint_below

if TYPE_CHECKING:
    from tealtiger.ledger.store import Transaction
    from tealtiger.state.config import Rules


class RequireTrust(ToolPolicy, StatefulPolicy):
    """No tool call while the conversation holds content below `min_trust`, or anything derived from it."""

    type: Literal["require_trust"] = "require_trust"
    min_trust: Annotated[Literal["unverified", "verified", "trusted"], ANY_CASE] = "verified"

    def check_sources(self, rules: "Rules") -> None:
        """Only the user knows which tools read outside content. Unasked, the policy would protect nothing."""
        tools_pass = rules.trust_of("tool_output") >= TRUST_LEVELS.index(self.min_trust)
        if tools_pass and "tool_sources" not in rules.provenance.model_fields_set:
            raise ValueError(
                "require_trust needs to know which tools read outside content. Map them in"
                " provenance.tool_sources, such as {'fetch_*': 'web_search'}, or give {} if none does."
            )

    def check_state(self, action: Action, fingerprint: str, tx: "Transaction") -> Violation | None:
        taint = taint_below(tx, action.actor, TRUST_LEVELS.index(self.min_trust))
        if taint is None:
            return None
        reason = f"This tool needs {self.min_trust} context, which holds or derives from {taint.describe()}."
        return self.violation("TRUST_TOO_LOW", reason, 85)
