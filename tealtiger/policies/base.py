"""What every policy shares. A new type is one subclass."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, field_validator, model_validator

from tealtiger.actions import Action, Effect, Kind, Objections, Violation
from tealtiger.payload import encode
from tealtiger.policies.fields import (
    ANY_CASE,
    ANY_ORDER,
    NOT_EMPTY,
    SETTINGS,
    WILDCARD,
    Globs,
    Name,
    ToolGlob,
    ToolGlobs,
    covers,
    matches,
)
from tealtiger.policies.tables import Transaction
from tealtiger.policies.tools import ArgumentUse

Stage = Literal["tool_call", "tool_result", "message", "tool_description"]
STAGES: tuple[Kind, ...] = ("tool_call", "tool_result", "message")
"""The kinds of action that have a payload. A description has one too, and is judged only on request."""


class Policy(BaseModel):
    """The base of every policy type. It is a Pydantic model, whose fields are those of a policy file.

    To add a type, subclass it, give `type` a default, add your own fields, and write `check`.
    """

    model_config = SETTINGS

    kinds: ClassVar[tuple[Kind, ...]] = ("tool_call",)
    """The kinds of action that this type judges, unless `stages` narrows them."""
    reads_descriptions: ClassVar[bool] = False
    """Whether `stages` may also name `tool_description`."""
    effects: ClassVar[tuple[Effect, ...]] = ("deny", "refer", "flag")
    """The values of `action` that make sense for this type."""
    names_only: ClassVar[bool] = False
    """Internal: `check` reads only the kind, agent, tool and `plumbing`, so its answer can be kept."""
    name_fields: ClassVar[dict[str, str]] = {
        "agents": "agent",
        "except_agents": "agent",
        "tools": "tool",
        "except_tools": "tool",
    }
    """Internal: the fields that hold globs, and what each names. A guard reports a near miss in them."""
    granting_fields: ClassVar[tuple[str, ...]] = ("allowed", "except_agents", "except_tools")
    """Internal: those of them in which letter case matters."""

    type: str
    """The name by which dicts and files choose this type."""
    id: Name | None = None
    """Names the policy in decisions. By default, its type and a hash of its fields."""
    agents: Globs | None = None
    """Apply only to these agents."""
    except_agents: Globs | None = None
    """Do not apply to these agents."""
    tools: ToolGlobs | None = None
    """Apply only to these tools."""
    except_tools: ToolGlobs | None = None
    """Do not apply to these tools."""
    stages: Annotated[tuple[Annotated[Stage, ANY_CASE], ...], NOT_EMPTY, ANY_ORDER] | None = None
    """Apply only at these stages."""
    action: Annotated[Effect, ANY_CASE] = "deny"
    """What happens to an action that breaks the policy."""

    def check(self, action: Action) -> Violation | None:
        """Judge an action. Return `self.violation(...)` to object, or None to let it pass.

        It must do no I/O and read no clock. If it raises, the action is denied, unless the policy only
        flags.
        """
        return None

    def violation(self, code: str, reason: str, risk: int) -> Violation:
        """Make an objection that takes this policy's `action`.

        `code` is your reason code, and `risk` is from 0 to 100. The model and the audit trail get the
        `reason`, so it should not quote the data.
        """
        return Violation(self.id or self.type, self.action, code, reason, risk)

    def failure(self, code: str, reason: str, risk: int) -> Violation:
        """Like `violation`, for an action that the rule cannot judge. It denies, unless the policy only
        flags.
        """
        return Violation(
            self.id or self.type, "flag" if self.action == "flag" else "deny", code, reason, risk
        )

    def arguments_used(self) -> Iterable[ArgumentUse]:
        """List the arguments that `check` reads. A guard refuses the policy if its tools cannot have them."""
        return ()

    def watches(self, kind: Kind, agent: str, tool: str | None) -> bool:
        """Internal: whether it takes note in the store of such an action, which it never objects to."""
        return False

    @property
    def tool_scope(self) -> tuple[str, ...] | None:
        """Internal: the globs of the tools that it applies to."""
        return self.tools

    def binds(self, agent: str) -> bool:
        """Internal: whether it applies to this agent."""
        return _selects(self.agents, self.except_agents, agent)

    def covers_tool(self, tool: str | None) -> bool:
        """Internal: whether it applies to this tool."""
        return _selects(self.tool_scope, self.except_tools, tool)

    def applies(self, kind: Kind, agent: str, tool: str | None) -> bool:
        """Internal: whether it judges such an action."""
        return kind in (self.stages or self.kinds) and self.binds(agent) and self.covers_tool(tool)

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
            if stage not in cls.kinds and not (stage == "tool_description" and cls.reads_descriptions):
                raise ValueError(f"This type never judges a {stage}, only: {', '.join(cls.kinds)}.")
        return stages

    @model_validator(mode="after")
    def _tools_can_match(self) -> Self:
        kinds = self.stages or self.kinds
        has_no_tool = not {"tool_call", "tool_result", "tool_description"} & {*kinds}
        if self.tools and ("message" in (self.stages or ()) or has_no_tool):
            raise ValueError("'tools' cannot narrow a message or a speaker, which has no tool.")
        if self.except_tools and has_no_tool:
            raise ValueError("'except_tools' cannot narrow a message or a speaker, which has no tool.")
        return self

    @model_validator(mode="after")
    def _fits_descriptions(self) -> Self:
        if "tool_description" in (self.stages or ()) and self.action not in ("deny", "flag"):
            raise ValueError("A tool_description can only be denied or flagged. Give it a policy of its own.")
        return self

    @model_validator(mode="after")
    def _something_is_left(self) -> Self:
        pairs = {
            "agents": (self.agents, self.except_agents),
            "tools": (self.tool_scope or self.tools, self.except_tools),
        }
        for field, (chosen, excepted) in pairs.items():
            if excepted and all(_leaves_none(excepted, glob) for glob in chosen or ("*",)):
                raise ValueError(f"'except_{field}' leaves none of the {field} that the policy applies to.")
        return self


def _selects(chosen: tuple[str, ...] | None, excepted: tuple[str, ...] | None, name: str | None) -> bool:
    return (chosen is None or covers(chosen, name)) and not (excepted and matches(excepted, name))


def _leaves_none(excepted: tuple[str, ...], glob: str) -> bool:
    return "*" in excepted or glob in excepted or (not WILDCARD.search(glob) and matches(excepted, glob))


class ToolPolicy(Policy):
    """A type that also takes a single `tool`, as its namesake in AG2's bundled middleware does."""

    name_fields: ClassVar[dict[str, str]] = {**Policy.name_fields, "tool": "tool"}

    tool: ToolGlob | None = None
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
    """A policy of your own that keeps state in the store, and so is exact across processes.

    Both methods run inside the decision's transaction, and run again after a conflict. They must therefore
    change nothing but `tx`, and no value in place.
    """

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Objections:
        """Judge an action by what `tx` reads. Return a violation, a list of them, or None.

        `fingerprint` is a keyed hash of the payload, so equal calls have equal fingerprints.
        """
        raise NotImplementedError

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """Note the action in `tx`, once its verdict is known. `passed` is false if the verdict is DENY.

        It does not run for a frozen agent, or for an action that waits for a reviewer.
        """


def globs_in(policy: Policy, field: str) -> tuple[str, ...]:
    """What one of its `name_fields` holds, which may be one glob, several or None."""
    written = getattr(policy, field) or ()
    return (written,) if isinstance(written, str) else written


def short_hash(data: object) -> str:
    return hashlib.sha256(encode(data)).hexdigest()[:16]


def policy_fields(policy: Policy) -> dict[str, Any]:
    """Without the defaults, so that a release which adds a field leaves ids and digests alone."""
    return {"type": policy.type, **policy.model_dump(exclude_defaults=True)}


def default_id(policy: Policy) -> str:
    """The id that a policy has when its author gave it none."""
    fields = {name: value for name, value in policy_fields(policy).items() if name != "id"}
    return f"{policy.type}-{short_hash(fields)[:10]}"
