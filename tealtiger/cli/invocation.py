"""The options that every command takes, before or after its name."""

import getpass
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import wraps
from typing import Annotated, Any

import typer

from tealtiger.cli import output
from tealtiger.cli.exits import ExitCode
from tealtiger.display import read_time
from tealtiger.operations.controls import Controls
from tealtiger.operations.opening import open_existing_store
from tealtiger.settings import Settings, load_settings

BackendOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The store. Default: TEALTIGER_BACKEND, then tealtiger.toml."),
]
NamespaceOption = Annotated[str | None, typer.Option(help="The application within the store.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def _signed_in_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (ImportError, KeyError, OSError):  # A container's user may have no name.
        return "unknown" if sys.platform == "win32" else f"uid {os.getuid()}"


By = Annotated[
    str,
    typer.Option(
        callback=lambda name: _signed_in_user() if name is None else name,
        metavar="NAME",
        show_default="your login",
        help="Who does this. It is recorded as given.",
    ),
]
LOGIN: Any = None
"""The default of `By`, which its callback fills in."""
Label = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A label. May be repeated.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

Command = Callable[..., ExitCode | None]

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


def sliceable(count: int) -> int:
    """A count that `islice` takes, even with one added. Any larger one means all there is."""
    return min(count, sys.maxsize - 1)


def time_option(option: str, text: str, now_ms: int) -> datetime:
    """Kept clear of the ends of `datetime`, where a change of zone overflows."""
    try:
        return min(max(read_time(text, now_ms), _EARLIEST), _LATEST)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=repr(option)) from None


@dataclass(frozen=True, repr=False)
class Invocation:
    backend: str | None
    namespace: str | None
    as_json: bool

    def settings(self) -> Settings:
        return load_settings(backend=self.backend, namespace=self.namespace)

    def controls(self) -> Controls:
        return Controls(open_existing_store(self.settings()))

    def report(self, data: object, sentence: str) -> None:
        """The outcome of a command: `data` for a script, or `sentence` for a person."""
        if self.as_json:
            output.print_json(data)
        else:
            output.say(sentence)


def command(app: typer.Typer, name: str | None = None) -> Callable[[Command], Command]:
    """Register a function whose first parameter is the `Invocation`. It may return an exit code."""

    def register(function: Command) -> Command:
        def with_shared_options(
            *,
            context: typer.Context,
            backend: BackendOption = None,
            namespace: NamespaceOption = None,
            as_json: JsonOption = False,
            **own: Any,
        ) -> ExitCode | None:
            earlier: Invocation = context.obj
            invocation = Invocation(
                earlier.backend if backend is None else backend,
                earlier.namespace if namespace is None else namespace,
                earlier.as_json or as_json,
            )
            return _until_pipe_closes(function, invocation, own)

        _, *own = inspect.signature(function).parameters.values()
        *shared, _ = inspect.signature(with_shared_options).parameters.values()
        with_shared_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        named = wraps(function, assigned=("__name__", "__doc__"))(with_shared_options)
        return app.command(name)(named)

    return register


def _until_pipe_closes(function: Command, invocation: Invocation, options: dict[str, Any]) -> ExitCode | None:
    try:
        code = function(invocation, **options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.PIPE_CLOSED
    return code
