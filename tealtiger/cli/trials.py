"""Asks the policies about an action without running it, and compares the answer with what was expected."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from tealtiger.actions import Action, Actor, Decision, GovernanceAction, Verdict
from tealtiger.engine import TealEngine
from tealtiger.policies import PolicyError
from tealtiger.policies.base import Stage
from tealtiger.policies.errors import explain
from tealtiger.policies.fields import ANY_CASE, SETTINGS, Name
from tealtiger.policies.files import read_policy_file

_SHAPE = "Expected the one key 'cases', with a list of at least one case."


class Case(BaseModel):
    """One action, and the decision that it should get."""

    model_config = SETTINGS

    name: str | None = None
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


def run_case(engine: TealEngine, case: Case) -> Result:
    action = case.action()
    decision = decide(action, engine.evaluate(action))
    problems = []
    if decision.action != case.expect.upper():
        problems.append(f"Expected {case.expect.upper()}, got {decision.action}. {decision.reason}".strip())
    if case.codes is not None and {code.upper() for code in case.codes} != set(decision.reason_codes):
        problems.append(f"Expected the codes {case.codes}, got {decision.reason_codes}.")
    if case.policies is not None and set(case.policies) != set(decision.policy_ids):
        problems.append(f"Expected the policies {case.policies}, got {list(decision.policy_ids)}.")
    return Result(case.name or "", not problems, decision.action, problems)
