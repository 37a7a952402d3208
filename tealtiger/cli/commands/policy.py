"""The engine is slow to import, so only the commands that need it load it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tealtiger.actions import Action, Actor, GovernanceAction, Verdict
from tealtiger.audit.index import TrailIndex
from tealtiger.audit.trail import read_lines, readable_rows
from tealtiger.checks.pushed import PushedPolicies
from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import LOGIN, By, Invocation, command, time_option
from tealtiger.display import counted, json_lines, moment, read_arguments
from tealtiger.operations import fleet
from tealtiger.operations.controls import Controls, push_document

if TYPE_CHECKING:
    from tealtiger.engine import TealEngine

app = typer.Typer(help="Check, try out, draft and push policies, and see what they do.", no_args_is_help=True)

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
        start = 0 if since is None else time_option("--since", since, controls.store.now()).timestamp() * 1000
        backend = controls.store.backend
        rows = readable_rows(read_lines(backend, backend.log_span(), bar))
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


@command(app)
def push(invocation: Invocation, file: PolicyFile, by: By = LOGIN) -> None:
    """Check a policy file, and give it to every guard that has follow_policies."""
    engine = _load(file)
    with invocation.controls() as controls:
        warnings = _not_following(controls)
        _report_push(
            invocation, push_document(controls.store, engine.digest, engine.as_json(), by=by), warnings
        )


@command(app)
def rollback(
    invocation: Invocation,
    version: Annotated[int | None, typer.Argument(help="Default: the one before the set in force.")] = None,
    by: By = LOGIN,
) -> None:
    """Push an earlier version again."""
    with invocation.controls() as controls:
        warnings = _not_following(controls)
        _report_push(invocation, controls.rollback_policies(version, by=by), warnings)


def _not_following(controls: Controls) -> list[str]:
    processes = [each for running in fleet.running_sets(controls.store, []) for each in running.processes]
    if not (others := sum(not process.follows for process in processes)):
        return []
    return [f"{counted(others, 'process', 'processes')} will not take this up, for want of follow_policies."]


def _report_push(invocation: Invocation, pushed: PushedPolicies, warnings: list[str]) -> None:
    restores = f" It restores version {pushed.restores}." if pushed.restores else ""
    invocation.report(pushed, f"Pushed version {pushed.version}, with the digest {pushed.digest}.{restores}")
    output.warn(warnings)


@command(app)
def history(
    invocation: Invocation,
    version: Annotated[int | None, typer.Argument(help="Print this version, as a policy file.")] = None,
) -> None:
    """List the pushes, oldest first. The last one is in force."""
    with invocation.controls() as controls:
        pushes = controls.policy_history()
    if version is not None:
        if not (documents := [each.document for each in pushes if each.version == version]):
            raise ValueError(f"The history has no version {version}.")
        output.say(documents[0])
    elif invocation.as_json or not pushes:
        invocation.report(pushes, "No policies have been pushed.")
    else:
        rows = (
            [str(p.version), moment(p.pushed_ms), p.by or "", p.digest, str(p.restores or "")] for p in pushes
        )
        output.print_table(["Version", "Pushed", "By", "Digest", "Restores"], rows, whole=["Digest"])


@command(app)
def running(invocation: Invocation) -> None:
    """Show which policy set each process ran at its last action."""
    with invocation.controls() as controls:
        sets = fleet.running_sets(controls.store, controls.policy_history())
    if invocation.as_json or not sets:
        invocation.report(sets, "No process has acted in the last day.")
        return
    rows = (
        [
            f"{process.program} {process.pid} on {process.host}",
            each.digest,
            str(each.version or ""),
            process.mode,
            process.problem or ("yes" if process.follows else "no"),
            moment(process.acted_ms),
        ]
        for each in sets
        for process in each.processes
    )
    output.print_table(["Process", "Digest", "Version", "Mode", "Follows", "Acted"], rows, whole=["Digest"])


@command(app)
def report(
    invocation: Invocation,
    since: Annotated[str | None, typer.Option(help="Only from this time on, or an age such as 7d.")] = None,
) -> None:
    """Count how often each policy denied, referred, redacted or flagged."""
    with invocation.controls() as controls, output.progress("Reading", len(controls.audit_trail)) as bar:
        store = controls.store
        since_ms = 0 if since is None else time_option("--since", since, store.now()).timestamp() * 1000
        index = TrailIndex(store, since_ms, for_searches=False)
        index.catch_up(progress=bar)
        counts = fleet.policy_report(store, index)
    if invocation.as_json or not counts:
        invocation.report(counts, "No policy is running or has objected.")
        return
    rows = (
        [
            c.policy_id,
            c.type or "",
            *(f"{n:,}" for n in (c.denied, c.referred, c.redacted, c.flagged, c.not_enforced)),
        ]
        for c in counts
    )
    output.print_table(["Policy", "Type", "Denied", "Referred", "Redacted", "Flagged", "Not enforced"], rows)
