"""Model calls that no middleware sees: compaction, aggregation and an MCP server's sampling."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ag2 import Agent, Context
from ag2.config import LLMClient, ModelConfig
from ag2.events import BaseEvent, ModelResponse
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY as CONFIG_KEY

from ag2_tealtiger.v1.providers import request_for, usage_of
from ag2_tealtiger.v1.tool_calls import outcome_of
from ag2_tealtiger.v1.turn import Turn, running_turn
from ag2_tealtiger.v1.window import items_of, live_window
from tealtiger.actions import Action, Decision
from tealtiger.state.items import Item


async def charged(
    turn: Turn, call: Decision, request: Callable[[], Awaitable[ModelResponse]]
) -> ModelResponse:
    """Make an allowed model call, and settle it however it ends."""
    assert call.subject.request is not None
    try:
        response = await request()
    except BaseException as error:
        await turn.guard.a_settle(call, None, outcome_of(error))
        raise
    await turn.guard.a_settle(call, usage_of(response, call.subject.request))
    return response


class GovernedConfig:
    """Its calls are charged to the turn that makes them. Outside a governed turn it adds nothing."""

    def __init__(self, config: ModelConfig) -> None:
        self._wrapped = config

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    def create(self) -> LLMClient:
        client, turn = self._wrapped.create(), running_turn.get()
        return client if turn is None else GovernedClient(turn, client, self._wrapped)


class GovernedClient:
    def __init__(self, turn: Turn, client: LLMClient, config: ModelConfig) -> None:
        self.client = client
        self._turn = turn
        self._config = config

    async def __call__(
        self, messages: Sequence[BaseEvent], context: Context, **options: Any
    ) -> ModelResponse:
        turn = self._turn
        items = [Item("system", text) for text in context.prompt]
        items += [item for event in messages for item in items_of(turn, event)]
        request = request_for(self.client, self._config, items, options)
        call = await turn.guard.a_decide(
            Action("model_call", turn.actor, executor=turn.user_of, request=request)
        )
        if not call.allowed:
            # A denial given as the answer would replace the history or the memory. AG2 survives an error.
            raise PermissionError(call.denial)
        return await charged(turn, call, partial(self.client, messages, context, **options))


@contextmanager
def govern_hidden_calls(agent: Agent[Any], context: Context) -> Iterator[None]:
    if knowledge := getattr(agent._knowledge_context, "config", None):
        _govern_strategy(knowledge.compact, "compact")
        _govern_strategy(knowledge.aggregate, "aggregate")
    config = context.dependencies.get(CONFIG_KEY)
    if _is_plain_config(config):
        context.dependencies[CONFIG_KEY] = GovernedConfig(config)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if config is not None:
            context.dependencies[CONFIG_KEY] = config


def _govern_strategy(strategy: object, method: str) -> None:
    """For good, since agents may share a strategy. It works as before for those that are not governed."""
    fields = getattr(strategy, "__dict__", {})
    configs = {name: GovernedConfig(value) for name, value in fields.items() if _is_plain_config(value)}
    if configs:
        fields.update(configs)
        fields[method] = partial(_on_live_events, getattr(strategy, method))


async def _on_live_events(
    summarize: Callable[..., Awaitable[Any]], events: list[BaseEvent], context: Context, store: object
) -> Any:
    """What has expired or been evicted must not reach a model by way of a summary."""
    if turn := running_turn.get():
        live = await live_window(turn, events, context.prompt, with_shared=False)
        if live.refusal is not None:
            raise PermissionError(live.refusal.denial)
        events = list(live.events)
    return await summarize(events, context, store)


def _is_plain_config(value: object) -> bool:
    return hasattr(type(value), "create") and hasattr(type(value), "copy")
