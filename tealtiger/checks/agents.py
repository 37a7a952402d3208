"""Each agent's record, which all its decisions check, and its last quote."""

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, operators_act
from tealtiger.money import dollar_text
from tealtiger.store.tables import Freeze, Table
from tealtiger.store.transaction import Transaction


class AgentState(Struct, frozen=True, omit_defaults=True):
    freeze: Freeze | None = None
    budget: int | None = None
    freeze_ms: int = 0
    budget_ms: int = 0
    seen: bool = False
    """A guard has governed this agent. A name that only operators have used may be a typo."""
    inbox: dict[str, tuple[str, str]] = {}
    """Only from format 1: the answers that await this agent, each with its session and conversation."""


AGENTS = Table("agents", AgentState, restored=(("freeze_ms", "freeze"), ("budget_ms", "budget")))
_UNKNOWN = AgentState()


class LastQuote(Struct, frozen=True):
    """Lets a group chat in another process see that an agent cannot afford its next call."""

    conversation: str
    amount: int
    noted_ms: int = 0


LAST_QUOTES = Table("quotes", LastQuote)
_QUOTE_MS = 10_000


def note_quote(actor: Actor, amount: int, passed: bool, tx: Transaction) -> None:
    """Outside a group chat only reports read it, so calls that pass need not each write it."""
    last = tx.store.last_seen(LAST_QUOTES, actor.agent)
    if actor.group_chat or not (
        passed and last and last.amount <= amount and tx.now < last.noted_ms + _QUOTE_MS
    ):
        tx.put(LAST_QUOTES, actor.agent, LastQuote(_conversation_of(actor, tx), amount, tx.now))


def last_quote(actor: Actor, tx: Transaction) -> int:
    """What the agent's last model call in this conversation needed, or 0."""
    last = tx.get(LAST_QUOTES, actor.agent)
    return last.amount if last and last.conversation == _conversation_of(actor, tx) else 0


def _conversation_of(actor: Actor, tx: Transaction) -> str:
    """Hashed, since its name may be that of a user who is later forgotten."""
    return tx.keyed_hash(actor.conversation.encode(errors="surrogatepass"))


def agent_state(tx: Transaction, agent: str) -> AgentState:
    return tx.get(AGENTS, agent) or _UNKNOWN


def set_budget(agent: str, limit: int | None, by: str | None, tx: Transaction) -> None:
    state = agent_state(tx, agent)
    tx.put(AGENTS, agent, replace(state, budget=limit, budget_ms=tx.later_than(state.budget_ms)))
    tx.replicate = True
    reason = "The budget was removed." if limit is None else f"The budget is now {dollar_text(limit)}."
    tx.log(operators_act("budget", Actor(agent), "BUDGET_SET", reason, by))
