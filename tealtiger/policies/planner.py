"""Picks out the policies that apply to an action, and the scanner that they need."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tealtiger.actions import Action, Actor, Kind
from tealtiger.detect import PII_CATEGORIES, SECRET_CATEGORIES, Scanner
from tealtiger.names import MAX_NAME_LENGTH
from tealtiger.policies.base import Policy
from tealtiger.policies.content import ContentPolicy
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.fields import fixed_start, folded
from tealtiger.policies.plan import Plan

MAX_PLANS = 16_384
BUILT_IN_CATEGORIES = frozenset((*PII_CATEGORIES, *SECRET_CATEGORIES))


class Planner:
    def __init__(self, policies: Sequence[Policy]) -> None:
        self.patterns = _user_patterns(policies)
        self.all_categories = BUILT_IN_CATEGORIES.union(self.patterns)
        self.scanner = lru_cache(maxsize=256)(self._build_scanner)
        self._plans: dict[tuple[object, ...], Plan] = {}
        self._by_tool_start: dict[str, list[Policy]] = defaultdict(list)
        for policy in policies:
            for glob in policy.tool_scope or ("*",):
                self._by_tool_start[fixed_start(glob)].append(policy)
        self._start_lengths = {len(start) for start in self._by_tool_start}

    def plan(
        self, kind: Kind, agent: str, tool: str | None, plumbing: bool = False, bound_by: tuple[str, ...] = ()
    ) -> Plan:
        key = (kind, agent, tool, plumbing, bound_by)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._build_plan(Action(kind, Actor(agent), tool, plumbing=plumbing, bound_by=bound_by))
            # Models can invent tool names, of any number and length.
            if len(self._plans) >= MAX_PLANS:
                self._plans.clear()
            if len(tool or "") <= MAX_NAME_LENGTH:
                self._plans[key] = plan
        return plan

    def _candidates(self, tool: str) -> list[Policy]:
        """The policies that may cover a tool, found without a look at all the others. In order of id."""
        name = folded(tool)
        groups = [self._by_tool_start.get(name[:length], ()) for length in self._start_lengths]
        by_id = {policy.id or "": policy for group in groups for policy in group}
        return [by_id[policy_id] for policy_id in sorted(by_id)]

    def _build_plan(self, sample: Action) -> Plan:
        kind, agents, tool = sample.kind, (sample.actor.agent, *sample.bound_by), sample.tool
        policies = [
            policy
            for policy in self._candidates(tool or "")
            if any(policy.applies(kind, agent, tool) for agent in agents)
        ]
        sought = frozenset(name for policy in _content(policies) for name in policy.sought)
        return Plan(policies, self.scanner(sought or BUILT_IN_CATEGORIES), sample)

    def _build_scanner(self, categories: frozenset[str]) -> Scanner:
        patterns = {name: pattern for name, pattern in sorted(self.patterns.items()) if name in categories}
        return Scanner(sorted(categories & BUILT_IN_CATEGORIES), patterns)


def _content(policies: Iterable[Policy]) -> list[ContentPolicy]:
    return [policy for policy in policies if isinstance(policy, ContentPolicy)]


def _user_patterns(policies: Iterable[Policy]) -> dict[str, str]:
    patterns: dict[str, str] = {}
    for policy in _content(policies):
        for name, pattern in policy.patterns.items():
            if patterns.setdefault(name, pattern) != pattern:
                raise PolicyError(
                    f"Policy {policy.id!r}: Field 'patterns': Another policy defines {name!r} differently."
                )
    return patterns
