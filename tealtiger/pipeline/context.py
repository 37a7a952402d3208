"""Decisions on changes to a context: a mutation, and the messages of a model request."""

from collections.abc import Sequence
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from tealtiger.actions import Action, Actor, GovernanceAction, Row, strongest
from tealtiger.cache import BoundedCache
from tealtiger.checks.context import audit_rows
from tealtiger.checks.context.mutation import Caller, EntryFields, Mutation
from tealtiger.checks.context.mutator import MutationDecision, Mutator, Screening
from tealtiger.checks.context.records import Header
from tealtiger.checks.context.request_filter import RequestFilter
from tealtiger.checks.context.taint import carry_over
from tealtiger.checks.context.transcript import Transcript
from tealtiger.checks.freezes import frozen_objection
from tealtiger.checks.placeholders.hider import without_known_values
from tealtiger.items import Item, View
from tealtiger.pipeline.placeholders import redacted_for_good
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.pipeline.step import UNAVAILABLE, without_referrals
from tealtiger.storage import BackendUnavailable
from tealtiger.store.expiry import sweep_all
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import log
from tealtiger.store.writers import CommitInDoubt

_MAX_TRANSCRIPTS = 2000


class ContextPipeline:
    """Those of one guard. It remembers recent conversations from one request to the next."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._transcripts: BoundedCache[tuple[object, ...], Transcript] = BoundedCache(_MAX_TRANSCRIPTS)

    def view(self, policies: PolicySet, actor: Actor, items: Sequence[Item]) -> View:
        """Record a model request's messages, and tell which of them the model may receive."""
        rules, enforcing = policies.engine.context_rules, policies.enforcing
        if rules is None:
            return View()
        key = (actor.agent, actor.session, actor.conversation, actor.labels)
        known = self._transcripts.pop(key, None)

        def step(tx: Transaction) -> tuple[View, Transcript]:
            tx.mode = policies.mode
            request = RequestFilter(rules, actor, items, known, tx, enforcing)
            view = request.run()
            if policies.tokenizes and view.shared:
                view = replace(view, shared=without_known_values(tx, actor, view.shared))
            return view, request.transcript

        try:
            view, transcript = self._store.transact(step)
        except BackendUnavailable as error:
            # The messages are still in the history, so the first request after the outage takes them in.
            frozen = frozen_objection(self._store.offline(), actor)
            if not (why := list(filter(None, [frozen, UNAVAILABLE if enforcing else None]))):
                return View()
            return View(
                audit_rows.decision_of(self._keep(error, audit_rows.refusal_row(actor, why, {})), why)
            )
        self._transcripts.put(key, transcript)
        return view

    def carry_over(self, source: Actor, target: Actor) -> None:
        self._store.eventually(partial(carry_over, source, target))

    def mutate(
        self, policies: PolicySet, mutation: Mutation, caller: Caller, actor: Actor, context: str
    ) -> MutationDecision:
        store, rules = self._store, policies.engine.context_rules
        assert rules is not None
        mutator = Mutator(rules, mutation, _screen(policies, actor, mutation.entry), caller, actor, context)
        try:
            sweep_all(store)
            mutator.find_message(store)
            return store.transact(mutator.step)
        except BackendUnavailable as error:
            row = mutator.refusal_row([*mutator.objections(store.offline()), UNAVAILABLE])
            if isinstance(error, CommitInDoubt):
                row.reason += " It gave no answer, so the mutation may have applied."
            return mutator.decision(self._keep(error, row), Header(""))

    def _keep(self, error: BackendUnavailable, row: Row) -> Row:
        row.timestamp_ms = self._store.now()
        self._store.backlog.keep(error, [partial(log, row, None)], vital=False)
        return row


def _screen(policies: PolicySet, actor: Actor, entry: EntryFields) -> Screening:
    """A model will receive the content, so it is judged as a tool's result or as its writer's message."""
    if entry.content is None:
        return Screening(entry)
    action = Action("tool_result" if entry.tool else "message", actor, entry.tool, entry.content)
    verdict = policies.verdict(action)
    if policies.tokenizes and verdict.encoded:  # An entry outlasts a conversation, and its placeholders.
        verdict = redacted_for_good(policies, action, verdict)
    # A mutation cannot wait for a reviewer.
    objections = without_referrals(verdict.violations, "deny")
    if not policies.enforcing:
        return Screening(entry, verdict.findings, objections)
    if verdict.redacted is not UNSET:
        entry = entry.model_copy(update={"content": verdict.redacted})
    return Screening(entry, verdict.findings, objections, strongest(objections) is GovernanceAction.DENY)
