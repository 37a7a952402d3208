"""Serves the console, on loopback only."""

import socket
from collections.abc import Callable
from secrets import token_urlsafe

import uvicorn

from tealtiger.console.app import build_app
from tealtiger.operations.controls import Controls

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise ValueError(f"Cannot listen on port {port}, so choose another. {error.strerror}") from None


def prepare(controls: Controls, namespace: str, listener: socket.socket) -> tuple[uvicorn.Server, str]:
    """The server, and the address with its token, which is new each time."""
    token = token_urlsafe()
    app = build_app(controls, namespace, token)
    config = uvicorn.Config(app, access_log=False, log_level="warning", ws="none", proxy_headers=False)
    return uvicorn.Server(config), f"http://{LOOPBACK}:{listener.getsockname()[1]}/#token={token}"


def serve(controls: Controls, namespace: str, port: int, announce: Callable[[str], None]) -> None:
    """Blocks until interrupted. `announce` gets the address, once the port is ours."""
    with listen(port) as listener:
        server, address = prepare(controls, namespace, listener)
        announce(address)
        server.run([listener])
