"""Governance for agents: policies, freezes, budgets, referrals, governed context and an audit trail."""

from typing import TYPE_CHECKING

from tealtiger.lazy import lazy_exports

if TYPE_CHECKING:
    from tealtiger.actions import Decision, GovernanceAction, GovernanceMode
    from tealtiger.audit.record import AuditEntry
    from tealtiger.audit.verify import verify_export
    from tealtiger.engine import TealEngine
    from tealtiger.governor import Governor
    from tealtiger.operating.reports import BudgetState
    from tealtiger.policies.base import Policy
    from tealtiger.review.referrals import EscalationReceipt, ReferralError
    from tealtiger.state import TealState

__all__ = [
    "AuditEntry",
    "BudgetState",
    "Decision",
    "EscalationReceipt",
    "GovernanceAction",
    "GovernanceMode",
    "Governor",
    "Policy",
    "ReferralError",
    "TealEngine",
    "TealState",
    "verify_export",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "tealtiger.actions": ("Decision", "GovernanceAction", "GovernanceMode"),
        "tealtiger.audit.record": ("AuditEntry",),
        "tealtiger.audit.verify": ("verify_export",),
        "tealtiger.engine": ("TealEngine",),
        "tealtiger.governor": ("Governor",),
        "tealtiger.policies.base": ("Policy",),
        "tealtiger.review.referrals": ("EscalationReceipt", "ReferralError"),
        "tealtiger.operating.reports": ("BudgetState",),
        "tealtiger.state": ("TealState",),
    },
)
