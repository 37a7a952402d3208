"""Policy types, and the reading of policies from code and from files."""

from tealtiger.policies.base import Policy, StatefulPolicy
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.registry import register_policy
from tealtiger.policies.tables import Table
from tealtiger.policies.tools import ArgumentUse
from tealtiger.store.transaction import Transaction

__all__ = [
    "ArgumentUse",
    "Policy",
    "PolicyError",
    "StatefulPolicy",
    "Table",
    "Transaction",
    "register_policy",
]
