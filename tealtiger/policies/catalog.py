"""The tools and agents that a guard has met, and whether its policies fit them."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from difflib import get_close_matches

from msgspec import Struct

from tealtiger.actions import Action, Actor, Violation
from tealtiger.cache import BoundedCache
from tealtiger.forks import new_lock
from tealtiger.names import suggest
from tealtiger.policies.base import Policy, globs_in
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.fields import WILDCARD, covers, fixed_start, folded, matches
from tealtiger.policies.tools import ArgumentUse, Mismatch, ToolSpec

MAX_AGENTS = 1024
MAX_TOOLS = 1024
"""Of one agent. Past either limit, those that were met longest ago are forgotten."""
MAX_OFFERS = 16_384
_NEARNESS = 0.8

logger = logging.getLogger("tealtiger")

Tools = dict[str, ToolSpec]


class _Misfit(Struct, frozen=True):
    policy: Policy
    problem: str
    refused: tuple[tuple[str, str], ...] = ()
    """Each agent and tool that the policy fails to guard. With none, the policy may yet be right."""


class ToolCatalog:
    def __init__(self, policies: Sequence[Policy]) -> None:
        self.misfits: dict[tuple[str, str], dict[str, Violation]] = {}
        """By agent and tool, and then by policy: the denials for tools that came too late to raise."""
        self._policies = policies
        self._agents: BoundedCache[str, Tools] = BoundedCache(MAX_AGENTS)
        self._offers: BoundedCache[tuple[str, str, str], ToolSpec] = BoundedCache(MAX_OFFERS)
        self._reported: BoundedCache[str, None] = BoundedCache(4096)
        self._lock = new_lock()

    def get(self, agent: str, tool: str) -> ToolSpec | None:
        """The tool as it was last offered to the agent, or None if it never was."""
        tools = self._agents.get(agent)
        return tools.get(tool) if tools else None

    def check(self, policies: Sequence[Policy]) -> None:
        """Raises PolicyError if one cannot fit the tools that are known."""
        agents = dict(self._agents)
        self._report(_misfits(policies, agents, agents), may_raise=True)

    def use(self, policies: Sequence[Policy]) -> None:
        """Raises PolicyError, and keeps the earlier policies, if one cannot fit the tools that are known."""
        with self._lock:
            self.check(policies)
            agents = dict(self._agents)
            self._policies, self.misfits = policies, {}
            self._report(_near_misses(policies, agents, agents))

    def declare(self, agent: str, specs: Iterable[ToolSpec], *, attaching: bool = False) -> None:
        """Add to an agent's tools. A policy that cannot fit raises when `attaching`, and else denies."""
        offered, known = {spec.name: spec for spec in specs}, self._agents.get(agent)
        if known is not None and offered.items() <= known.items() and not (attaching and self.misfits):
            return
        with self._lock:
            tools = dict([*{**self._agents.get(agent, {}), **offered}.items()][-MAX_TOOLS:])
            agents, changed = {**self._agents, agent: tools}, {agent: tools}
            misfits = list(_misfits(self._policies, agents, changed))
            self._report(misfits, may_raise=attaching)
            self._agents.put(agent, tools)
            denials = {key: found for key, found in self.misfits.items() if key[0] != agent}
            for misfit in misfits:
                denial = misfit.policy.failure("POLICY_MISMATCH", misfit.problem, 85)
                for key in misfit.refused:
                    denials[key] = {**denials.get(key, {}), denial.policy_id: denial}
            self.misfits = {key: found for key, found in denials.items() if key[0] in self._agents}
            self._report(_near_misses(self._policies, agents, changed))

    def remember_offers(self, actor: Actor, specs: Iterable[ToolSpec]) -> None:
        """By conversation, since agents of one name may have different versions of a tool."""
        for spec in specs:
            if self._offers.get(key := (actor.agent, actor.conversation, spec.name)) != spec:
                self._offers.put(key, deepcopy(spec))  # A model's client may rewrite the schema.

    def offer_for(self, call: Action) -> ToolSpec | None:
        """The tool that is called, as it last described itself in that conversation and this process."""
        return self._offers.get((call.actor.agent, call.actor.conversation, call.tool or ""))

    def forget(self, agent: str) -> None:
        with self._lock:
            self._agents.pop(agent, None)

    def objections(self, action: Action) -> list[Violation]:
        agents = (action.actor.agent, *action.bound_by) if action.kind == "tool_call" else ()
        return [v for agent in agents for v in self.misfits.get((agent, action.tool or ""), {}).values()]

    def _report(self, misfits: Iterable[_Misfit], *, may_raise: bool = False) -> None:
        for misfit in misfits:
            text = f"Policy {misfit.policy.id!r}: {misfit.problem}"
            if may_raise and misfit.refused and misfit.policy.action != "flag":
                raise PolicyError(text)
            if text not in self._reported:
                self._reported.put(text, None)
                logger.warning("%s", text)


def _covered(policy: Policy, agents: dict[str, Tools]) -> Iterator[tuple[str, ToolSpec]]:
    for agent in filter(policy.binds, agents):
        yield from ((agent, spec) for spec in agents[agent].values() if policy.covers_tool(spec.name))


def _misfits(
    policies: Sequence[Policy], agents: dict[str, Tools], changed: dict[str, Tools]
) -> Iterator[_Misfit]:
    """One policy may serve several tools, so it is enough for each argument to fit one of them."""
    for policy in policies:
        uses = list(policy.arguments_used())
        if not uses or not (tools := list(_covered(policy, changed))):
            continue
        for use in uses:
            if all(spec.mismatch(use) for _, spec in tools) and all(
                spec.mismatch(use) for _, spec in _covered(policy, agents)
            ):
                yield _fits_none(policy, use, tools, agents)
        for _, spec in tools:
            mismatches = [spec.mismatch(use) for use in uses]
            if spec.name in (policy.tool_scope or ()) and all(mismatches) and mismatches[0]:
                yield _Misfit(policy, _described(spec, mismatches[0]))


def _fits_none(
    policy: Policy, use: ArgumentUse, tools: list[tuple[str, ToolSpec]], agents: dict[str, Tools]
) -> _Misfit:
    """A tool that is still to come may fit, so only a slip of spelling or type is refused before then."""
    known = {folded(spec.name) for _, spec in _covered(policy, agents)}
    all_known = known.issuperset(map(folded, policy.tool_scope or ("*",)))
    found = [(agent, spec, mismatch) for agent, spec in tools if (mismatch := spec.mismatch(use))]
    refused = [
        (agent, spec, mismatch)
        for agent, spec, mismatch in found
        if all_known
        or _nearest(mismatch.missing, mismatch.instead)
        or (policy.tool_scope and not mismatch.missing)
    ]
    if not refused:
        return _Misfit(policy, f"No tool so far has an argument {'.'.join(use.path)!r} that it can judge.")
    return _Misfit(
        policy, _described(*refused[0][1:]), tuple((agent, spec.name) for agent, spec, _ in refused)
    )


def _described(spec: ToolSpec, mismatch: Mismatch) -> str:
    advice = f" {suggest(mismatch.missing, mismatch.instead):.300}" if mismatch.instead else ""
    return f"Tool {spec.name!r:.80} {mismatch.reason}.{advice}"


def _near_misses(
    policies: Sequence[Policy], agents: dict[str, Tools], changed: dict[str, Tools]
) -> Iterator[_Misfit]:
    """A name that matches nothing may belong to another process, so only one that is nearly right is news."""
    new = {"agent": set(changed), "tool": {name for tools in changed.values() for name in tools}}
    known = {"agent": set(agents), "tool": {name for tools in agents.values() for name in tools}}
    for policy in policies:
        for field, what in policy.name_fields.items():
            globs = globs_in(policy, field)
            is_match = matches if field in policy.granting_fields else covers
            unlisted = [name for name in new[what] if globs and not is_match(globs, name)]
            for glob in globs if unlisted else ():
                if glob in known[what] or not (meant := _meant(glob, unlisted)):
                    continue
                if not any(is_match((glob,), name) for name in known[what]):
                    problem = f"Field {field!r}: {glob!r} matches no {what} so far. Did you mean {meant!r}?"
                    yield _Misfit(policy, problem)


def _meant(glob: str, names: Sequence[str]) -> str | None:
    if start := fixed_start(glob) if WILDCARD.search(glob) else "":
        by_start = {name[: len(start)]: name for name in names}
        return by_start.get(_nearest(start, by_start) or "")
    words = glob.split()
    return _nearest(glob.strip("*"), names) or next((word for word in words if word in names), None)


def _nearest(name: str, names: Iterable[str]) -> str | None:
    """Names such as `worker_1` and `worker_2` differ on purpose."""
    wanted = folded(name)
    by_folded = {
        folded(other): other
        for other in names
        if folded(other) == wanted or re.sub(r"\d", "", folded(other)) != re.sub(r"\d", "", wanted)
    }
    close = get_close_matches(wanted, by_folded, n=1, cutoff=_NEARNESS)
    return by_folded[close[0]] if close else None
