"""Asks the policies about an action without running it, and compares the answer with what was expected."""

import os
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, StrictBool, ValidationError, model_validator

from tealtiger.actions import Action, Actor, Decision, GovernanceAction, Outcome, Verdict, Violation
from tealtiger.enforcer import Enforcer
from tealtiger.engine import TealEngine
from tealtiger.governor import Governor, enforcer_of
from tealtiger.policies import PolicyError
from tealtiger.policies.base import Stage
from tealtiger.policies.errors import explain
from tealtiger.policies.fields import ANY_CASE, SETTINGS, Name
from tealtiger.policies.files import read_policy_file

_READ_HISTORY = ("require_origin", "require_trust", "sequence")
_SHAPE = "Expected the one key 'cases', with a list of at least one case."


class Earlier(BaseModel):
    """A user's message, or a call that has run."""

    model_config = SETTINGS

    user: str | None = None
    tool: Name | None = None
    arguments: dict[str, Any] = {}
    result: Any = ""
    failed: StrictBool = False

    def replay(self, guard: Enforcer, actor: Actor) -> None:
        if self.user is not None:
            guard.decide(Action("message", Actor("user", role="user"), payload=self.user, from_person=True))
            return
        call = guard.decide(Action("tool_call", actor, self.tool, self.arguments))
        outcome: Outcome = "failed" if self.failed else "executed"
        guard.decide(Action("tool_result", actor, self.tool, self.result, call=call, outcome=outcome))

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.user is None) == (self.tool is None) or (self.user and len(self.model_fields_set) > 1):
            raise ValueError("Give either 'user' alone, or 'tool'.")
        return self


class Case(BaseModel):
    """One action, and the decision that it should get."""

    model_config = SETTINGS

    name: str | None = None
    before: list[Earlier] = []
    agent: Name = "agent"
    stage: Annotated[Stage, ANY_CASE] = "tool_call"
    tool: Name | None = None
    arguments: dict[str, Any] = {}
    content: Any = None
    expect: Annotated[Literal["allow", "deny", "refer", "modify"], ANY_CASE]
    codes: list[Name] | None = None
    policies: list[Name] | None = None

    def action(self) -> Action:
        payload = self.arguments if self.stage == "tool_call" else self.content
        return Action(self.stage, Actor(self.agent), self.tool, payload)

    @model_validator(mode="after")
    def _fits_its_stage(self) -> Self:
        needs = {"tool_call": ["tool"], "message": ["content"]}.get(self.stage, ["tool", "content"])
        takes = [*needs, "arguments"] if self.stage == "tool_call" else needs
        for field in ("tool", "arguments", "content"):
            if field in needs and getattr(self, field) is None:
                raise ValueError(f"A {self.stage} needs {field!r}.")
            if field in self.model_fields_set and field not in takes:
                raise ValueError(f"A {self.stage} has no {field!r}. Is 'stage' right?")
        return self


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    action: GovernanceAction
    problems: list[str]


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    try:
        document = read_policy_file(path, if_empty=_SHAPE)
        cases = document.get("cases") if isinstance(document, dict) and len(document) == 1 else None
        if not (isinstance(cases, list) and cases):
            raise PolicyError(_SHAPE)
        return [_read_case(number, written) for number, written in enumerate(cases, 1)]
    except PolicyError as error:
        raise PolicyError(f"{os.fspath(path)}: {error}") from None


def _read_case(number: int, written: object) -> Case:
    try:
        case = Case.model_validate(written)
    except ValidationError as error:
        raise PolicyError(f"Case {number}: {explain(error, Case)}") from None
    return case.model_copy(update={"name": case.name or f"case {number}"})


def decide(action: Action, verdict: Verdict) -> Decision:
    """What an enforcing guard decides when no freeze, budget or other shared state stands in the way."""
    decision = Decision("", action)
    if verdict.violations:
        decision.conclude(verdict.violations)
    return decision


def _objections_after(engine: TealEngine, case: Case, policy_ids: list[str]) -> list[Violation]:
    """What those policies say, in a store of the case's own that has seen what came before."""
    action, violations = case.action(), []
    with closing(Governor(engine, "OBSERVE", "memory://", follow_policies=False)) as guard:
        for earlier in case.before:
            earlier.replay(enforcer_of(guard), action.actor)
        for policy_id in policy_ids:
            check = partial(enforcer_of(guard).policy_set.checks[policy_id].check_state, action, "trial")
            found = guard.store.transact(check) or []
            violations += found if isinstance(found, list) else [found]
    return violations


def run_case(engine: TealEngine, case: Case) -> Result:
    action = case.action()
    verdict = engine.evaluate(action)
    if ids := [
        p.id for p in engine.policies if p.id in verdict.stateful and p.id and p.type in _READ_HISTORY
    ]:
        verdict.violations += tuple(_objections_after(engine, case, ids))
    decision = decide(action, verdict)
    problems = []
    if decision.action != case.expect.upper():
        problems.append(f"Expected {case.expect.upper()}, got {decision.action}. {decision.reason}".strip())
    if case.codes is not None and {code.upper() for code in case.codes} != set(decision.reason_codes):
        problems.append(f"Expected the codes {case.codes}, got {decision.reason_codes}.")
    if case.policies is not None and set(case.policies) != set(decision.policy_ids):
        problems.append(f"Expected the policies {case.policies}, got {list(decision.policy_ids)}.")
    return Result(case.name or "", not problems, decision.action, problems)
