"""Governance for AG2 Classic (`autogen`) and AG2 1.x (`ag2`). Each is imported only on use."""

from typing import TYPE_CHECKING

from ag2_tealtiger.guard import TealTigerGuard
from tealtiger import (
    AuditEntry,
    BudgetState,
    EscalationReceipt,
    GovernanceAction,
    GovernanceMode,
    ReplyRefused,
)
from tealtiger.lazy import lazy_exports

if TYPE_CHECKING:
    from ag2_tealtiger.audit_agent import TealTigerAuditAgent
    from ag2_tealtiger.classic.group_chat import GovernedGroupChat

__all__ = [
    "AuditEntry",
    "BudgetState",
    "EscalationReceipt",
    "GovernanceAction",
    "GovernanceMode",
    "GovernedGroupChat",
    "ReplyRefused",
    "TealTigerAuditAgent",
    "TealTigerGuard",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "ag2_tealtiger.audit_agent": ("TealTigerAuditAgent",),
        "ag2_tealtiger.classic.group_chat": ("GovernedGroupChat",),
    },
)
