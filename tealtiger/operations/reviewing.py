"""What a reviewer is told before an answer is accepted. The agent's own guard still has the last word."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tealtiger.actions import Action, GovernanceMode, Row, Verdict, Violation
from tealtiger.checks import answers, referrals
from tealtiger.checks.freezes import FreezeCheck
from tealtiger.checks.holds import HoldKeeper
from tealtiger.checks.limits import Budgets, LimitCheck
from tealtiger.checks.published import PUBLISHED
from tealtiger.checks.referrals import ReferralError
from tealtiger.checks.running import Rule, StoredSet
from tealtiger.names import check_name
from tealtiger.operations.controls import Controls
from tealtiger.operations.fleet import set_in_force
from tealtiger.quotes import Quoter
from tealtiger.settings import Settings
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction

if TYPE_CHECKING:
    from tealtiger.policies.evaluator import Evaluator


_UNKNOWN = StoredSet((Rule("its policies, which the store does not have", "", "deny", None),))


class Review(NamedTuple):
    blocks: list[str]
    """What would block the action if it ran now, each in a sentence."""
    cautions: list[str]


def review(
    store: Store,
    decision_id: str,
    latest: Mapping[str, Row],
    edit: dict[str, Any] | None = None,
    state: str = "pending",
) -> Review:
    """`latest` has agents' last decisions, which say what policies they run.

    It raises a ValueError for an edit that the tool or a policy refuses, since waiting will not help that.
    """
    check_name("decision_id", decision_id)
    referral = store.transact(lambda tx: referrals.in_state(tx, decision_id, state))
    if edit is not None:
        answers.changed_names(referral, edit)
    last = latest.get(referral.actor.agent, referral.request)
    digest, stored = set_in_force(store, last.policy_digest)
    is_judged = referral.kind == "tool_call" and last.mode is GovernanceMode.ENFORCE
    stored = stored or _UNKNOWN
    evaluator, unchecked = _load(stored.rules if is_judged else ())
    action = referral.action(json.loads(referral.payload))
    verdict = evaluator.evaluate(action)
    if edit is not None:
        before, verdict = verdict, evaluator.evaluate(action := referral.action(edit))
        if refusals := _blocking(set(verdict.violations) - set(before.violations)):
            raise ValueError(f"The edit was refused. {' '.join(refusals)}")
    shared = store.transact(partial(_from_the_store, store, action, verdict, digest, stored, is_judged))
    found = [f"The action would be blocked. {each}" for each in _blocking([*shared, *verdict.violations])]
    # An origin is judged by what the conversation holds when the call runs.
    origins = (rule for rule in stored.rules if rule.type == "require_origin" and rule.id in verdict.stateful)
    names = ", ".join(rule.id for rule in (*unchecked, *origins) if rule.action == "deny")
    caution = f"Only the agent's own program can check this edit against: {names}."
    return Review(found, [caution] if names and edit is not None else [])


def reject_many(controls: Controls, ids: Iterable[str], by: str, note: str) -> tuple[list[str], list[str]]:
    """The ids that were rejected, and how each of the others stands."""
    rejected, others = [], []
    for decision_id in dict.fromkeys(ids):
        try:
            controls.resolve_refer(decision_id, "DENY", by=by, note=note)
            rejected.append(decision_id)
        except ReferralError as error:
            others.append(str(error))
    return rejected, others


def _from_the_store(
    store: Store,
    action: Action,
    verdict: Verdict,
    digest: str,
    stored: StoredSet,
    is_judged: bool,
    tx: Transaction,
) -> list[Violation]:
    """The guard's own checks, in a commit that changes nothing."""
    found = list(filter(None, [FreezeCheck().check_state(action, "", tx)]))
    if is_judged:
        settings, published = Settings(tool_costs=stored.tool_costs), tx.fetch(PUBLISHED, digest) or []
        keeper = HoldKeeper(store, settings.hold_seconds)
        budgets = Budgets(digest, published, GovernanceMode.ENFORCE, Quoter(settings), keeper, settings)
        found += LimitCheck(budgets, verdict.limits, "").check_state(action, "", tx)
    tx.discard_changes()
    return found


def _blocking(violations: Iterable[Violation]) -> list[str]:
    """A call waits out what will lapse soon, and a check that fails here may work in the agent's program."""
    return sorted(
        f"{each.policy_id}: {each.reason} {each.advice}".strip()
        for each in violations
        if each.effect == "deny" and each.code != "ENGINE_ERROR" and not 0 < each.retry_after <= each.patience
    )


@lru_cache(maxsize=16)
def _load(rules: tuple[Rule, ...]) -> tuple["Evaluator", list[Rule]]:
    """With the rules that this process cannot load. Pydantic is slow to import, and few commands need it."""
    from tealtiger.policies.evaluator import Evaluator
    from tealtiger.policies.files import PARSERS
    from tealtiger.policies.loading import build_policies

    loaded = {}
    for rule in rules:
        with suppress(ValueError):
            [loaded[rule]] = build_policies([PARSERS[".json"](rule.written or "null")])
    return Evaluator(tuple(loaded.values())), [rule for rule in rules if rule not in loaded]
