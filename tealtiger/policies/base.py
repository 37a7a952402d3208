"""What every policy shares. A new type is one subclass."""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from tealtiger.actions import Action, Effect, Kind, Violation

if TYPE_CHECKING:
    from tealtiger.store import Transaction

Stage = Literal["tool_call", "tool_result", "message"]


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kinds: ClassVar[tuple[Kind, ...]] = ("tool_call",)
    """The kinds of action that this type judges, unless `stages` narrows them."""

    type: str
    id: str | None = None
    agents: tuple[str, ...] | None = None
    tools: tuple[str, ...] | None = None
    stages: tuple[Stage, ...] | None = None
    action: Effect = "deny"

    def check(self, action: Action) -> Violation | None:
        """Judge an action, with no I/O and no clock."""
        return None

    def violation(self, code: str, reason: str, risk: int) -> Violation:
        return Violation(self.id or self.type, self.action, code, reason, risk)


class StatefulPolicy(Policy):
    """A policy that needs shared state. The engine only lists it; it runs inside the decision's commit."""

    def check_state(self, action: Action, fingerprint: str, tx: "Transaction") -> Violation | None:
        """Judge an action from what `tx` reads. `fingerprint` is the keyed hash of its payload."""
        raise NotImplementedError

    def record(self, action: Action, fingerprint: str, tx: "Transaction", passed: bool) -> None:
        """Note the action in `tx`, once its verdict is known."""
