"""One request to a model and what has come back so far, whichever library carries it."""

import logging
from collections.abc import Callable

from ag2_tealtiger.wire.calls import Call
from ag2_tealtiger.wire.caps import Cap
from ag2_tealtiger.wire.documents import encode
from ag2_tealtiger.wire.replies import read_reply
from tealtiger.usage import Reply

logger = logging.getLogger("tealtiger")

# By name, so that no library has to be imported: httpx's, then aiohttp's, then botocore's.
_NEVER_LEFT = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"),
    *("ClientConnectorError", "ConnectionTimeoutError", "InvalidURL"),
    *("EndpointConnectionError", "ConnectTimeoutError", "ProxyConnectionError"),
}


class Exchange:
    def __init__(self, call: Call, allowed: int | None, on_end: Callable[["Exchange"], None]) -> None:
        self.call = call
        self.cap = Cap(call, allowed)
        self._on_end = on_end
        self.is_stream = False
        self._start()

    def _start(self) -> None:
        self.status: int | None = None
        self.is_connecting = False
        self.is_whole = False
        self._never_left = False
        self._chunks: list[bytes] = []

    def body(self) -> bytes | None:
        """What to send, if it is not what the SDK wrote."""
        body = self.cap.applied()
        return None if body is None else encode(body)

    def begin_response(self, status: int, content_type: str) -> None:
        self.status = status
        self.is_stream = "stream" in content_type or "ndjson" in content_type
        if self.is_accepted:
            self.cap.remember()

    @property
    def is_accepted(self) -> bool:
        return self.status is not None and self.status < 300

    @property
    def may_be_our_fault(self) -> bool:
        """If so, the hook reads the refusal and passes it to `receive`."""
        return self.cap.tokens is not None and 400 <= (self.status or 0) < 500

    def receive(self, data: bytes, is_last: bool = False) -> bytes:
        self._chunks.append(data)
        self.is_whole |= is_last
        return data

    def end(self) -> None:
        """A sync hook says that nothing more will arrive."""
        self._on_end(self)

    def fail(self, error: BaseException) -> None:
        names = {kind.__name__ for kind in type(error).__mro__}
        self._never_left = self.status is None and (self.is_connecting or bool(names & _NEVER_LEFT))

    def should_resend(self) -> bool:
        if self.may_be_our_fault and self.cap.adapt(self.status, b"".join(self._chunks)):
            self._start()
            return True
        return False

    def reply(self) -> Reply:
        if self.cap.was_reached:
            return Reply("unfinished", hit_cap=True, is_unusable=True)
        if not self.is_accepted:
            return Reply("free" if self.status or self._never_left else "unfinished")
        is_whole = self.is_whole  # read first, because another thread may still be receiving
        try:
            return read_reply(self.call, b"".join(self._chunks), self.is_stream, is_whole)
        except Exception as error:
            logger.warning("Could not read the usage of %s: %s", self.call.model, type(error).__name__)
            return Reply("answered" if is_whole else "unfinished")
