"""Describes an agent's tools to a guard: those that its model is offered, and those that it can run."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import TypeAdapter

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.arguments import function_behind, is_converted, parameters_of
from ag2_tealtiger.classic.messages import field_of
from tealtiger.cache import BoundedCache
from tealtiger.policies.tools import Schema, ToolSpec

_signatures: BoundedCache[Callable[..., Any], Schema] = BoundedCache(1024)


def specs_of(agent: Agent, executors: Iterable[Agent] = (), config: object = None) -> list[ToolSpec]:
    """`config` holds a request's tools, and is by default the agent's own."""
    config = getattr(agent, "llm_config", None) if config is None else config
    offered = [field_of(tool, "function") for tool in field_of(config, "tools") or ()]
    offered += field_of(config, "functions") or ()
    functions = {tool.name: tool for tool in getattr(agent, "tools", ())}
    for executor in (agent, *executors):
        functions.update(getattr(executor, "function_map", ()))
    return [
        ToolSpec(
            name,
            str(field_of(offer, "description") or ""),
            _completed(field_of(offer, "parameters"), functions.get(name)),
        )
        for offer in offered
        if isinstance(name := field_of(offer, "name"), str)
    ]


def runnable_by(executor: Agent, described: Iterable[ToolSpec]) -> list[ToolSpec]:
    """Its other functions, known only by their signatures."""
    names = {spec.name for spec in described}
    functions = getattr(executor, "function_map", {})
    return [ToolSpec(name, "", _signature(functions[name])) for name in functions if name not in names]


def _completed(offered: Any, function: Any) -> Schema:
    """AG2's schema leaves out a parameter that has no annotation, and takes `**kwargs` for a required one."""
    if not (isinstance(offered, dict) and isinstance(offered.get("properties"), dict)):
        return {} if function is None else _signature(function)
    if function is None or not (real := _signature(function)):
        return offered
    schema = {**offered, "properties": {**real["properties"], **offered["properties"]}}
    if real["additionalProperties"]:
        required = [name for name in offered.get("required", ()) if name != real["title"]]
        schema |= {"required": required, "additionalProperties": offered.get("additionalProperties", True)}
    return schema


def _signature(function: Any) -> Schema:
    function = function_behind(function)
    try:
        return _signatures.get(function) or _signatures.put(function, _read(function))
    except Exception:  # A callable need not have a signature, or annotations that can be resolved.
        return {}


def _read(function: Callable[..., Any]) -> Schema:
    named, rest = parameters_of(function)
    return {
        "type": "object",
        "properties": {p.name: _schema_of(p.annotation) if is_converted(function) else {} for p in named},
        "additionalProperties": bool(rest),
        "title": rest,
    }


def _schema_of(annotation: Any) -> Schema:
    try:
        return TypeAdapter(annotation).json_schema()
    except Exception:  # It is missing, or has no JSON form.
        return {}
