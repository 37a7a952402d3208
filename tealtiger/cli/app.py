"""Puts the commands together, and turns their errors into messages and exit codes."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import typer

from tealtiger.checks.referrals import ReferralError
from tealtiger.cli.commands import (
    audit,
    budget,
    console,
    context,
    freeze,
    limit,
    policy,
    referrals,
    spending,
    status,
    tools,
)
from tealtiger.cli.exits import ExitCode
from tealtiger.cli.invocation import BackendOption, Invocation, JsonOption, NamespaceOption
from tealtiger.cli.output import tell, tell_error_as_json
from tealtiger.storage import BackendMisconfigured, BackendUnavailable

_UsageError: Any = typer.BadParameter.__base__
"""Typer does not export it, and takes it from click in some releases and from a private copy in others."""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
app.add_typer(status.app)
app.add_typer(freeze.app)
app.add_typer(budget.app, name="budget")
app.add_typer(limit.app, name="limit")
app.add_typer(spending.app)
app.add_typer(referrals.app, name="referrals")
app.add_typer(tools.app, name="tools")
app.add_typer(context.app, name="context")
app.add_typer(audit.app, name="audit")
app.add_typer(policy.app, name="policy")
app.add_typer(console.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("ag2-tealtiger"))
        raise typer.Exit


@app.callback()
def options_before_the_command(
    typer_context: typer.Context,
    backend: BackendOption = None,
    namespace: NamespaceOption = None,
    as_json: JsonOption = False,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Watch and steer governed agents, through the store that they share."""
    typer_context.obj = Invocation(backend, namespace, as_json)


def run(arguments: Sequence[str]) -> int:
    fail = partial(_fail, as_json="--json" in arguments)
    try:
        return app(arguments, prog_name="tealtiger", standalone_mode=False) or ExitCode.DONE
    except _UsageError as error:
        problem = error.format_message().replace("Value error, ", "")  # empty when the help was shown instead
        stop = "" if problem.endswith((".", "?", "?)")) else "."
        return fail(ExitCode.BAD_INPUT, f"{problem}{stop} Try --help.") if problem else ExitCode.BAD_INPUT
    except typer.Abort:
        return ExitCode.INTERRUPTED
    except BackendMisconfigured as error:
        return fail(ExitCode.NO_STORE, error)
    except BackendUnavailable as error:
        return fail(ExitCode.STORE_DOWN, f"The store is unavailable, so nothing is confirmed. {error}")
    except ReferralError as error:
        return fail(ExitCode.NOT_PENDING, error)
    except (ValueError, OSError) as error:
        return fail(ExitCode.BAD_INPUT, error)


def _fail(code: ExitCode, problem: object, *, as_json: bool) -> int:
    if as_json:
        tell_error_as_json(str(problem), code)
    else:
        tell(f"Error: {problem}")
    return code
