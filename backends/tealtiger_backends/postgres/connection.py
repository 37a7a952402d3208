"""A connection whose every query is one round trip, ends by a deadline and leaves nothing in the session."""

import os
import re
import selectors
import struct
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from tealtiger.storage import BackendUnavailable
from tealtiger_backends.rules import Unusable

Argument = bytes | str | list[bytes]
"""Bytes go as they are, a list as an array of bytea, and a string as the text of any other type."""
Rows = list[tuple[Any, ...]]

BYTEA = 17
EMPTY_ARRAY = struct.pack("!3i", 0, 0, BYTEA)
READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
# Unlike epoll, poll keeps nothing in the kernel for a forked child to share. Windows has only select.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

# libpq gives no error code for a failed connection, only its words and the server's.
REFUSALS = {
    "no password supplied": "PostgreSQL wants a password: put user:password@ before the host.",
    'database ".*" does not exist|no such database': "PostgreSQL has no such database.",
    "authentication failed|pg_hba.conf|role .* does not exist|not permitted to log in|no such user"
    "|permission denied for database": "PostgreSQL refused the login.",
    "invalid response to|expected authentication request": "What answers at that address is not PostgreSQL.",
}
BAD_SETTING = re.compile(
    r"certificate|private key|SSL was required|channel binding|invalid \S+ value|(invalid|bad) value for"
    r"|invalid port|could not match|(startup|configuration) parameter|service .* not found"
)


class Crowded(BackendUnavailable):
    """The server has no connection to spare."""


class Connection(psycopg.Connection[Any]):
    """psycopg's cursors have no deadline, so queries go through its wrapper of libpq."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._loader = Transformer()
        self._selector = Selector()
        self._selector.register(self.pgconn.socket, READ)

    def __del__(self, *_: Any) -> None:
        """It needs no warning: libpq's wrapper closes it, in the process that opened it."""

    def ask(self, query: bytes, arguments: Sequence[Argument], deadline: float, silence: float) -> Rows:
        """Gives up at the deadline, or after seconds of `silence`. Without arguments, it runs a script."""
        pgconn = self.pgconn
        if arguments:
            values = [_encode(argument) for argument in arguments]
            formats = [not isinstance(argument, str) for argument in arguments]
            pgconn.send_query_params(query, values, None, formats, pq.Format.BINARY)
        else:
            pgconn.send_query(query)
        while pgconn.flush():
            self._wait(READ | WRITE, deadline, silence)
        results = []
        while True:
            # A result comes before its commit, which may yet fail. So read on to the end.
            while pgconn.is_busy():
                self._wait(READ, deadline, silence)
            if (result := pgconn.get_result()) is None:
                break
            results.append(result)
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        self._loader.set_pgresult(results[-1])
        rows: Rows = self._loader.load_rows(0, results[-1].ntuples, tuple)
        results[-1].clear()
        return rows

    def _wait(self, events: int, deadline: float, silence: float) -> None:
        self._selector.modify(self.pgconn.socket, events)
        left = min(deadline - monotonic(), silence)
        if left <= 0 or not self._selector.select(left):
            raise TimeoutError
        self.pgconn.consume_input()

    def disown(self) -> None:
        """For a forked child. `close` would end the parent's session too."""
        with suppress(psycopg.Error, OSError):
            os.close(self.pgconn.socket)


def connect(conninfo: str) -> Connection:
    try:
        return Connection.connect(conninfo)
    except psycopg.errors.ConnectionTimeout:
        raise TimeoutError from None
    except UnicodeError:
        raise Unusable("The host in the PostgreSQL URL is not a host name.") from None
    except psycopg.Error as error:
        words = " ".join(str(error).split())
    for pattern, refusal in REFUSALS.items():
        if re.search(pattern, words):
            raise Unusable(refusal)
    if re.search("too many|connection slots|no more connections", words):
        raise Crowded(f"PostgreSQL: {words}")
    raise (Unusable if BAD_SETTING.search(words) else BackendUnavailable)(f"PostgreSQL: {words}")


def _encode(argument: Argument) -> bytes:
    if isinstance(argument, str):
        return argument.encode()
    if isinstance(argument, bytes):
        return argument
    if not argument:
        return EMPTY_ARRAY
    # The header has the dimensions, whether any item is NULL, the type, the length and the first index.
    parts = [struct.pack("!5i", 1, 0, BYTEA, len(argument), 1)]
    for item in argument:
        parts += len(item).to_bytes(4), item
    return b"".join(parts)
