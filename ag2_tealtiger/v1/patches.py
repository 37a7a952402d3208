"""All that the adapter changes in AG2, because no public mechanism reaches it. The table is at the end.

Each patch passes straight through for an agent or a hub that is not governed.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

from ag2 import Agent, AgentReply, Context
from ag2.config import ModelConfig
from ag2.events import BaseEvent, ModelResponse
from ag2.network import AgentClient, Hub, HubClient
from ag2.tools.final import function_tool
from msgspec.structs import replace

from ag2_tealtiger.patching import Original, Patch, PatchTable
from ag2_tealtiger.serving import served_agent
from ag2_tealtiger.v1 import middleware, outbox, served_tools
from ag2_tealtiger.v1.hidden_calls import GovernedConfig, governed_strategies
from ag2_tealtiger.v1.middleware import GuardMiddleware, Opening, Outermost
from ag2_tealtiger.v1.network import hub
from ag2_tealtiger.v1.outside_calls import skipping_middleware
from ag2_tealtiger.v1.prompts import blank_restated_calls
from ag2_tealtiger.v1.refusals import raising_if_refused
from ag2_tealtiger.v1.stamps import Carried, carried_by_request
from ag2_tealtiger.v1.stream import judge_opening, send_judged
from ag2_tealtiger.v1.tool_calls import label_layer
from ag2_tealtiger.v1.turn import Turn, running_turn, start_turn
from ag2_tealtiger.wire import keep_installed
from tealtiger.scope import Scope, current_runs, current_scope

Reply = AgentReply[Any, Any]
Drive = Callable[[], Awaitable[Reply]]


class _Earlier(NamedTuple):
    """What `reply.ask` takes over from the turn before it. It is kept among the context's dependencies."""

    stream_id: UUID | None = None
    scope: Scope = Scope()
    given_to_call: tuple[GuardMiddleware, ...] = ()


@asynccontextmanager
async def _open_turn(
    original: Original, agent: Agent[Any], event: BaseEvent, *, context: Context, **options: Any
) -> AsyncIterator[Drive]:
    open_scope = partial(original, agent, context=context)
    async with AsyncExitStack() as stack:
        turn = await _governed_turn(agent, event, context, options)
        if turn is None:
            yield await stack.enter_async_context(open_scope(event, **options))
            return
        PATCHES.add_user(turn)
        stack.callback(PATCHES.remove_user, turn)
        with turn.in_scope():
            event = await judge_opening(turn, event)
        if turn.enforcing and served_agent() is agent:
            await turn.guard.off_loop(blank_restated_calls, turn, await context.stream.history.get_events())
        options["additional_middleware"] += (turn.middleware,)
        token = middleware.opening.set(Opening(turn, context))
        try:
            drive = await stack.enter_async_context(open_scope(event, **options))
        finally:
            middleware.opening.reset(token)
        # Only now does the turn hold its stream's lock.
        stream_patch = PatchTable(Patch(context.stream, "send", partial(send_judged, turn), STREAM_REASON))
        stream_patch.add_user(turn)
        stack.callback(stream_patch.remove_user, turn)
        stack.enter_context(governed_strategies(agent))
        if not middleware.is_first(agent, turn.guard):
            drive = partial(_drive_inside, Outermost(event, context, turn=turn), drive)
        yield partial(raising_if_refused, turn, drive)


async def _governed_turn(
    agent: Agent[Any], event: BaseEvent, context: Context, options: dict[str, Any]
) -> Turn | None:
    for name in ("additional_plugins", "additional_middleware", "additional_tools"):
        options[name] = tuple(options.get(name, ()))  # AG2 reads them after us, and they may be iterators
    earlier = context.dependencies.get(_Earlier, _Earlier())
    if earlier.stream_id != context.stream.id:  # a child is given its parent's dependencies
        earlier = _Earlier()
    in_plugins = (plugin._middleware for plugin in options["additional_plugins"])
    of_call = [*options["additional_middleware"], *chain(*in_plugins)]
    given_now = middleware.ours_among(of_call)
    given = given_now or list(earlier.given_to_call)
    registered = middleware.registered_on(agent)
    if registered or given:
        own = middleware.sole_middleware(agent, [*registered, *given])
    elif parent := running_turn.get():
        own = parent.middleware
    else:
        return None
    if registered:
        middleware.put_first(agent, own)
    carried = carried_by_request(own.guard, event, context) or Carried()
    scope = _scope_of(earlier.scope, carried, [*registered, *given_now])
    context.dependencies[_Earlier] = _Earlier(context.stream.id, scope, tuple(given))
    # A turn may be freed late, so it has a middleware of its own, which keeps no patch in place.
    turn = await start_turn(
        GuardMiddleware(own.guard), scope, agent, context, is_attached=bool(registered or given)
    )
    # An agent's plugin that names nothing serves every request, and is not to keep their data.
    plugins = [*(each for each in registered if each.scope != Scope()), *given_now]
    turn.runs = (*current_runs.get(), *carried.runs, *chain(*(each.runs for each in plugins)))
    chained = [*of_call, *(entry.middleware for entry in agent.middleware)]
    turn.has_other_middleware = middleware.ours_among(chained) != chained
    tools = (plugin._tools for plugin in options["additional_plugins"])
    turn.unwrapped_tools = list(skipping_middleware(chain(agent.tools, options["additional_tools"], *tools)))
    return turn


def _scope_of(earlier: Scope, carried: Carried, plugins: list[GuardMiddleware]) -> Scope:
    """Each wins over those before it: the last turn, a remote caller, the scope, and the plugins."""
    scope = Scope(labels=carried.labels).updated(current_scope.get())
    for plugin in plugins:
        scope = scope.updated(plugin.scope)
    labels = dict(scope.labels)
    if any(labels.get(name, value) != value for name, value in earlier.labels):  # someone else goes on
        earlier = replace(earlier, labels=())
    return earlier.updated(scope)


async def _drive_inside(outermost: Outermost, drive: Drive) -> Reply:
    """For a child, or a plugin given to one call. The agent's own list stays as it is for other callers."""
    replies: list[Reply] = []

    async def run(event: BaseEvent, context: Context) -> ModelResponse:
        replies.append(await drive())
        return replies[0].response

    response = await outermost.on_turn(run, outermost.initial_event, outermost.context)
    replies[0].response = response
    return replies[0]


def _follow_up(
    original: Original, reply: Reply, *parts: Any, config: ModelConfig | None = None, **options: Any
) -> Any:
    is_governed = config is not None and _Earlier in reply.context.dependencies
    return original(reply, *parts, config=GovernedConfig(config) if is_governed else config, **options)


# AG2 imports this module itself when the package `mcp` is installed.
_MCP_TOOLKIT = sys.modules.get("ag2.tools.toolkits.mcp_server.toolkit")
_FOLLOW_UP_REASON = "A follow-up turn is given only the client of its config, which need not name a model."
_LAYER_REASON = "A tool's own middleware runs inside all of the agent's, and can rewrite or repeat the call."


def _mcp_patches() -> list[Patch]:
    if _MCP_TOOLKIT is None:
        return []
    served = import_module("ag2.mcp")
    return [
        Patch(_MCP_TOOLKIT, "_wrap_middleware", label_layer, _LAYER_REASON),
        Patch(
            served.MCPFunctionTool, "call", served_tools.call_tool, "A server's own tools have no middleware."
        ),
        Patch(
            served.MCPServer, "_request_context", served_tools.request_context, "They do not know its agent."
        ),
    ]


def _a2ui_patches() -> list[Patch]:
    try:
        action = import_module("ag2.a2ui.actions").A2UIAction
    except ImportError:  # It needs an extra.
        return []
    return [Patch(action, "run", served_tools.run_action, "A click runs its action outside any turn.")]


SENDING = PatchTable(
    Patch(HubClient, "post_envelope", outbox.post_envelope, "A person's client has no hook either.")
)
"""Also installed by a scope with labels, since a process may hold only a person's client."""


def _keep_others(user: object) -> None:
    keep_installed(user)  # Patching HTTP libraries anew for each model call would slow a turn by 6%.
    SENDING.add_user(user)


PATCHES = PatchTable(
    Patch(
        Agent,
        "_turn_scope",
        _open_turn,
        "Children that AG2 builds have no middleware, a call's own middleware runs inside the agent's,"
        " dynamic prompts read the message before any middleware, and a server's context names no agent.",
    ),
    Patch(AgentReply, "ask", _follow_up, _FOLLOW_UP_REASON),
    Patch(AgentReply, "run", _follow_up, _FOLLOW_UP_REASON),
    Patch(function_tool, "_wrap_middleware", label_layer, _LAYER_REASON),
    *_mcp_patches(),
    *_a2ui_patches(),
    Patch(
        AgentClient,
        "send_envelope",
        outbox.send_envelope,
        "A client has no hook for what it sends, and a reply is put in its envelope after the turn is over.",
    ),
    Patch(AgentClient, "receive", outbox.receive, "A handler runs in the scope that opened the connection."),
    Patch(
        Hub,
        "register_arbiter",
        hub.register_arbiter,
        "A hub has one arbiter, so one that is registered later would replace the guard's.",
    ),
    Patch(
        Hub,
        "find_envelope_by_causation",
        hub.find_envelope_by_causation,
        "An agent calls its model for any envelope that finds it on turn, which doubles calls after a skip.",
    ),
    along_with=_keep_others,
)

# Two more are made on single objects, and last only for a governed turn: its stream's `send`, and the
# configs of its compaction and aggregation strategies, whose model calls pass no middleware.
# So do the readers of an Anthropic client that has an MCP server, in `hosted.py`. An ACP agent's bridge,
# which reaches files and terminals with no event, is wrapped in `acp.py` for as long as its session lasts.
STREAM_REASON = "A subscriber of ours, even an interrupting one, would come after the user's own."
