"""Policy types, and the reading of policies from code and from files."""

from tealtiger.policies.base import Policy, StatefulPolicy
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.registry import register_policy
from tealtiger.policies.tables import Table, Transaction
from tealtiger.policies.tools import ArgumentUse

__all__ = [
    "ArgumentUse",
    "Policy",
    "PolicyError",
    "StatefulPolicy",
    "Table",
    "Transaction",
    "register_policy",
]
