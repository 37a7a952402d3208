"""TealState: governed context, which processes share and which decides what a model receives."""

from typing import TYPE_CHECKING

from tealtiger.lazy import lazy_exports

if TYPE_CHECKING:
    from tealtiger.state.module import TealState
    from tealtiger.state.mutate import MutationDecision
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
        "tealtiger.state.module": ("TealState",),
        "tealtiger.state.mutate": ("MutationDecision",),
        "tealtiger.state.reports": ("ContextAudit", "ContextBudget", "ContextEntry", "ProvenanceRecord"),
    },
)
