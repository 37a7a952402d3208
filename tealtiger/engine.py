"""TealEngine: a pure function from policies and an action to a verdict."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from tealtiger.actions import Action, Kind, Verdict
from tealtiger.detect import scrub
from tealtiger.forks import no_fork
from tealtiger.payload import encode
from tealtiger.policies.base import STAGES, Policy
from tealtiger.policies.cost_limit import CostLimit
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.loading import as_list, build_policies, fields_of, short_hash, split_document
from tealtiger.policies.plan import ENGINE, failure
from tealtiger.policies.planner import Planner

if TYPE_CHECKING:
    from tealtiger.state import TealState


class TealEngine:
    """Judges actions by a fixed set of policies, with no I/O and no clock.

    `policy` is a mapping shaped like a policy file. `modules` may hold one TealState.
    """

    def __init__(
        self,
        policies: Iterable[Mapping[str, Any] | Policy] | None = None,
        *,
        policy: Mapping[str, Any] | None = None,
        modules: Iterable["TealState"] = (),
    ) -> None:
        in_document, sections = split_document({} if policy is None else policy)
        self.policies = build_policies([*as_list(() if policies is None else policies), *in_document])
        self._planner = Planner(self.policies)
        self.state = _state_module(self, list(modules), sections)
        ordered = sorted(self.policies, key=lambda policy: policy.id or "")
        state_rules = self.state.rules.as_data() if self.state else None
        self.digest = short_hash([[fields_of(policy) for policy in ordered], state_rules])

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, modules: Iterable["TealState"] = ()) -> Self:
        """Load a YAML, TOML or JSON policy file."""
        from tealtiger.policies.files import read_policy_file

        try:
            return cls(policy=read_policy_file(path), modules=modules)
        except PolicyError as error:
            raise PolicyError(f"{os.fspath(path)}: {error}") from None

    def evaluate(self, action: Action) -> Verdict:
        """Never raises: whatever goes wrong is a denial."""
        try:
            plan = self._planner.plan(
                action.kind, action.actor.agent, action.tool, action.plumbing, action.bound_by
            )
        except Exception as error:
            return Verdict(violations=(failure(ENGINE, error),))
        with no_fork.lock:
            return plan.judge(action)

    def observe(self, action: Action) -> Verdict:
        """What an action holds, without judging it. A payload that cannot be read holds nothing."""
        if action.kind not in STAGES:
            return Verdict()
        try:
            encoded = encode(action.payload)
            scanner = self._planner.scanner(self._planner.all_categories)
            with no_fork.lock:
                return Verdict(encoded, findings=scanner.categories_in(encoded))
        except Exception:
            return Verdict()

    def cost_limits_for(self, action: Action) -> tuple[CostLimit, ...]:
        """The cost limits that `evaluate` would list, without judging the action."""
        return self._planner.plan(action.kind, action.actor.agent, action.tool, action.plumbing).cost_limits

    def may_withhold(self, kind: Kind, agent: str, tool: str | None = None) -> bool:
        """Could a policy deny, refer or redact such an action? If not, it may be streamed."""
        return any(policy.action != "flag" for policy in self._planner.plan(kind, agent, tool).policies)

    def permits_name(self, agent: str, tool: str) -> bool:
        """False when the names alone get a call denied or referred, whatever its arguments."""
        return all(found.effect == "flag" for found in self._planner.plan("tool_call", agent, tool).settled)

    def denies_name(self, agent: str, tool: str, plumbing: bool) -> bool:
        """True when the names alone get a call denied, so that not even an approval could run it."""
        settled = self._planner.plan("tool_call", agent, tool, plumbing).settled
        return any(found.effect == "deny" for found in settled)

    def needs_to_see(self, agent: str, tool: str) -> bool:
        """For a tool that a provider runs: its name is refused, or a policy aimed at it reads each call."""
        plans = (self._planner.plan("tool_call", agent, tool), self._planner.plan("tool_result", agent, tool))
        return not self.permits_name(agent, tool) or any(
            policy.tool_scope and policy.action != "flag" and not policy.names_only
            for plan in plans
            for policy in plan.policies
        )

    def scrub(self, text: str) -> str:
        """The text without PII, secrets or matches of this engine's own patterns."""
        if not self._planner.patterns:
            return scrub(text)
        return str(self._planner.scanner(self._planner.all_categories).redact(text))

    def __repr__(self) -> str:
        return f"<TealEngine {self.digest} with {len(self.policies)} policies>"


def _state_module(
    engine: TealEngine, modules: list["TealState"], sections: Mapping[str, Any] | None
) -> "TealState | None":
    if not modules and sections is None and not any(p.type == "require_trust" for p in engine.policies):
        return None
    from tealtiger.state import TealState

    if len(modules) > 1 or not all(isinstance(module, TealState) for module in modules):
        raise PolicyError("'modules' takes one TealState and nothing else.")
    module = modules[0] if modules else TealState()
    try:
        module.join(engine, sections or {})
    except ValueError as error:
        raise PolicyError(f"In 'state': {error}") from None
    return module
