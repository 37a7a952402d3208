"""Serves the console, on loopback only."""

import socket
from collections.abc import Callable

import uvicorn

from tealtiger.console.access import Secrets
from tealtiger.console.app import build_app
from tealtiger.operations.controls import Controls

LOOPBACK = "127.0.0.1"


def serve(controls: Controls, namespace: str, port: int, announce: Callable[[str], None]) -> None:
    """Blocks until interrupted. `announce` gets the address with its token, once the port is ours."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise ValueError(f"Cannot listen on port {port}, so choose another. {error.strerror}") from None
    secrets = Secrets()
    config = uvicorn.Config(
        build_app(controls, namespace, secrets),
        access_log=False,  # it would hold the token
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
    )
    with listener:
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={secrets.token}")
        uvicorn.Server(config).run([listener])
