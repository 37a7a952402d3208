"""Tells a payer about each request of one model call: once before it leaves, and once when it has ended."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol, TypeVar

from ag2_tealtiger.wire.calls import Call
from ag2_tealtiger.wire.exchange import Exchange
from tealtiger.usage import ModelRequest, Reply

T = TypeVar("T")

_PATIENCE_SECONDS = 30.0


class Payer(Protocol):
    def open(self, request: ModelRequest) -> int | None:
        """The most output tokens that the request may ask for, or None to leave it. Raising stops it."""

    def close(self, reply: Reply) -> None:
        """Once for each `open` that returned, and before the next."""

    async def a_open(self, request: ModelRequest) -> int | None: ...

    async def a_close(self, reply: Reply) -> None: ...

    def correct(self, reply: Reply) -> None:
        """The last request was closed as unfinished, but a thread went on with it. This is how it ended."""


class Meter:
    """An answered request is closed when the next one opens or the block ends, so that reading a response
    never calls the payer. Only a thread that has outlived the block closes its own.
    """

    def __init__(self, payer: Payer) -> None:
        self.has_ended = False
        self._payer = payer
        self._lock = threading.Lock()
        self._open: Exchange | None = None
        self._cut_off: Exchange | None = None
        self._leaving_thread: int | None = None
        self._has_left = threading.Event()

    def send(self, call: Call, transmit: Callable[[Exchange], T]) -> T:
        """`transmit` sends the exchange's body once, and has the response reported to the exchange."""
        self._outlives_block()
        self.close()
        self._cut_off = None
        exchange = self._open = Exchange(call, self._payer.open(call.describe()), self._ended)
        try:
            with watching(exchange):
                response = transmit(exchange)
                while exchange.should_resend():
                    response = transmit(exchange)
        except BaseException as error:
            exchange.fail(error)
            raise
        finally:
            # After the block, nobody may be left to read a stream or close it.
            if self._outlives_block() and (
                exchange.is_whole or exchange.is_stream or not exchange.is_accepted
            ):
                self._ended(exchange)
            elif not exchange.is_accepted:
                self.close()
        return response

    async def a_send(self, call: Call, transmit: Callable[[Exchange], Awaitable[T]]) -> T:
        await self.a_close()
        exchange = self._open = Exchange(call, await self._payer.a_open(call.describe()), self._ended)
        try:
            with watching(exchange):
                response = await transmit(exchange)
                while exchange.should_resend():
                    response = await transmit(exchange)
        except BaseException as error:
            exchange.fail(error)
            if isinstance(error, Exception):  # otherwise the block is about to end
                await self.a_close()
            raise
        if not exchange.is_accepted:
            await self.a_close()
        return response

    def close(self) -> None:
        if reply := self._take_reply():
            self._payer.close(reply)

    async def a_close(self) -> None:
        if reply := self._take_reply():
            await self._payer.a_close(reply)

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Around the block's last `close`, which a thread that goes on has to wait for."""
        self._leaving_thread = threading.get_ident()
        self.has_ended = True
        try:
            yield
        finally:
            self._leaving_thread = None
            self._has_left.set()

    def _take_reply(self) -> Reply | None:
        with self._lock:
            exchange, self._open = self._open, None
        if exchange is None:
            return None
        reply = exchange.reply()
        if self.has_ended and reply.state == "unfinished":
            self._cut_off = exchange
        return reply

    def _outlives_block(self) -> bool:
        """Whether this thread goes on after the block. If so, waits for the block's last `close`."""
        if not self.has_ended or self._leaving_thread == threading.get_ident():
            return False
        self._has_left.wait(_PATIENCE_SECONDS)
        return True

    def _ended(self, exchange: Exchange) -> None:
        if not self._outlives_block():
            return
        if self._open is exchange:
            self.close()
        elif self._cut_off is exchange:
            reply = exchange.reply()
            if reply.state == "free" or (reply.state == "answered" and reply.usage):
                self._cut_off = None
                self._payer.correct(reply)


_watched: ContextVar[Meter | Exchange | None] = ContextVar("tealtiger_wire", default=None)


@contextmanager
def watching(what: Meter | Exchange | None) -> Iterator[None]:
    """While a request is being sent there is no meter. So one library on top of another counts once, and
    what a server in this process does to answer the request is not taken for the caller's.
    """
    token = _watched.set(what)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector closes a coroutine in some other context
            _watched.reset(token)


def current_meter(is_async: bool) -> Meter | None:
    """A task that was started in a block and outlives it is not part of the model call. A thread is."""
    meter = _watched.get()
    return meter if isinstance(meter, Meter) and not (is_async and meter.has_ended) else None


def current_exchange() -> Exchange | None:
    exchange = _watched.get()
    return exchange if isinstance(exchange, Exchange) else None
