"""Runs store.lua on the primary: through pooled connections, with one re-send, within one deadline."""

import ssl
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis import exceptions

from tealtiger.storage import BackendUnavailable, ForkAware
from tealtiger_backends.background import in_background
from tealtiger_backends.redis.connections import Connection
from tealtiger_backends.rules import PATIENCE, Unusable

SCRIPT = files("tealtiger_backends.redis").joinpath("store.lua").read_bytes()
SCRIPT_ID = sha1(SCRIPT, usedforsecurity=False).hexdigest().encode()
REPLICA_WAIT_MS = b"1500"

FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError, ValueError)
WRONG_OR_LOST_SERVER = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.MovedError,
    exceptions.ReadOnlyError,
)


class Link(ForkAware):
    def __init__(self, connect: Callable[[], Connection], keys: Sequence[bytes]) -> None:
        self._connect = connect
        self._keys = (b"%d" % len(keys), *keys)
        self._idle: list[Connection] = []
        self.watch_forks()

    def run(self, arguments: Sequence[bytes], replicas: int = 0) -> Any:
        deadline = time.monotonic() + PATIENCE
        try:
            try:
                return self._try(arguments, replicas, deadline)
            except WRONG_OR_LOST_SERVER:
                self.close()  # The idle connections lead to the same place.
            return self._try(arguments, replicas, deadline)
        except FAILURES as error:
            raise _explain(error) from None

    def _try(self, arguments: Sequence[bytes], replicas: int, deadline: float) -> Any:
        connection = self._take(deadline)
        try:
            reply = self._evaluate(connection, arguments, deadline)
            confirmed = (
                connection.call(deadline, (b"WAIT", b"%d" % replicas, REPLICA_WAIT_MS)) if replicas else 0
            )
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        if confirmed < replicas:
            raise BackendUnavailable(
                f"Redis took the change, but {confirmed} of {replicas} replicas confirmed it."
            )
        return reply

    def _evaluate(self, connection: Connection, arguments: Sequence[bytes], deadline: float) -> Any:
        command = (b"EVALSHA", SCRIPT_ID)
        while True:
            try:
                return connection.call(deadline, (*command, *self._keys, *arguments))
            except exceptions.NoScriptError:
                command = (b"EVAL", SCRIPT)
            except exceptions.MovedError:
                raise
            except (exceptions.AskError, exceptions.TryAgainError):
                time.sleep(0.01)  # The slot is moving between nodes. The deadline ends this loop.

    def _take(self, deadline: float) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return self._open(deadline)

    def _open(self, deadline: float) -> Connection:
        # No socket timeout covers a name lookup or a round of Sentinels, but a wait for a thread does.
        opening = in_background(self._connect)
        with suppress(TimeoutError):
            return opening.result(deadline - time.monotonic())
        opening.add_done_callback(self._keep_latecomer)
        raise BackendUnavailable(f"Redis did not answer within {PATIENCE} seconds.")

    def _keep_latecomer(self, opening: Future[Connection]) -> None:
        if not opening.exception():
            self._idle.append(opening.result())

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.close()  # redis-py leaves the parent's end of each socket open.


def _explain(error: Exception) -> BackendUnavailable:
    if isinstance(error, exceptions.AuthenticationError):
        return Unusable("Redis wants a login: put user:password@ or :password@ before the host.")
    if isinstance(error, exceptions.MovedError):
        return Unusable(
            "This Redis is a Cluster node that does not hold the namespace. Use redis+cluster://."
        )
    if isinstance(error, exceptions.InvalidResponse | ValueError):
        return Unusable("The host in the URL is not valid, or what answers there is not Redis.")
    unusable = (
        isinstance(error, exceptions.NoPermissionError)
        or getattr(error, "status_code", None) in ("LAYOUT", "WRONGTYPE")
        or type(error.__cause__) in (ssl.SSLError, ssl.SSLCertVerificationError)
    )
    return (Unusable if unusable else BackendUnavailable)(f"Redis: {error}")
