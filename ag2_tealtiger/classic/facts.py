"""What an approval must know of a function's call: whether it can run, and what AG2 will inject into it."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from autogen.agentchat.group import ContextVariables

from ag2_tealtiger.classic.arguments import converted, function_behind, is_converted
from ag2_tealtiger.validation import fault_in
from tealtiger.actions import ToolFacts

VARIABLES = "context_variables"


def facts_of(function: Callable[..., Any] | None, arguments: Any) -> ToolFacts:
    if function is None:
        return ToolFacts(exists=False)
    if type(arguments) is not dict:
        return ToolFacts(fault="The arguments must be a JSON object.", is_checked=True)
    origin = function_behind(function)
    injected: dict[str, dict[Any, Any]] = {"dependencies": {}}
    for name, provider in _providers(origin):
        value = _provided_by(provider)
        if isinstance(value, ContextVariables):
            injected.setdefault(VARIABLES, {}).update(value.data)
        else:
            injected["dependencies"][name] = value
    return ToolFacts(True, fault_in(partial(converted, function), arguments), is_converted(origin), injected)


def _providers(function: Any) -> Iterator[tuple[str, Any]]:
    """Each `Depends`. AG2 removes them from a tool's signature, and they remain on what the tool wraps."""
    while function is not None:
        try:
            parameters = inspect.signature(function, follow_wrapped=False, eval_str=True).parameters
        except Exception:  # A callable need not have a signature, or annotations that can be resolved.
            parameters = {}  # type: ignore[assignment]
        for name, parameter in parameters.items():
            for marker in (parameter.default, *getattr(parameter.annotation, "__metadata__", ())):
                if type(marker).__name__ in ("Depends", "Dependant"):
                    yield name, marker.dependency
        function = getattr(function, "__wrapped__", None)


def _provided_by(provider: Any) -> Any:
    """AG2's own providers only hand back a value. Any other may have effects, so it is not called."""
    if getattr(provider, "__module__", None) == "autogen.tools.dependency_injection":
        return provider()
    return f"<given by {getattr(provider, '__qualname__', type(provider).__qualname__)}>"
