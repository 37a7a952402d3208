"""Actions sent straight to a guard, as an adapter sends them."""

from benchmarks.inputs import search_arguments, text
from tealtiger.actions import Action
from tealtiger.governor import enforcer_of
from tealtiger.usage import ModelRequest, Usage

MODEL = "gpt-4o"


def _allowed(decision):
    if not decision.allowed:
        raise RuntimeError(decision.denial)
    return decision


def decision(guard, agent="assistant"):
    """A function that decides one 200 B tool call."""
    action = Action("tool_call", enforcer_of(guard).actor(agent), "search", search_arguments(200))
    return lambda: _allowed(enforcer_of(guard).decide(action))


def model_call(guard, agent="assistant"):
    """A function that holds the cost of one model call, and then settles it."""
    messages = [text(200) for _ in range(5)]
    request = ModelRequest(MODEL, messages.copy, 500, "openai")
    action = Action("model_call", enforcer_of(guard).actor(agent), request=request, resumable=True)
    return lambda: enforcer_of(guard).settle(
        _allowed(enforcer_of(guard).decide(action)), Usage(MODEL, 300, 120)
    )
