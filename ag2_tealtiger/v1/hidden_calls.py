"""Model calls that no middleware sees: compaction, aggregation and an MCP server's sampling."""

from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ag2 import Agent, Context
from ag2.config import LLMClient, ModelConfig
from ag2.events import BaseEvent, ModelResponse
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY as CONFIG_KEY

from ag2_tealtiger.v1.providers import request_for, usage_of
from ag2_tealtiger.v1.tool_calls import outcome_of
from ag2_tealtiger.v1.turn import Turn, running_turn
from tealtiger.actions import Action, Decision


async def charged(turn: Turn, call: Decision, pending: Awaitable[ModelResponse]) -> ModelResponse:
    """Make an allowed model call, and settle it however it ends."""
    assert call.subject.request is not None
    try:
        response = await pending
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
        request = request_for(turn, self.client, self._config, messages, context, options)
        call = await turn.guard.a_decide(
            Action("model_call", turn.actor, executor=turn.user_of, request=request)
        )
        if not call.allowed:
            # A denial given as the answer would replace the history or the memory. AG2 survives an error.
            raise PermissionError(call.denial)
        return await charged(turn, call, self.client(messages, context, **options))


@contextmanager
def govern_hidden_calls(agent: Agent[Any], context: Context) -> Iterator[None]:
    knowledge = getattr(agent._knowledge_context, "config", None)
    for strategy in (knowledge.compact, knowledge.aggregate) if knowledge else ():
        for name, value in getattr(strategy, "__dict__", {}).items():
            if _is_plain_config(value):
                strategy.__dict__[name] = GovernedConfig(value)
    config = context.dependencies.get(CONFIG_KEY)
    if _is_plain_config(config):
        context.dependencies[CONFIG_KEY] = GovernedConfig(config)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if config is not None:
            context.dependencies[CONFIG_KEY] = config


def _is_plain_config(value: object) -> bool:
    return hasattr(type(value), "create") and hasattr(type(value), "copy")
