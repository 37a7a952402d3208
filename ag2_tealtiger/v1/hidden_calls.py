"""Model calls that no middleware sees: compaction, aggregation and an MCP server's sampling."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from ag2 import Agent, Context
from ag2.config import LLMClient
from ag2.events import BaseEvent, ModelResponse
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY as CONFIG_KEY

from ag2_tealtiger.billing import Bill, RequestRefused, a_pay_for
from ag2_tealtiger.v1.messages import under_present_policies
from ag2_tealtiger.v1.prompts import judge_sampling
from ag2_tealtiger.v1.providers import Model, request_for, usage_of
from ag2_tealtiger.v1.turn import Turn, running_turn
from ag2_tealtiger.v1.window import items_of, live_window
from tealtiger.actions import Decision
from tealtiger.forks import new_lock
from tealtiger.items import Item

Request = Callable[[], Awaitable[ModelResponse]]

_turns_using: Counter[int] = Counter()
"""By a strategy's id, since agents may share one."""
_lock = new_lock()


async def charged(turn: Turn, call: Decision, send: Request, *, is_hidden: bool = False) -> ModelResponse:
    """Make an allowed model call. It raises RequestRefused if a limit stops a request as it leaves."""
    assert call.subject.request is not None
    reported = partial(usage_of, request=call.subject.request)
    # A decision on its reply comes next, unless other middleware comes between.
    unsettled = None if is_hidden or turn.has_other_middleware else turn.unsettled
    bill = Bill(turn.guard, call, unsettled=unsettled)
    return await a_pay_for(bill, send, reported, needs_all=is_hidden)  # half a summary would lose the rest


class GovernedConfig:
    """Its calls are charged to the turn that makes them. Outside a governed turn it adds nothing."""

    def __init__(self, config: Any, *, is_lent: bool = False) -> None:
        self.ungoverned = config
        self._is_lent = is_lent

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "ungoverned"), name)

    def create(self) -> LLMClient:
        return GovernedClient(model_behind(self.ungoverned.create(), self.ungoverned), self._is_lent)


class GovernedClient:
    def __init__(self, model: Model, is_lent: bool) -> None:
        self.model = model
        self._is_lent = is_lent
        """To an MCP server, whose text has not been judged."""

    async def __call__(
        self, messages: Sequence[BaseEvent], context: Context, **options: Any
    ) -> ModelResponse:
        turn = running_turn.get()
        if turn is not None and self._is_lent:
            messages = await judge_sampling(turn, messages, context)
        send = partial(self.model.client, messages, context=context, **options)
        if turn is None:
            return await send()
        items = [Item("system", text) for text in context.prompt]
        items += [item for event in messages for item in items_of(turn, event)]
        request = request_for(self.model, items, options)
        call = await turn.guard.a_decide(turn.action("model_call", request=request))
        try:
            if call.allowed:
                return await charged(turn, call, send, is_hidden=True)
        except RequestRefused as refused:
            call = refused.decision
        # A denial given as the answer would replace the history or the memory. AG2 survives an error.
        raise PermissionError(call.denial)


def model_behind(client: LLMClient, config: object) -> Model:
    """Without our own wrappers, or a call would be charged twice."""
    if isinstance(client, GovernedClient):
        return client.model
    return Model(client, config.ungoverned if isinstance(config, GovernedConfig) else config)


@contextmanager
def governed_sampling(context: Context) -> Iterator[None]:
    """An MCP server's sampling request is answered with the config among the turn's dependencies."""
    config = context.dependencies.get(CONFIG_KEY)
    if config is None:
        yield
        return
    context.dependencies[CONFIG_KEY] = GovernedConfig(config, is_lent=True)
    try:
        yield
    finally:
        context.dependencies[CONFIG_KEY] = config


def governed_strategies(agent: Agent[Any]) -> ExitStack:
    stack = ExitStack()
    if knowledge := getattr(agent._knowledge_context, "config", None):
        stack.enter_context(_governed_strategy(knowledge.compact, "compact"))
        stack.enter_context(_governed_strategy(knowledge.aggregate, "aggregate"))
    return stack


@contextmanager
def _governed_strategy(strategy: object, method: str) -> Iterator[None]:
    """Wraps a strategy's configs and its method until the last governed turn that uses it has ended."""
    fields = getattr(strategy, "__dict__", {})
    with _lock:
        _turns_using[id(strategy)] += 1
        configs = {name: GovernedConfig(value) for name, value in fields.items() if _is_plain_config(value)}
        fields.update(configs)
        has_model = any(isinstance(value, GovernedConfig) for value in fields.values())
        if has_model and not isinstance(fields.get(method), _OnLiveEvents):
            fields[method] = _OnLiveEvents(getattr(strategy, method), fields.get(method))
    try:
        yield
    finally:
        with _lock:
            _turns_using[id(strategy)] -= 1
            if not _turns_using[id(strategy)]:
                del _turns_using[id(strategy)]
                _unwrap(fields)


def _unwrap(fields: dict[str, Any]) -> None:
    for name, value in list(fields.items()):
        if isinstance(value, GovernedConfig | _OnLiveEvents):
            fields[name] = value.ungoverned
            if value.ungoverned is None:
                del fields[name]


class _OnLiveEvents(NamedTuple):
    """What has expired or been evicted must not reach a model by way of a summary."""

    summarize: Callable[..., Awaitable[Any]]
    ungoverned: object
    """What the strategy itself held under the method's name, if anything."""

    async def __call__(self, events: list[BaseEvent], context: Context, store: object) -> Any:
        if turn := running_turn.get():
            events = await under_present_policies(turn, events, context)
            live = await live_window(turn, events, context.prompt, {}, with_shared=False)
            if live.refusal is not None:
                raise PermissionError(live.refusal.denial)
            events = live.events
        return await self.summarize(events, context, store)


def _is_plain_config(value: object) -> bool:
    return hasattr(type(value), "create") and hasattr(type(value), "copy")
