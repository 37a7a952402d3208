"""What every policy shares. A new type is one subclass."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, field_validator, model_validator

from tealtiger.actions import Action, Effect, Kind, Objections, Violation
from tealtiger.policies.fields import ANY_CASE, ANY_ORDER, NOT_EMPTY, SETTINGS, Glob, Globs, Name, covers
from tealtiger.store.transaction import Transaction

Stage = Literal["tool_call", "tool_result", "message"]
STAGES: tuple[Kind, ...] = ("tool_call", "tool_result", "message")
"""The kinds of action that have a payload."""


class Policy(BaseModel):
    model_config = SETTINGS

    kinds: ClassVar[tuple[Kind, ...]] = ("tool_call",)
    """The kinds of action that this type judges, unless `stages` narrows them."""
    effects: ClassVar[tuple[Effect, ...]] = ("deny", "refer", "flag")
    """The values of `action` that make sense for this type."""
    names_only: ClassVar[bool] = False
    """`check` reads only the kind, agent, tool and `plumbing`, so the engine may remember its answer."""

    type: str
    id: Name | None = None
    """Names the policy in decisions. By default, its type and a hash of its fields."""
    agents: Globs | None = None
    """Apply only to these agents."""
    tools: Globs | None = None
    """Apply only to these tools."""
    stages: Annotated[tuple[Annotated[Stage, ANY_CASE], ...], NOT_EMPTY, ANY_ORDER] | None = None
    """Apply only at these stages."""
    action: Annotated[Effect, ANY_CASE] = "deny"
    """What happens to an action that breaks the policy."""

    def check(self, action: Action) -> Violation | None:
        """Judge an action, with no I/O and no clock."""
        return None

    def violation(self, code: str, reason: str, risk: int) -> Violation:
        return Violation(self.id or self.type, self.action, code, reason, risk)

    @property
    def tool_scope(self) -> tuple[str, ...] | None:
        return self.tools

    def binds(self, agent: str) -> bool:
        return self.agents is None or covers(self.agents, agent)

    def applies(self, kind: Kind, agent: str, tool: str | None) -> bool:
        return (
            kind in (self.stages or self.kinds)
            and self.binds(agent)
            and (self.tool_scope is None or covers(self.tool_scope, tool))
        )

    @field_validator("action")
    @classmethod
    def _possible_effect(cls, effect: Effect) -> Effect:
        if effect not in cls.effects:
            raise ValueError(f"This type cannot {effect}. Choose from: {', '.join(cls.effects)}.")
        return effect

    @field_validator("stages")
    @classmethod
    def _judged_stages(cls, stages: tuple[Stage, ...] | None) -> tuple[Stage, ...] | None:
        for stage in stages or ():
            if stage not in cls.kinds:
                raise ValueError(f"This type never judges a {stage}, only: {', '.join(cls.kinds)}.")
        return stages

    @model_validator(mode="after")
    def _tools_can_match(self) -> Self:
        kinds = self.stages or self.kinds
        if self.tools and ("message" in (self.stages or ()) or not {"tool_call", "tool_result"} & {*kinds}):
            raise ValueError("'tools' cannot narrow a message or a speaker, which has no tool.")
        return self


class ToolPolicy(Policy):
    """A type that also takes a single `tool`, as its namesake in AG2's bundled middleware does."""

    tool: Glob | None = None
    """Short for `tools` with one item."""

    @property
    def tool_scope(self) -> tuple[str, ...] | None:
        return (self.tool,) if self.tool else self.tools

    @model_validator(mode="after")
    def _one_scope(self) -> Self:
        if self.tool and self.tools:
            raise ValueError("Give 'tool' or 'tools', not both.")
        return self


class SharedStatePolicy(Policy):
    """A policy that needs the store. The evaluator only lists it, and a check applies it in the commit."""


class StatefulPolicy(SharedStatePolicy):
    """A policy of your own that keeps shared state. It is its own check, with the methods of every check."""

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Objections:
        """Judge an action from what `tx` reads. `fingerprint` is the keyed hash of its payload."""
        raise NotImplementedError

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """Note the action in `tx`, once its verdict is known."""
