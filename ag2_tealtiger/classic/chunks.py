"""What a client streams to AG2's IOStream goes on as the core releases it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from autogen.events.client_events import StreamEvent
from autogen.io.base import IOStream

from ag2_tealtiger.billing import RequestRefused
from ag2_tealtiger.classic.chats import ClassicTurn, guard_of
from ag2_tealtiger.classic.messages import text_in
from ag2_tealtiger.classic.providers import Params
from ag2_tealtiger.classic.verdicts import distinct
from tealtiger.pipeline.streaming import ReplyStream


class _Chunks:
    """Stands in for the IOStream during one request."""

    def __init__(self, turn: ClassicTurn, params: Params) -> None:
        self._turn, self._params = turn, params
        self._output: Any = IOStream.get_default()
        self._show = self._send_chunk
        self.has_begun = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_output"), name)

    @cached_property
    def _reply(self) -> ReplyStream:
        chat, agent = self._turn.chat, self._turn.agent
        guards = distinct([guard_of(agent), *chat.verdicts.guards])
        readers = [(guard, chat.identity(guard, agent).action("message")) for guard in guards]
        self.has_begun = True
        # The chunks of several choices come mixed, and do not say which they belong to.
        has_choices = any(self._params.get(name) not in (None, 1) for name in ("n", "candidate_count"))
        return ReplyStream(readers, is_whole_needed=has_choices)

    def send(self, event: Any) -> None:
        chunk: Any = event.content.content if isinstance(event, StreamEvent) else None  # type: ignore[attr-defined]
        if chunk is None or (text := self._reply.feed(chunk)) == chunk:
            self._output.send(event)
        elif text:
            self._send_chunk(text)

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        """A custom client may stream in this way."""
        self._show, chunk = self._print_chunk, sep.join(map(str, objects)) + end
        if not self._params.get("stream") or (text := self._reply.feed(chunk)) == chunk:
            self._output.print(*objects, sep=sep, end=end, flush=flush)
        elif text:
            self._print_chunk(text)

    def close(self) -> None:
        if self.has_begun and (rest := self._reply.close()):
            self._show(rest)

    def finish(self, reply: str, refused: bool) -> None:
        for chunk in self._reply.finish(reply, refused=refused):
            self._show(chunk)

    def _send_chunk(self, text: str) -> None:
        self._output.send(StreamEvent(content=text))

    def _print_chunk(self, text: str) -> None:
        self._output.print(text, end="", flush=True)


@contextmanager
def governed_chunks(turn: ClassicTurn, params: Params, *, is_reply: bool) -> Iterator[None]:
    """For one request. If it breaks off, what was held back is dropped, since it may begin a finding."""
    if turn.chat.verdicts.judged_elsewhere:  # The caller's guard reads the chunks, as it does the reply.
        yield
        return
    chunks, waiting = _Chunks(turn, params), turn.chunks if is_reply else None
    if waiting:  # The turn asks again, so the earlier text is not its reply.
        waiting.pop().close()
    try:
        with IOStream.set_default(chunks):
            yield
    except RequestRefused:  # Our cap has cut the reply, and a denial follows.
        if waiting is not None and chunks.has_begun:
            waiting.append(chunks)
        raise
    if waiting is None:
        chunks.close()
    elif chunks.has_begun:
        waiting.append(chunks)


def finish_chunks(turn: ClassicTurn, reply: Any) -> None:
    """End the turn's stream with the rest of its reply, as that was decided."""
    text = text_in(reply)
    for chunks in turn.chunks or ():
        chunks.finish(text, any(guard.refusal_behind(text, turn.run) for guard in turn.chat.guards))
