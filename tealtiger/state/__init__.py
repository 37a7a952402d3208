"""TealState: governed context, which processes share and which decides what a model receives.

Start at `api`. It hands changes to `mutations`, model requests to `chat`, and questions to `reports`.
`taint` tracks what agents have read. `records` and `tables` are what is stored.
"""

from typing import TYPE_CHECKING

from tealtiger.lazy import lazy_exports

if TYPE_CHECKING:
    from tealtiger.state.api import TealState
    from tealtiger.state.mutations.mutator import MutationDecision
    from tealtiger.state.reports import ContextAudit, ContextBudget, ContextEntry, ProvenanceRecord

__all__ = [
    "ContextAudit",
    "ContextBudget",
    "ContextEntry",
    "MutationDecision",
    "ProvenanceRecord",
    "TealState",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "tealtiger.state.api": ("TealState",),
        "tealtiger.state.mutations.mutator": ("MutationDecision",),
        "tealtiger.state.reports": ("ContextAudit", "ContextBudget", "ContextEntry", "ProvenanceRecord"),
    },
)
