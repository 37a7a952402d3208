"""Keeps what a model publishes from the stream until its reply has been judged."""

from ag2.events import BaseEvent, ModelMessage, ModelMessageChunk, ModelReasoning


class HeldReply:
    def __init__(self, *, with_chunks: bool) -> None:
        self.events: list[BaseEvent] = []
        self._with_chunks = with_chunks

    def takes(self, event: BaseEvent) -> bool:
        # xAI keeps its own copy of the reply in the history.
        is_whole = isinstance(event, ModelMessage) or getattr(event, "__replay_role__", None) == "turn"
        if is_whole or (self._with_chunks and type(event) in (ModelMessageChunk, ModelReasoning)):
            self.events.append(event)
            return True
        return False

    def released(self, said: str, judged: str) -> list[BaseEvent]:
        chunks = [event.content for event in self.events if isinstance(event, ModelMessageChunk)]
        messages = [event.content for event in self.events if isinstance(event, ModelMessage)]
        # A provider may publish more than it puts in the response, and only the response was judged.
        has_more = self._with_chunks and not all(text in said for text in ["".join(chunks), *messages])
        if judged == said and not has_more:
            return self.events
        if not judged:
            return []
        return [ModelMessageChunk(judged), ModelMessage(judged)] if chunks else [ModelMessage(judged)]
