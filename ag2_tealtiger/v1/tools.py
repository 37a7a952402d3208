"""What a tool is, and the arguments that it will really get once AG2 has converted and completed them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ag2 import Context
from ag2.annotations import ContextField, Inject, Variable
from ag2.context import strip_reserved_variables
from ag2.tools.final import FunctionTool, FunctionToolSchema, Toolkit
from ag2.tools.schemas import ToolSchema
from fast_depends.core import CallModel
from pydantic import BaseModel, SecretStr, create_model
from pydantic_core import to_jsonable_python

from ag2_tealtiger.v1.iterators import SCALARS, with_iterators_named
from ag2_tealtiger.validation import fault_in
from tealtiger.actions import ToolFacts
from tealtiger.policies.tools import ToolSpec

VARIABLES = "variables"
_MASKED = str(SecretStr("secret"))


@dataclass(slots=True, frozen=True)
class ToolProfile:
    validate: Callable[[Any], BaseModel] | None = None
    plumbing: bool = False
    delegates: bool = False
    """It passes its arguments to another agent as a message."""
    builds_agents: bool = False
    """That agent is made for this one call."""
    injections: tuple[object, ...] = ()
    """The markers of the parameters that the program fills in."""

    def facts(self, arguments: Any, context: Context) -> ToolFacts:
        variables: dict[Any, Any] = {}
        dependencies: dict[Any, Any] = {}
        for marker in self.injections:
            if isinstance(marker, Variable):
                variables |= _injected(marker, context.variables)
            elif isinstance(marker, Inject):
                dependencies |= _injected(marker, context.dependencies)
            elif isinstance(marker, ContextField):  # The tool can read all of them.
                variables |= strip_reserved_variables(context.variables, source="", warn=False)
                dependencies |= {key: value for key, value in context.dependencies.items() if _is_users(key)}
        fault = self.validate and fault_in(self.validate, arguments)
        injected = {VARIABLES: variables, "dependencies": dependencies}
        return ToolFacts(True, fault or None, self.validate is not None, injected)

    def effective(self, arguments: Any) -> Any:
        """`arguments` itself if nothing changes, or if the tool will refuse them."""
        if self.validate is None:
            return arguments
        try:
            values = self.validate(arguments).__dict__
        except Exception:  # a user's validator may raise anything
            return arguments
        effective = arguments
        for name, value in values.items():
            if name not in arguments or value is not arguments[name]:
                effective = dict(arguments) if effective is arguments else effective
                _put(effective, name, value)
        return effective


_OPAQUE = ToolProfile()
_profiles: WeakKeyDictionary[object, ToolProfile] = WeakKeyDictionary()


def profile_of(tool: Any) -> ToolProfile:
    if FunctionTool not in type(tool).__mro__:  # `isinstance` is slow on an abstract class
        return _OPAQUE
    # AG2 copies a tool for each agent, and this class is what the copies share.
    key = tool.model.serializer.model
    profile = _profiles.get(key)
    if profile is None:
        profile = _profiles[key] = _describe(tool, key)
    return profile


def _describe(tool: FunctionTool, signature: type[BaseModel]) -> ToolProfile:
    # By module, since anyone can take a name.
    module = getattr(tool.model.call, "__module__", None) or ""
    runs_subtasks = module == "ag2.agent" and tool.name.startswith("run_subtask")
    builds_agents = runs_subtasks or module.startswith("ag2.tools.dynamic.")
    parameters = create_model("Parameters", __config__=signature.model_config, **_fields(tool.model))
    return ToolProfile(
        parameters.__pydantic_validator__.validate_python,
        plumbing=runs_subtasks or module.startswith("ag2.network."),
        delegates=builds_agents or module.startswith("ag2.tools.subagents."),
        builds_agents=builds_agents,
        injections=tuple(_injections(tool.model)),
    )


def _injections(function: CallModel) -> Iterator[object]:
    """Its own, and those of the functions that it `Depends` on."""
    yield from function.custom_fields.values()
    for key in (*function.dependencies.values(), *function.extra_dependencies):
        yield from _injections(function.dependency_provider.get_dependant(key))


def _injected(marker: Variable | Inject, values: dict[Any, Any]) -> dict[Any, Any]:
    name = marker.name or marker.param_name
    value = values.get(name, marker.default)
    return {} if value is Ellipsis else {name: value}


def _is_users(key: object) -> bool:
    """AG2 and this adapter keep objects of their own among the dependencies."""
    name = key.__module__ if isinstance(key, type) else key
    return isinstance(name, str) and not name.strip("_").startswith(("ag2", "a2a:"))


def schemas_in(tools: Iterable[object]) -> Iterator[ToolSchema]:
    """Those that are known before a turn. An MCP server's arrive with the first model call."""
    for tool in tools:
        if isinstance(tool, FunctionTool):
            yield tool.schema
        elif isinstance(tool, Toolkit):
            yield from schemas_in(tool.tools)


def spec_of(schema: ToolSchema) -> ToolSpec:
    if not isinstance(schema, FunctionToolSchema):
        return ToolSpec(schema.type)
    function, parameters = schema.function, schema.function.parameters
    properties = parameters.get("properties")
    if (
        isinstance(properties, dict)
        and properties
        and _stands_for_kwargs(next(reversed(properties.values())))
    ):
        parameters = {**parameters, "additionalProperties": True}
    return ToolSpec(function.name, function.description or "", parameters)


def _stands_for_kwargs(parameter: object) -> bool:
    """AG2 lists `**kwargs` as a last parameter with this default, whatever its type."""
    if not isinstance(parameter, dict) or parameter.get("default") != {}:
        return False
    return parameter.get("type") != "object"


def _fields(function: CallModel) -> dict[str, Any]:
    """The parameters that a model fills in, which leaves out injected ones."""
    return {
        parameter.field_name: (parameter.field_type, parameter.default_value)
        for parameter in function.flat_params
        if parameter.field_name not in (function.args_name, function.kwargs_name)
    }


def _put(arguments: dict[str, Any], name: str, value: Any) -> None:
    """As JSON, because an approved or redacted call is run from what is put here."""
    if type(value) in SCALARS:
        arguments[name] = value
        return
    if name not in arguments and with_iterators_named(value) is not value:
        return  # dumping this default would use it up
    try:
        dumped = to_jsonable_python(value, by_alias=True, inf_nan_mode="constants")
    except ValueError:
        return
    if name in arguments:
        arguments[name] = _merged(arguments[name], dumped)
    elif dumped != _MASKED:
        arguments[name] = dumped


def _merged(given: Any, dumped: Any) -> Any:
    """A dump drops excluded fields, masks secrets and prints decimals. Those are judged as given."""
    if given == dumped:
        return dumped
    if isinstance(given, dict) and isinstance(dumped, dict):
        return given | {key: _merged(given.get(key), value) for key, value in dumped.items()}
    if isinstance(given, list) and isinstance(dumped, list) and len(given) == len(dumped):
        return list(map(_merged, given, dumped))
    is_printed = isinstance(dumped, str) and isinstance(given, int | float)
    return given if is_printed or dumped == _MASKED else dumped
