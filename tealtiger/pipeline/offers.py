"""Decides which tools a model may read about. An entry is written when that changes, not for each request."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from tealtiger.actions import Action, Decision, GovernanceAction, Row, Violation, event, new_id, strongest
from tealtiger.cache import BoundedCache
from tealtiger.checks import pins
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.pipeline.step import without_referrals
from tealtiger.policies.pinning import PinTools
from tealtiger.policies.plan import failure
from tealtiger.policies.tools import ToolSpec
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import log

UNDER_REVIEW = "This tool's description has changed and is withheld. A person must approve each call."

Withheld = dict[str, str | None]
"""By tool: the description to offer in place of its own, or None to leave the tool out."""
_Pinned = list[tuple[ToolSpec, list[PinTools]]]


class OfferPipeline:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._logged: BoundedCache[tuple[object, ...], None] = BoundedCache(4096)

    def withheld(self, policies: PolicySet, request: Action, specs: Sequence[ToolSpec]) -> Withheld:
        """`request` is the model call that would offer these tools."""
        policies.tools.remember_offers(request.actor, specs)
        withheld = self._changed(policies, request, specs)
        for spec in specs:
            if violations := policies.objections_to_description(request, spec):
                if strongest(violations) is GovernanceAction.DENY:
                    withheld[spec.name] = None
                key = (policies.engine.digest, policies.mode, request.actor.agent, hash(repr(spec)))
                if key not in self._logged:
                    self._logged.put(key, None)
                    row = _row(policies, request, spec, violations)
                    row.timestamp_ms = self._store.now()
                    self._store.eventually(partial(log, row, policies.mode))
        return withheld if policies.enforcing else {}

    def _changed(self, policies: PolicySet, request: Action, specs: Sequence[ToolSpec]) -> Withheld:
        agents = (request.actor.agent, *request.bound_by)
        pinned: _Pinned = []
        for spec in specs:
            if by := [
                p for p in policies.pinning if any(p.applies("tool_call", a, spec.name) for a in agents)
            ]:
                pinned.append((spec, by))
        try:
            return self._store.transact(partial(_compare, policies, request, pinned)) if pinned else {}
        except Exception as error:  # What cannot be compared may have changed.
            failure("pin_tools", error)
            return {spec.name: None for spec, by in pinned if any(p.action != "flag" for p in by)}


def _compare(policies: PolicySet, request: Action, pinned: _Pinned, tx: Transaction) -> Withheld:
    withheld: Withheld = {}
    for spec, by in pinned:
        name = policies.describer.name(spec.name)
        accepted, version, is_news = pins.see(tx, request.actor.agent, spec, name)
        violations = [] if version == accepted else [policy.objection() for policy in by]
        if is_news:
            row = _row(policies, request, spec, violations)
            row.metadata = {**(row.metadata or {}), "digest": version.digest}
            tx.log(row, policies.mode)
        verdict = strongest(violations)
        # A schema holds text too, so a tool is offered for referral only with the schema that was accepted.
        if verdict is GovernanceAction.REFER and version.schema == accepted.schema:
            withheld.setdefault(spec.name, UNDER_REVIEW)
        elif verdict in (GovernanceAction.DENY, GovernanceAction.REFER):
            withheld[spec.name] = None
    return withheld


def _row(policies: PolicySet, request: Action, spec: ToolSpec, violations: Sequence[Violation]) -> Row:
    digest = policies.engine.digest
    if not violations:
        reason, name = "The tool was pinned at first sight.", policies.describer.name(spec.name)
        return event(
            "tool_description",
            request.actor,
            "TOOL_PINNED",
            reason,
            tool=name,
            source="policy",
            policy_digest=digest,
        )
    decision = Decision(
        new_id(), replace(request, kind="tool_description", tool=spec.name), policy_digest=digest
    )
    # Only calls are referred. The description is simply withheld.
    decision.conclude(without_referrals(violations, "deny"))
    decision.allowed = not (policies.enforcing and decision.action is GovernanceAction.DENY)
    return policies.describer.row(decision, (), None)
