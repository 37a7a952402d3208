"""What the adapter takes from AG2 beyond its public interface.

A private name that goes away raises where it is used. What could change without raising is
checked on import, so that no release of AG2 leaves an agent ungoverned in silence.
"""

from inspect import signature
from types import FunctionType
from typing import Any

try:
    from ag2.agent import Agent, _KnowledgeContext

    _ = Agent._drive_scope  # before this, a message reached dynamic prompts ahead of any seam
except (ImportError, AttributeError) as error:
    raise ImportError(
        "This needs AG2 1.1.2 or later: pip install 'ag2>=1.1.2,<2'. Releases before 1.0 are AG2 Classic,"
        " whose agents are governed with guard.attach(agent)."
    ) from error

from ag2 import KnowledgeConfig, Plugin, __version__
from ag2.events import ToolCallEvent, ToolErrorEvent
from ag2.middleware import ToolExecution, ToolMiddleware
from ag2.tools.final import function_tool

_TURN_OPTIONS = {"context", "client", "additional_plugins", "additional_middleware"}


def middleware_of(holder: Agent[Any] | Plugin) -> list[Any]:
    """The list itself. AG2 has no public way to take something out of it."""
    return holder._middleware


def knowledge_of(agent: Agent[Any]) -> KnowledgeConfig | None:
    knowledge = agent._knowledge_context
    return knowledge.config if isinstance(knowledge, _KnowledgeContext) else None


def unwrapped(execution: ToolExecution) -> tuple[ToolMiddleware, ToolExecution] | None:
    """A tool's own middleware and what it wraps, which AG2 joins in a closure. None for the tool itself."""
    if type(execution) is not FunctionType or execution.__code__.co_freevars != ("hook", "inner"):
        return None
    hook, inner = (cell.cell_contents for cell in execution.__closure__ or ())
    return hook, inner


def check() -> None:
    hook: Any = object()
    inner: Any = object()
    failure = ToolErrorEvent.from_call(ToolCallEvent("tool"), ValueError())
    assumptions = {
        "how a turn is opened": signature(Agent._turn_scope).parameters.keys() >= _TURN_OPTIONS,
        "how a tool is wrapped": unwrapped(function_tool._wrap_middleware(hook, inner)) == (hook, inner),
        "where an event keeps its fields": vars(failure).keys() >= {"name", "result", "error"},
    }
    for what, holds in assumptions.items():
        if not holds:
            raise ImportError(
                f"AG2 {__version__} has changed {what}, so this ag2-tealtiger cannot govern it."
            )


check()
