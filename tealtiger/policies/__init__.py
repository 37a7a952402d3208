"""Policy types, and the reading of policies from code and from files."""

from tealtiger.policies.base import Policy, StatefulPolicy
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.registry import register_policy

__all__ = ["Policy", "PolicyError", "StatefulPolicy", "register_policy"]
