"""One attempt at a decision, with all that surrounds its commit: outages, waits and resumed turns."""

from functools import partial
from time import monotonic, sleep

from msgspec.structs import replace

from tealtiger.actions import Decision, GovernanceAction, GovernanceMode, Resumed, Verdict
from tealtiger.audit.record import new_id
from tealtiger.deciding.judge import Case, Judge, write
from tealtiger.deciding.precedents import Precedents
from tealtiger.engine import TealEngine
from tealtiger.ledger.backlog import CommitInDoubt, Step
from tealtiger.ledger.expiry import Sweeper
from tealtiger.ledger.store import Store, Transaction
from tealtiger.review import approvals
from tealtiger.review.referrals import Referral, announce_again
from tealtiger.settings import Settings
from tealtiger.spend import holds
from tealtiger.spend.budget_warnings import warn_if_near
from tealtiger.storage import BackendUnavailable


class Proceedings:
    def __init__(self, engine: TealEngine, store: Store, settings: Settings) -> None:
        self.judge = Judge(engine, store.mode, settings)
        self._engine = engine
        self._store = store
        self._observing = store.mode is GovernanceMode.OBSERVE
        self._enforcing = store.mode is GovernanceMode.ENFORCE
        self._precedents = Precedents(store, self.judge.describer)
        self._sweeper = Sweeper(store)
        self._review_seconds = settings.referral_wait_seconds

    def attempt(self, case: Case) -> Decision | None:
        """None means: wait for `case.pause` seconds, and attempt again."""
        case.started = started = monotonic()
        try:
            if not case.began:
                self._open(case)
                if started < self._sweeper.next_time and (followed := self._precedents.follow(case)):
                    case.recorded.append(followed)
                    return followed
            if case.pause or started >= self._sweeper.next_time:
                self._sweeper.run()
            if case.awaiting is not None:
                if started > case.awaiting_until:
                    return case.awaiting
                self._take_up_edit(case, case.awaiting)
            decision = self._store.transact(partial(self._rule, case))
        except BackendUnavailable as error:
            decision = self._decide_offline(case, error)
        if decision is None:
            return self._undecided(case)
        case.recorded.append(decision)
        if case.action.call is not None:
            self._warn(decision, case.action.call)
        elif case.awaiting is not None:
            decision.modified |= decision.allowed and case.action.payload is not case.awaiting.subject.payload
        if decision.action is GovernanceAction.REFER and not decision.allowed and self._review_seconds:
            self._start_waiting(case, decision)
            return None
        return decision

    def _open(self, case: Case) -> None:
        action = case.action
        case.began = case.started
        if self._observing:
            case.verdict = self._engine.observe(action)
        elif action.kind == "speaker":
            case.verdict, case.preliminary = Verdict(cost_limits=self._engine.cost_limits_for(action)), True
        else:
            case.verdict = self._engine.evaluate(action)

    def _rule(self, case: Case, tx: Transaction) -> Decision | None:
        decision = self.judge.rule(case, tx)
        # A TealState reads each payload, so with one no two actions have the same shape.
        if decision is not None and self._engine.state is None:
            self._precedents.remember(case.verdict, decision, tx)
        return decision

    def _undecided(self, case: Case) -> Decision | None:
        if case.resolved:
            return Decision(case.decision_id, case.action, resumed=self._resume(case))
        if case.preliminary:
            case.verdict, case.preliminary = self._engine.evaluate(case.action), False
            return self.attempt(case)
        return None

    def _warn(self, result: Decision, call: Decision) -> None:
        if call.charge is not None and result.row is not None and result.row.cost:
            warn_if_near(self._store, call.subject.actor, call.charge.limits, result.row.cost)

    def _start_waiting(self, case: Case, referred: Decision) -> None:
        case.awaiting, case.awaiting_until = referred, case.started + self._review_seconds
        case.action = replace(
            case.action, call_id=approvals.call_id_for(referred.decision_id), resumable=False
        )
        if case.action.call is not None:  # the call has been charged
            case.action.call = replace(case.action.call, charge=None)
        case.decision_id = new_id()

    def _take_up_edit(self, case: Case, referred: Decision) -> None:
        referral = approvals.peek(self._store, referred.decision_id)
        if referral is not None and referral.edited and case.action.payload is referred.subject.payload:
            case.action = replace(
                case.action, payload=approvals.approved_call(referral).arguments, proposed=None
            )
            case.verdict = self._engine.evaluate(case.action)

    def _resume(self, case: Case) -> Resumed:
        resumed = Resumed()
        for referral in case.resolved:
            if referral.status == "rejected":
                resumed.notices.append(approvals.rejection_notice(referral))
            elif referral.kind == "tool_call":
                resumed.calls.append(approvals.approved_call(referral))
            elif len(case.resolved) == 1 and (reply := approvals.own_reply(referral)) is not None:
                resumed.reply = reply
            else:
                resumed.notices.append(self._deliver(referral, case))
        return resumed

    def _deliver(self, referral: Referral, turn: Case) -> str:
        case = Case(approvals.approved_action(referral), new_id(), recorded=turn.recorded)
        while (decision := self.attempt(case)) is None:
            sleep(case.pause)
        return approvals.delivery_notice(referral, decision)

    def _decide_offline(self, case: Case, error: BackendUnavailable) -> Decision:
        case.opened = None
        decision = self.judge.rule_offline(case, self._store.offline_view())
        if_applied = self._corrections(case, decision, error) if isinstance(error, CommitInDoubt) else []
        taken = [referral.request.decision_id for referral in case.resolved]
        if approvals.is_resumed(case.action):
            taken.append(approvals.resumed_id(case.action))
        give_back: list[Step] = [partial(announce_again, referral_id) for referral_id in taken]
        steps = [*self.judge.late_steps(decision), *give_back]
        vital = bool(taken or (decision.row and decision.row.cost))
        self._store.backlog.keep(error, steps, [*if_applied, *give_back], vital=vital)
        return decision

    def _corrections(self, case: Case, decision: Decision, doubt: CommitInDoubt) -> list[Step]:
        """What the trail needs if the unanswered commit applied, so that it ends with what happened."""
        sent, row = doubt.row_of(case.decision_id), decision.row
        assert row is not None
        if sent is None:
            return self.judge.late_steps(decision)
        if sent.outcome == row.outcome and (sent.action is row.action or not self._enforcing):
            return []
        decision.decision_id = row.decision_id = new_id()
        correction = replace(row, cost=0, correlation_id=case.decision_id)
        return [partial(write, correction, None), partial(holds.release, case.decision_id)]
