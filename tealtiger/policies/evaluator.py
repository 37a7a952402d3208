"""A pure function from policies and an action to a verdict, by a plan for each agent and tool."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from tealtiger.actions import Action, Actor, Kind, Limit, Verdict
from tealtiger.cache import BoundedCache
from tealtiger.detect import Scanner, scrub
from tealtiger.detect.catalog import BUILT_IN_CATEGORIES
from tealtiger.forks import no_fork
from tealtiger.names import MAX_NAME_LENGTH
from tealtiger.payload import encode
from tealtiger.policies.base import STAGES, Policy, globs_in, policy_fields, short_hash
from tealtiger.policies.content import ContentPolicy
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.fields import fixed_start, folded
from tealtiger.policies.plan import ENGINE, Plan, failure

if TYPE_CHECKING:
    from tealtiger.policies.context import Sections

MAX_PLANS = 16_384
_BUILT_IN = frozenset(BUILT_IN_CATEGORIES)


class Evaluator:
    """Judges actions by a fixed set of policies, with no I/O and no clock."""

    def __init__(self, policies: tuple[Policy, ...] = (), sections: "Sections | None" = None) -> None:
        self.policies = policies
        self.context_rules = None if sections is None else sections.rules(self.scrub, policies)
        """What TealState enforces, if there is one."""
        ordered = [policy_fields(policy) for policy in sorted(policies, key=lambda policy: policy.id or "")]
        self.digest = short_hash([ordered, self.context_rules and self.context_rules.as_data()])
        self._patterns = _user_patterns(policies)
        self._hiders = sorted((p for p in _content(policies) if p.hides), key=lambda policy: policy.id or "")
        self._all_categories = _BUILT_IN.union(self._patterns)
        self._scanner = lru_cache(maxsize=256)(self._build_scanner)
        self._plans: BoundedCache[tuple[object, ...], Plan] = BoundedCache(MAX_PLANS)
        self._by_tool_start: dict[str, list[Policy]] = defaultdict(list)
        for policy in policies:
            for glob in policy.tool_scope or ("*",):
                self._by_tool_start[fixed_start(glob)].append(policy)
        self._sequences = [each for each in policies if each.type == "sequence" and each.action != "flag"]
        self._start_lengths = {len(start) for start in self._by_tool_start}

    def evaluate(self, action: Action) -> Verdict:
        """Never raises: whatever goes wrong is a denial."""
        try:
            plan = self.plan_for(action)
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
            scanner = self._scanner(self._all_categories)
            with no_fork.lock:
                return Verdict(encoded, findings=scanner.categories_in(encoded))
        except Exception:
            return Verdict()

    def plan_for(self, action: Action) -> Plan:
        return self._plan(action.kind, action.actor.agent, action.tool, action.plumbing, action.bound_by)

    def limits_for(self, action: Action) -> tuple[Limit, ...]:
        """The limits that `evaluate` would list, without judging the action."""
        return self.plan_for(action).limits

    def scanner_for(self, categories: frozenset[str]) -> Scanner:
        """For built-in categories and those that the policies define."""
        return self._scanner(categories)

    def may_withhold(self, kind: Kind, agent: str, tool: str | None = None) -> bool:
        """Could a policy deny, refer or redact such an action?"""
        return any(policy.action != "flag" for policy in self._plan(kind, agent, tool).policies)

    def permits_name(self, agent: str, tool: str) -> bool:
        """False when the names alone get a call denied or referred, whatever its arguments."""
        return all(found.effect == "flag" for found in self._plan("tool_call", agent, tool).settled)

    def denies_name(self, agent: str, tool: str, plumbing: bool) -> bool:
        """True when the names alone get a call denied, so that not even an approval could run it."""
        settled = self._plan("tool_call", agent, tool, plumbing).settled
        return any(found.effect == "deny" for found in settled)

    def needs_to_see(self, agent: str, tool: str) -> bool:
        """For a tool that a provider runs: its name is refused, or a policy aimed at it reads each call."""
        plans = (self._plan("tool_call", agent, tool), self._plan("tool_result", agent, tool))
        return not self.permits_name(agent, tool) or any(
            policy.tool_scope and policy.action != "flag" and not policy.names_only
            for plan in plans
            for policy in plan.policies
        )

    def aimed_at(self, agent: str) -> set[str]:
        """The globs by which policies single out tools of this agent, to block or to limit them."""
        globs: set[str] = set()
        for policy in self.policies:
            for field, what in policy.name_fields.items() if policy.action != "flag" else ():
                if what == "tool" and field not in policy.granting_fields and policy.binds(agent):
                    globs.update(globs_in(policy, field))
        return globs

    def follows_history(self, agent: str) -> bool:
        """Whether a verdict rests on what the agent's model has read, which must then all be in view."""
        return self.context_rules is not None or any(policy.binds(agent) for policy in self._sequences)

    def scrub(self, text: str) -> str:
        """The text without PII, secrets or matches of this engine's own patterns."""
        if not self._patterns:
            return scrub(text)
        return str(self._scanner(self._all_categories).redact(text))

    def _plan(
        self, kind: Kind, agent: str, tool: str | None, plumbing: bool = False, bound_by: tuple[str, ...] = ()
    ) -> Plan:
        key = (kind, agent, tool, plumbing, bound_by)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._build_plan(Action(kind, Actor(agent), tool, plumbing=plumbing, bound_by=bound_by))
            if len(tool or "") <= MAX_NAME_LENGTH:  # Models can invent tool names of any length.
                self._plans.put(key, plan)
        return plan

    def _candidates(self, tool: str) -> list[Policy]:
        """The policies that may cover a tool, found without a look at all the others. In order of id."""
        name = folded(tool)
        groups = [self._by_tool_start.get(name[:length], ()) for length in self._start_lengths]
        by_id = {policy.id or "": policy for group in groups for policy in group}
        return [by_id[policy_id] for policy_id in sorted(by_id)]

    def _build_plan(self, sample: Action) -> Plan:
        kind, agents, tool = sample.kind, (sample.actor.agent, *sample.bound_by), sample.tool
        candidates = self._candidates(tool or "")
        policies = [each for each in candidates if any(each.applies(kind, agent, tool) for agent in agents)]
        watchers = [each for each in candidates if any(each.watches(kind, agent, tool) for agent in agents)]
        sought = frozenset(name for policy in _content(policies) for name in policy.sought)
        return Plan(policies, watchers, self._hiders, self._scanner(sought or _BUILT_IN), sample)

    def _build_scanner(self, categories: frozenset[str]) -> Scanner:
        patterns = {name: pattern for name, pattern in sorted(self._patterns.items()) if name in categories}
        return Scanner(sorted(categories & _BUILT_IN), patterns, categories - self._all_categories)


def _content(policies: Iterable[Policy]) -> list[ContentPolicy]:
    return [policy for policy in policies if isinstance(policy, ContentPolicy)]


def _user_patterns(policies: Iterable[Policy]) -> dict[str, str]:
    patterns: dict[str, str] = {}
    detectors = {name for policy in _content(policies) for name in policy.detectors}
    for policy in _content(policies):
        for name, pattern in policy.patterns.items():
            if name in detectors or patterns.setdefault(name, pattern) != pattern:
                raise PolicyError(
                    f"Policy {policy.id!r}: Field 'patterns': Another policy defines {name!r} differently."
                )
    return patterns
