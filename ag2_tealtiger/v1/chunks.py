"""What a model publishes during its call: chunks go on as the core releases them, and the rest waits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from ag2 import Context
from ag2.events import BaseEvent, ModelMessage, ModelMessageChunk, ModelReasoning

from ag2_tealtiger.v1.parts import changed
from ag2_tealtiger.v1.turn import Turn
from tealtiger.pipeline.streaming import ReplyStream

T = TypeVar("T")


class Chunks:
    def __init__(self, turn: Turn, context: Context) -> None:
        self._turn, self._context = turn, context
        self._reply: ReplyStream | None = None
        self._reasoning: ReplyStream | None = None
        self._whole: list[BaseEvent] = []

    @contextmanager
    def governed(self) -> Iterator[None]:
        """If the call breaks off, what was held back is dropped, since it may begin a finding."""
        self._turn.instead_of = self._instead_of
        try:
            yield
        finally:
            self._turn.instead_of = None

    async def _instead_of(self, event: BaseEvent) -> list[BaseEvent]:
        if type(event) is ModelReasoning:
            self._reasoning = self._reasoning or self._new_stream()
            return _with_text(
                event, await self._run(self._reasoning, partial(self._reasoning.feed, event.content))
            )
        if isinstance(event, ModelMessageChunk):
            self._reply = self._reply or self._new_stream()
            text = await self._run(self._reply, partial(self._reply.feed, event.content))
            return (await self._end_of_reasoning() if text else []) + _with_text(event, text)
        # xAI keeps its own copy of the reply in the history.
        if isinstance(event, ModelMessage) or getattr(event, "__replay_role__", None) == "turn":
            self._whole.append(event)
            return []
        return [event]

    async def finish(self, said: str, judged: str) -> None:
        """Send what waited, now that `judged` stands for the reply."""
        turn = self._turn
        refused = turn.guard.refusal_behind(judged, turn.run) is not None
        is_dropped = refused and self._reasoning and self._reasoning.is_held
        events = [] if is_dropped else await self._end_of_reasoning()
        if self._reply:
            last = await self._run(self._reply, partial(self._reply.finish, judged, refused=refused))
            events += map(
                ModelMessageChunk, last[:1] if turn.server_sends_reply and not turn.proposed else last
            )
        if judged == said and not self._has_more_than(said):
            events += self._whole
        elif judged:
            events.append(ModelMessage(judged))
        for event in events:
            await self._context.send(event)

    def _has_more_than(self, said: str) -> bool:
        """A provider may publish more than it puts in the response, and only the response was judged."""
        turn = self._turn
        if all((event.content or "") in said for event in self._whole if isinstance(event, ModelMessage)):
            return False
        return turn.enforcing and any(turn.guard.engine.may_withhold("message", name) for name in turn.names)

    async def _end_of_reasoning(self) -> list[BaseEvent]:
        reasoning, self._reasoning = self._reasoning, None
        rest = await self._run(reasoning, reasoning.close) if reasoning else ""
        return [ModelReasoning(rest)] if rest else []

    async def _run(self, stream: ReplyStream, step: Callable[[], T]) -> T:
        return await self._turn.guard.off_loop(step) if stream.needs_store else step()

    def _new_stream(self) -> ReplyStream:
        return ReplyStream([(self._turn.guard, self._turn.action("message"))])


def _with_text(event: ModelMessageChunk | ModelReasoning, text: str) -> list[BaseEvent]:
    if text == event.content:
        return [event]
    return [changed(event, content=text)] if text else []
