"""The two records that every decision checks: the namespace's, and the acting agent's."""

import secrets
from typing import TYPE_CHECKING

from msgspec import Struct

from tealtiger.ledger.tables import Table
from tealtiger.names import check_name
from tealtiger.storage import BackendMisconfigured

if TYPE_CHECKING:
    from tealtiger.ledger.store import Transaction

FORMAT_VERSION = 1
EVERYONE = "*"


class Freeze(Struct, frozen=True):
    reason: str
    since_ms: int


class Namespace(Struct, frozen=True):
    format: int
    secret: bytes = b""
    """Keys the hashes of arguments. A plain hash of an SSN is reversed by trying them all."""
    freeze: Freeze | None = None
    freeze_ms: int = 0
    """When an operator last set or lifted the freeze. Such times only rise, so a fall means lost data."""
    reset_ms: int = 0
    """When the spend of any account was last reset."""
    key_check: str | None = None
    """Stands for the audit key. One entry sealed with another key would break the trail for good."""


class AgentState(Struct, frozen=True, omit_defaults=True):
    freeze: Freeze | None = None
    budget: int | None = None
    freeze_ms: int = 0
    budget_ms: int = 0
    seen: bool = False
    """A guard has governed this agent. A name that only operators have used may be a typo."""
    inbox: dict[str, tuple[str, str]] = {}
    """Resolved referrals that await this agent's next turn, each with its session and conversation."""


NAMESPACE = Table("namespace", Namespace)
NAMESPACE_KEY = "self"
AGENTS = Table("agents", AgentState)
TABLE_NAMES = (NAMESPACE.name, AGENTS.name)
RESETS = Table("resets", int, cached=False)
"""When each account was last reset, so that restoring lost spend does not undo a reset."""


def join_namespace(tx: "Transaction") -> Namespace:
    namespace = tx.get(NAMESPACE, NAMESPACE_KEY)
    if namespace is None:
        namespace = Namespace(FORMAT_VERSION, secrets.token_bytes(32), key_check=tx.store.sealer.key_check)
        tx.put(NAMESPACE, NAMESPACE_KEY, namespace)
    elif namespace.format > FORMAT_VERSION:
        raise BackendMisconfigured(
            f"The store has format {namespace.format}, and this release reads up to {FORMAT_VERSION}."
            " Upgrade ag2-tealtiger."
        )
    elif namespace.key_check != tx.store.sealer.key_check:
        remedy = "Set the one it was made with" if namespace.key_check else "It was made with none"
        raise BackendMisconfigured(
            f"The audit_key is not this namespace's. {remedy}, or use a new namespace."
        )
    return namespace


def agent_state(tx: "Transaction", agent: str) -> AgentState:
    state = tx.get(AGENTS, agent)
    if state is not None:
        return state
    if check_name("An agent's name", agent) == EVERYONE:
        raise ValueError(f"{EVERYONE!r} stands for all agents, which only freezes accept.")
    return AgentState()


def freeze_of(tx: "Transaction", agent: str) -> Freeze | None:
    """The agent's own freeze, or everyone's."""
    everyone = join_namespace(tx).freeze
    return everyone if agent == EVERYONE else agent_state(tx, agent).freeze or everyone
