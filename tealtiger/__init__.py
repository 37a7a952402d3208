"""Governance for agents: policies, freezes, budgets, referrals, governed context and an audit trail."""

from typing import TYPE_CHECKING

from tealtiger.lazy import lazy_exports

if TYPE_CHECKING:
    from tealtiger.actions import Decision, EscalationReceipt, GovernanceAction, GovernanceMode
    from tealtiger.audit.entry import AuditEntry
    from tealtiger.audit.verify import verify_export
    from tealtiger.checks.referrals import ReferralError
    from tealtiger.checks.statuses import ReferralStatus
    from tealtiger.engine import TealEngine
    from tealtiger.governor import Governor
    from tealtiger.operations.limits import LimitState
    from tealtiger.operations.reports import BudgetState
    from tealtiger.policies.base import Policy
    from tealtiger.scope import ReplyRefused
    from tealtiger.state import TealState

__all__ = [
    "AuditEntry",
    "BudgetState",
    "Decision",
    "EscalationReceipt",
    "GovernanceAction",
    "GovernanceMode",
    "Governor",
    "LimitState",
    "Policy",
    "ReferralError",
    "ReferralStatus",
    "ReplyRefused",
    "TealEngine",
    "TealState",
    "verify_export",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "tealtiger.actions": ("Decision", "EscalationReceipt", "GovernanceAction", "GovernanceMode"),
        "tealtiger.audit.entry": ("AuditEntry",),
        "tealtiger.audit.verify": ("verify_export",),
        "tealtiger.engine": ("TealEngine",),
        "tealtiger.governor": ("Governor",),
        "tealtiger.policies.base": ("Policy",),
        "tealtiger.checks.referrals": ("ReferralError",),
        "tealtiger.checks.statuses": ("ReferralStatus",),
        "tealtiger.operations.limits": ("LimitState",),
        "tealtiger.operations.reports": ("BudgetState",),
        "tealtiger.scope": ("ReplyRefused",),
        "tealtiger.state": ("TealState",),
    },
)
