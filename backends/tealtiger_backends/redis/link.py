"""Runs store.lua on the primary: through pooled connections, with one re-send, within one deadline."""

import re
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis import exceptions

from tealtiger.storage import BackendUnavailable, ForkAware
from tealtiger_backends.background import within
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
REFUSALS = re.compile("Unknown .*command called from|user executing the script|ACL failure|protected mode")
"""Errors without a code of their own that waiting will not cure."""


class Link(ForkAware):
    def __init__(self, connect: Callable[[], Connection], keys: Sequence[bytes]) -> None:
        self._connect = connect
        self._keys = (b"%d" % len(keys), *keys)
        self._idle: list[Connection] = []
        self.watch_forks()

    def run(
        self,
        arguments: Sequence[bytes],
        wait: int | None = None,
        script: tuple[bytes, bytes] = (b"EVALSHA", SCRIPT_ID),
    ) -> Any:
        """`wait` is the number of replicas that must confirm it."""
        call = (*script, *self._keys, *arguments)
        deadline = time.monotonic() + PATIENCE
        try:
            try:
                return self._try(call, wait, deadline)
            except WRONG_OR_LOST_SERVER:
                self.close()  # The idle connections lead to the same place.
            return self._try(call, wait, deadline)
        except FAILURES as error:
            raise _explain(error) from None

    def probe(self, writes: bool, waits: bool) -> None:
        """Use each command that is otherwise needed only now and then, such as after a restart."""
        arguments = (b"probe", b"write" if writes else b"read")
        self.run(arguments, wait=0 if waits else None, script=(b"EVAL", SCRIPT))
        self.run(arguments)

    def _try(self, call: Sequence[bytes], wait: int | None, deadline: float) -> Any:
        # A connection is in the pool only between whole calls, so an interrupt leaves no half-read reply.
        connection = self._take(deadline)
        try:
            reply = self._evaluate(connection, call, deadline)
            if wait is not None:
                confirmed = connection.call(deadline, (b"WAIT", b"%d" % wait, REPLICA_WAIT_MS))
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        if wait and confirmed < wait:
            raise BackendUnavailable(
                f"Redis took the change, but {confirmed} of {wait} replicas confirmed it."
            )
        return reply

    def _evaluate(self, connection: Connection, call: Sequence[bytes], deadline: float) -> Any:
        while True:
            try:
                return connection.call(deadline, call)
            except exceptions.NoScriptError:
                call = (b"EVAL", SCRIPT, *call[2:])
            except exceptions.MovedError:
                raise
            except (exceptions.AskError, exceptions.TryAgainError):
                time.sleep(0.01)  # The slot is moving between nodes. The deadline ends this loop.

    def _take(self, deadline: float) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        return self._open(deadline)

    def _open(self, deadline: float) -> Connection:
        # No socket timeout covers a name lookup or a round of Sentinels, but a wait for a thread does.
        with suppress(TimeoutError):
            return within(deadline - time.monotonic(), self._connect, if_late=self._idle.append)
        raise BackendUnavailable(f"Redis did not answer within {PATIENCE} seconds.")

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
    # The server's own words are left out, as they go on to quote the arguments.
    if unknown := re.match(r"unknown command [`'](\w+)", str(error), re.IGNORECASE):
        return Unusable(f"The store needs the command {unknown[1].upper()}, which this server does not have.")
    unusable = (
        isinstance(error, exceptions.NoPermissionError)
        or str(error).startswith(("LAYOUT ", "WRONGTYPE "))
        or REFUSALS.search(str(error))
        or type(error.__cause__ or error.__context__) in (ssl.SSLError, ssl.SSLCertVerificationError)
    )
    return (Unusable if unusable else BackendUnavailable)(f"Redis: {error}")
