"""All that a decision depends on besides the store, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tealtiger.actions import Action, GovernanceMode, Limit, Verdict, Violation
from tealtiger.audit.describe import Describer
from tealtiger.checks import Check
from tealtiger.checks.context.check import TrustCheck
from tealtiger.checks.holds import HoldKeeper
from tealtiger.checks.limits import Budgets
from tealtiger.checks.loops import LoopCheck
from tealtiger.checks.origins import OriginCheck
from tealtiger.checks.pins import PinCheck
from tealtiger.checks.sequences import SequenceCheck
from tealtiger.detect import SECRET_CATEGORIES
from tealtiger.policies.base import SharedStatePolicy, StatefulPolicy, default_id
from tealtiger.policies.catalog import ToolCatalog
from tealtiger.policies.content import SecretDetection
from tealtiger.policies.context import RequireTrust
from tealtiger.policies.evaluator import Evaluator
from tealtiger.policies.limits import CostLimit, LimitPolicy, LoopLimit
from tealtiger.policies.origins import RequireOrigin
from tealtiger.policies.pinning import PinTools
from tealtiger.policies.sequence import ToolSequence
from tealtiger.policies.tools import ToolSpec
from tealtiger.quotes import Quoter
from tealtiger.settings import Settings


@dataclass(frozen=True)
class Following:
    """For a guard that runs the policies which are pushed to its store."""

    pushed_ms: int = 0
    """Of the last push that it has taken up, or has failed to."""
    refusal: Violation | None = None
    """Denies every new action, while it has no set or could not load the latest."""


@dataclass(frozen=True, eq=False)
class PolicySet:
    """A guard has a new one whenever its engine or mode changes, and a decision reads it once."""

    engine: Evaluator
    mode: GovernanceMode
    enforcing: bool
    observing: bool
    """The mode again, since each decision asks and an enum is slow to compare."""
    describer: Describer
    budgets: Budgets
    referral_seconds: float
    checks: Mapping[str | None, Check]
    """By id, for each policy that needs the store and is not a limit."""
    flagging: Mapping[str | None, Check]
    """Those of them that only flag, and so must not block even when they fail."""
    tools: ToolCatalog
    following: "Following | None" = None

    @cached_property
    def limits(self) -> dict[str, tuple[Limit, ...]]:
        return limits_of(self.engine)

    @cached_property
    def sequences(self) -> list[ToolSequence]:
        return [policy for policy in self.engine.policies if isinstance(policy, ToolSequence)]

    @cached_property
    def traces_origins(self) -> bool:
        return any(isinstance(policy, RequireOrigin) for policy in self.engine.policies)

    @cached_property
    def pinning(self) -> list[PinTools]:
        return [policy for policy in self.engine.policies if isinstance(policy, PinTools)]

    @cached_property
    def reads_descriptions(self) -> bool:
        return any("tool_description" in (policy.stages or ()) for policy in self.engine.policies)

    @cached_property
    def screens_tools(self) -> bool:
        """Whether an adapter must ask which tools to withhold from a model."""
        return not self.observing and (self.reads_descriptions or bool(self.pinning))

    def objections_to_description(self, action: Action, spec: ToolSpec) -> tuple[Violation, ...]:
        if not self.reads_descriptions:
            return ()
        text = [spec.name, spec.description, spec.schema]
        described = Action("tool_description", action.actor, spec.name, text, bound_by=action.bound_by)
        return self.engine.evaluate(described).violations

    @cached_property
    def tokenizes(self) -> bool:
        return self.enforcing and self.reveals

    @cached_property
    def reveals(self) -> bool:
        """In any mode, since a conversation keeps the placeholders that it got under ENFORCE."""
        return any(policy.action == "tokenize" for policy in self.engine.policies)

    @cached_property
    def secret_kinds(self) -> frozenset[str]:
        """The categories and fields under which a hidden value is a secret."""
        own = (policy.kinds_hidden for policy in self.engine.policies if isinstance(policy, SecretDetection))
        return frozenset(SECRET_CATEGORIES).union(*own)

    def verdict(self, action: Action) -> Verdict:
        engine = self.engine
        if self.observing:
            return engine.observe(action)
        verdict = engine.evaluate(action)
        if self.following and self.following.refusal and action.call is None and not action.recalled:
            verdict.violations = (self.following.refusal, *verdict.violations)
        if self.reads_descriptions and action.kind == "tool_call" and (spec := self.tools.offer_for(action)):
            verdict.violations = (*self.objections_to_description(action, spec), *verdict.violations)
        if self.tools.misfits:
            verdict.violations = (*self.tools.objections(action), *verdict.violations)
        return verdict


def limits_of(engine: Evaluator) -> dict[str, tuple[Limit, ...]]:
    """By policy id."""
    policies = (policy for policy in engine.policies if isinstance(policy, LimitPolicy))
    return {policy.id or "": tuple(policy.limits()) for policy in policies}


def compile_policies(
    engine: Evaluator,
    mode: GovernanceMode,
    quoter: Quoter,
    keeper: HoldKeeper,
    settings: Settings,
    tools: ToolCatalog,
    following: Following | None,
) -> PolicySet:
    cost_limits = [_as_published(policy) for policy in engine.policies if isinstance(policy, CostLimit)]
    budgets = Budgets(engine.digest, cost_limits, mode, quoter, keeper, settings)
    checks = {
        policy.id: _check_of(policy, engine, tools)
        for policy in engine.policies
        if isinstance(policy, SharedStatePolicy)
    }
    enforcing, observing = mode is GovernanceMode.ENFORCE, mode is GovernanceMode.OBSERVE
    return PolicySet(
        engine,
        mode,
        enforcing,
        observing,
        Describer(engine.scrub, engine.policies),
        budgets,
        settings.referral_seconds,
        checks,
        {each.id: checks[each.id] for each in engine.policies if each.id in checks and each.action == "flag"},
        tools,
        following,
    )


def _as_published(policy: CostLimit) -> dict[str, Any]:
    fields = policy.model_dump(include=CostLimit.model_fields.keys() - {"type"}, exclude_defaults=True)
    has_part = policy.id != default_id(policy) and any(limit.is_short_form for limit in policy.limits())
    return {**fields, "account": None} if has_part else fields


def _check_of(policy: SharedStatePolicy, engine: Evaluator, tools: ToolCatalog) -> Check:
    if isinstance(policy, StatefulPolicy):
        return policy
    if isinstance(policy, PinTools):
        return PinCheck(policy, tools.offer_for)
    if isinstance(policy, LoopLimit):
        return LoopCheck(policy)
    if isinstance(policy, ToolSequence):
        return SequenceCheck(policy)
    if isinstance(policy, RequireOrigin):
        assert engine.context_rules is not None
        return OriginCheck(policy, engine.context_rules)
    assert isinstance(policy, RequireTrust)
    return TrustCheck(policy)
