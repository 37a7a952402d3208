"""The engine is slow to import, so only the commands that need it load it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tealtiger.actions import Action, Actor, GovernanceAction, Verdict, read_row
from tealtiger.audit.trail import read_lines
from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import Invocation, command
from tealtiger.display import counted, json_lines, read_arguments, read_time

if TYPE_CHECKING:
    from tealtiger.engine import TealEngine

app = typer.Typer(help="Check, try out and draft policy files.", no_args_is_help=True)

PolicyFile = Annotated[Path, typer.Argument(help="A policy file: YAML, TOML or JSON.")]


def _load(file: Path) -> "TealEngine":
    from tealtiger.engine import TealEngine

    return TealEngine.from_file(file)


@command(app)
def check(invocation: Invocation, file: PolicyFile) -> None:
    """Load a policy file as a guard would, and list its policies."""
    engine = _load(file)
    policies = [{"id": p.id or p.type, "type": p.type, "action": p.action} for p in engine.policies]
    invocation.report(
        {"digest": engine.digest, "policies": policies},
        f"Valid: {counted(len(policies), 'policy', 'policies')}, with the digest {engine.digest}.",
    )
    if policies and not invocation.as_json:
        output.print_table(["Policy", "Type", "Action"], (list(policy.values()) for policy in policies))


@command(app)
def explain(
    invocation: Invocation,
    file: PolicyFile,
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[str, typer.Argument(help="Its arguments, as a JSON object.")] = "{}",
    agent: Annotated[str, typer.Option(help="Who calls it.")] = "agent",
) -> ExitCode:
    """Show what each policy says to one tool call."""
    from tealtiger.cli.trials import decide

    engine, action = _load(file), Action("tool_call", Actor(agent), tool, read_arguments(arguments))
    verdict = engine.evaluate(action)
    decision, opinions = decide(action, verdict), _opinions(engine, action, verdict)
    redacted = verdict.redacted if decision.action is GovernanceAction.MODIFY else None
    invocation.report(
        {
            "action": decision.action,
            "reason": decision.reason,
            "reason_codes": decision.reason_codes,
            "risk_score": decision.risk_score,
            "policy_ids": decision.policy_ids,
            "redacted_arguments": redacted,
            "policies": opinions,
        },
        f"{decision.action}: {agent!r} calls {tool!r}. {decision.reason or 'No objection.'}",
    )
    if not invocation.as_json:
        output.print_table(["Policy", "Says"], opinions.items())
        for line in [] if redacted is None else ["It runs with:", *json_lines(redacted)]:
            output.say(line)
    stopped = decision.action in (GovernanceAction.DENY, GovernanceAction.REFER)
    return ExitCode.ANSWER_IS_NO if stopped else ExitCode.DONE


def _opinions(engine: "TealEngine", action: Action, verdict: Verdict) -> dict[str, str]:
    opinions = {}
    for policy in engine.policies:
        applies = policy.applies(action.kind, action.actor.agent, action.tool)
        opinions[policy.id or policy.type] = "no objection" if applies else "does not apply"
    for policy_id in (*verdict.stateful, *(limit.policy_id for limit in verdict.limits)):
        opinions[policy_id] = "not judged: it depends on the store"
    for violation in reversed(verdict.violations):  # so that a policy's gravest one stays
        opinions[violation.policy_id] = f"{violation.effect}: {violation.code}. {violation.reason}"
    return opinions


@command(app)
def test(
    invocation: Invocation,
    file: PolicyFile,
    cases: Annotated[Path, typer.Argument(help="A file of expected decisions: YAML, TOML or JSON.")],
) -> ExitCode:
    """Compare a policy file's decisions with the expected ones."""
    from tealtiger.cli.trials import read_cases, run_case

    engine = _load(file)
    results = [run_case(engine, case) for case in read_cases(cases)]
    failed = [result for result in results if not result.passed]
    for result in [] if invocation.as_json else failed:
        output.labelled("FAIL ", f"{result.name}: {' '.join(result.problems)}", "FAIL")
    passed = len(results) - len(failed)
    invocation.report(
        {"passed": passed, "failed": len(failed), "cases": results}, f"{passed} passed, {len(failed)} failed."
    )
    return ExitCode.ANSWER_IS_NO if failed else ExitCode.DONE


@command(app)
def suggest(
    invocation: Invocation,
    since: Annotated[str | None, typer.Option(help="Only from this time on, or an age such as 7d.")] = None,
) -> None:
    """Print a first policy file, which allows the tool calls in the audit trail."""
    from tealtiger.cli.suggestion import Suggestion

    with invocation.controls() as controls, output.progress("Reading", len(controls.audit_trail)) as bar:
        start = 0 if since is None else read_time(since, controls.store.now()).timestamp() * 1000
        backend = controls.store.backend
        rows = (read_row(line) for _, line in read_lines(backend, backend.log_span(), bar))
        suggestion = Suggestion(row for row in rows if row.timestamp_ms >= start)
    if not suggestion.calls:
        raise ValueError("The trail holds no allowed tool call. Run your agents under a guard first.")
    text = suggestion.as_yaml()  # with --json too, since it refuses a size that would not load
    if invocation.as_json:
        output.print_json({"policies": suggestion.policies()})
        for note in suggestion.notes():
            output.tell(note)
    else:
        print(text, end="")
