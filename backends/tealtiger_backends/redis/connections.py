"""Opens connections whose every read and write ends by a deadline."""

import socket
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AskError, AuthenticationError, MovedError, ResponseError, TryAgainError
from redis.retry import Retry

from tealtiger_backends.rules import PATIENCE, Unusable

CONNECT_SECONDS = 1.0
SILENCE_SECONDS = PATIENCE / 2
"""A reply is taken as lost after this long, which leaves as long again for the second try."""

_REDIRECTIONS = {"MOVED": MovedError, "ASK": AskError, "TRYAGAIN": TryAgainError}
"""redis-py 5 tells these from other errors only in its Cluster client."""


class _TimedSocket:
    """A plain timeout starts afresh with each packet, so it cannot bound a reply that trickles in."""

    def __init__(self, plain: socket.socket) -> None:
        self._plain = plain
        self.deadline = time.monotonic() + CONNECT_SECONDS

    def _limit_wait(self) -> None:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        if (timeout := min(left, SILENCE_SECONDS)) != self._plain.gettimeout():  # Setting is a system call.
            self._plain.settimeout(timeout)

    def sendall(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            self._limit_wait()
            unsent = unsent[self._plain.send(unsent) :]

    def recv(self, size: int) -> bytes:
        self._limit_wait()
        return self._plain.recv(size)

    def recv_into(self, buffer: bytearray) -> int:
        self._limit_wait()
        return self._plain.recv_into(buffer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)


class Connection:
    """One of redis-py's connections. Retries are left to the caller, which knows the time left."""

    def __init__(self, kind: type, settings: dict[str, Any]) -> None:
        ours = {
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": CONNECT_SECONDS,
            "socket_connect_timeout": CONNECT_SECONDS,
            "decode_responses": False,
            "health_check_interval": 0,
        }
        self._redis = _timed(kind)(**settings | ours)
        # With no name to announce, it sends no CLIENT SETINFO, which costs two round trips and a permission.
        self._redis.driver_info = self._redis.lib_name = self._redis.lib_version = None
        try:
            self._redis.connect()
        except (AuthenticationError, ResponseError) as error:
            # The server's own words are left out, as they may repeat the password.
            problem = "refused the login"
            if "DB index" in str(error) or "select" in str(error).lower():
                problem = "has no such database, or does not allow SELECT"
            raise Unusable(f"Redis {problem}.") from None

    def call(self, deadline: float, command: Sequence[bytes]) -> Any:
        self._redis.timed_socket.deadline = deadline
        # redis-py's own packing takes several times as long, since it allows for every type.
        words = b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in command])
        self._redis.send_packed_command([b"*%d\r\n%b" % (len(command), words)], check_health=False)
        try:
            return self._redis.read_response()
        except ResponseError as error:
            code, _, detail = str(error).partition(" ")
            if code in _REDIRECTIONS:
                raise _REDIRECTIONS[code](detail) from None
            raise

    def ask(self, *command: str) -> Any:
        """A quick question, while connecting."""
        return self.call(time.monotonic() + CONNECT_SECONDS, [word.encode() for word in command])

    def close(self) -> None:
        self._redis.disconnect()


@cache
def _timed(kind: Any) -> Any:
    def connect(self: Any) -> _TimedSocket:
        self.timed_socket = timed = _TimedSocket(kind._connect(self))
        return timed

    return type(kind.__name__, (kind,), {"_connect": connect})


def connect(
    address: tuple[str, int], login: dict[str, Any], tls: dict[str, str] | None, db: int = 0
) -> Connection:
    kind = redis.Connection if tls is None else redis.SSLConnection
    settings = {"host": address[0], "port": address[1], "db": db, "protocol": 2}
    if tls is not None:
        settings |= {"ssl_check_hostname": True, **tls}  # redis-py 5 would take any host's certificate.
    return Connection(kind, settings | login)
