"""Agents of either AG2 whose model streams given chunks, and what a consumer of the stream then sees."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec

import pytest

from ag2_tealtiger.testing import ScriptedModel

PROSE = "Thanks for waiting. I looked at your order, and it left the warehouse this morning. "
DENIAL = "[GOVERNANCE DENIAL]"
PII = {"type": "pii_block"}
SECRETS = {"type": "secret_detection"}
INJECTION = {"type": "prompt_injection_block"}


def redacting(policy):
    return {**policy, "action": "redact"}


def cut(text, size=5):
    return [text[start : start + size] for start in range(0, len(text), size)]


def cut_anywhere(text, rng):
    chunks, position, most = [], 0, rng.choice([2, 9, 40, 300])
    while position < len(text):
        chunks.append(text[position : (position := position + rng.randint(0, most))])
    return chunks


@dataclass
class Seen:
    steps: list
    """Chunks for the model to write, and functions to call between them."""
    on_chunk: Callable[[str], object] = len
    chunks: list[str] = field(default_factory=list)
    reply: str | None = None
    written: int = 0
    first_at: int | None = None
    """How many characters the model had written when the first were shown."""
    error: BaseException | None = None

    @property
    def text(self):
        return "".join(self.chunks)

    @property
    def whole(self):
        return "".join(step for step in self.steps if isinstance(step, str))

    def write(self):
        for step in self.steps:
            if isinstance(step, str):
                self.written += len(step)
                yield step
            else:
                step()

    def show(self, chunk):
        self.chunks.append(chunk)
        self.on_chunk(chunk)
        if chunk and self.first_at is None:
            self.first_at = self.written


def through_v1(guard, steps, on_chunk=len):
    from ag2 import Agent, MemoryStream
    from ag2.events import ModelMessageChunk

    seen, stream = Seen(steps, on_chunk), MemoryStream()

    async def show(event: ModelMessageChunk):
        seen.show(event.content)

    stream.where(ModelMessageChunk).subscribe(show)
    agent = Agent("clerk", config=V1Model(lambda: map(ModelMessageChunk, seen.write())))
    guard.attach(agent)
    try:
        seen.reply = asyncio.run(agent.ask("go", stream=stream)).body
    except (ConnectionError, asyncio.CancelledError) as error:
        seen.error = error
    return seen


class V1Model:
    """A config and its client. It publishes what `events()` gives, and answers with the chunks among them."""

    def __init__(self, events):
        self.events = events

    def create(self):
        return self

    def copy(self):
        return self

    async def __call__(self, messages, context, **options):
        from ag2.events import ModelMessage, ModelMessageChunk, ModelResponse

        chunks = []
        for event in self.events():
            chunks += [event.content] if isinstance(event, ModelMessageChunk) else []
            await context.send(event)
            await asyncio.sleep(0)
        await context.send(message := ModelMessage("".join(chunks)))
        return ModelResponse(message)


class Screen:
    """A Classic IOStream."""

    def __init__(self, seen):
        self.seen = seen

    def send(self, event):
        if event.type == "stream":
            self.seen.show(event.content.content)

    def print(self, *objects, sep=" ", end="\n", flush=False):
        self.seen.show(sep.join(objects) + end)


def classic_config(seen, *, prints=False, **settings):
    from autogen.events.client_events import StreamEvent
    from autogen.io.base import IOStream

    from ag2_tealtiger.testing.classic import scripted_config

    def model(request):
        output = IOStream.get_default()
        for chunk in seen.write():
            output.print(chunk, end="") if prints else output.send(StreamEvent(content=chunk))
        return seen.whole

    return scripted_config(ScriptedModel(model), stream=True, **settings)


def through_classic(guard, steps, on_chunk=len, **settings):
    from autogen import ConversableAgent
    from autogen.io.base import IOStream

    seen = Seen(steps, on_chunk)
    agent = ConversableAgent("clerk", llm_config=classic_config(seen, **settings), human_input_mode="NEVER")
    guard.attach(agent)
    try:
        with IOStream.set_default(Screen(seen)):
            seen.reply = agent.generate_reply([{"role": "user", "content": "go"}])
    except (ConnectionError, asyncio.CancelledError) as error:
        seen.error = error
    return seen


on_both = pytest.mark.parametrize(
    "through",
    [
        pytest.param(through, id=name, marks=pytest.mark.skipif(not find_spec(name), reason=f"needs {name}"))
        for name, through in (("ag2", through_v1), ("autogen", through_classic))
    ],
)
