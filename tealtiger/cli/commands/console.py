import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from tealtiger.cli.invocation import Invocation, command

app = typer.Typer()

_EXTRA = ("starlette", "jinja2", "uvicorn")


@command(app)
def console(
    invocation: Invocation,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
) -> None:
    """Serve the web console on this machine's loopback address."""
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise ValueError(f"The console needs {', '.join(missing)}: pip install 'ag2-tealtiger[console]'")
    from tealtiger.console.server import serve

    def announce(url: str) -> None:
        invocation.report({"url": url}, f"Open {url}")
        sys.stdout.flush()

    with invocation.controls() as controls:
        serve(controls, invocation.settings().namespace, port, announce)
