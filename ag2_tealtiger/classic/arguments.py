"""A call's arguments as the tool will get them: AG2 converts values, fills in defaults and drops strays."""

import inspect
import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import msgspec
from autogen import ConversableAgent
from autogen.tools import Tool
from autogen.tools.function_utils import get_typed_signature
from pydantic import BaseModel, ConfigDict, Secret, SecretBytes, SecretStr, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from tealtiger.cache import BoundedCache
from tealtiger.payload import COLLECTIONS, fields_of
from tealtiger.policies.numbers import as_float

Arguments = dict[str, Any]
Converter = Callable[[Arguments], Arguments]

_PLAIN = frozenset({str, int, float, bool, type(None)})
_decode = msgspec.json.Decoder().decode
_converters: BoundedCache[Callable[..., Any], Converter] = BoundedCache(1024)


def read(text: Any) -> tuple[Any, str | None]:
    """The arguments as AG2 reads them, else the text. With an error to answer, where AG2 would crash."""
    try:
        try:
            arguments = _decode(text)
        except (ValueError, TypeError):  # AG2's own reader is more lenient, and far slower
            arguments = json.loads(ConversableAgent._format_json_str(text))  # type: ignore[no-untyped-call]
    except json.JSONDecodeError:
        return text, None
    except (ValueError, TypeError, RecursionError):
        return text, "Error: The arguments cannot be read as JSON."
    if type(arguments) is not dict:
        return text, "Error: The arguments must be a JSON object."
    return arguments, None


def as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def as_they_will_run(function: Callable[..., Any], given: Arguments) -> Arguments:
    """Arguments that the tool will refuse are returned as they are."""
    try:
        return converted(function, given)
    except Exception:  # a user's validator can raise anything
        return given


def converted(function: Callable[..., Any], given: Arguments) -> Arguments:
    key = getattr(function, "_origin", function)
    return (_converters.get(key) or _converters.put(key, _converter(function_behind(function))))(given)


def function_behind(registered: Any) -> Any:
    """The function inside AG2's wrapper or `Tool`."""
    function = getattr(registered, "_origin", registered)
    return function.func if isinstance(function, Tool) else function


def is_converted(function: Callable[..., Any]) -> bool:
    """A tool's arguments are. A bare function gets them as the model wrote them."""
    return hasattr(function, "__signature__")


def parameters_of(function: Callable[..., Any]) -> tuple[list[inspect.Parameter], str]:
    """The named ones, and the name of `**kwargs`, which is empty if there is none."""
    read_signature = get_typed_signature if is_converted(function) else inspect.signature
    parameters = read_signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return named, next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")


def _converter(function: Callable[..., Any]) -> Converter:
    named, rest = parameters_of(function)
    opaque = [p.name for p in named if p.default is not p.empty and not _has_json_form(p.default)]
    if not is_converted(function):
        defaults = {
            p.name: _plain(p.default) for p in named if p.default is not p.empty and p.name not in opaque
        }
        return lambda given: {**defaults, **given}
    fields: dict[str, Any] = {
        p.name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for p in named
    }
    config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())
    validate = create_model("Arguments", __config__=config, **fields).__pydantic_validator__.validate_python

    def convert(given: Arguments) -> Arguments:
        values: Arguments = validate(given).__dict__
        if not _PLAIN.issuperset(map(type, values.values())):
            values = {name: _plain(values[name]) for name in values if name in given or name not in opaque}
        return {**given, **values} if rest else values

    return convert


def _has_json_form(default: Any) -> bool:
    """Any other default is left for the tool to fill in, since redacted and approved calls travel as JSON."""
    if _holds_iterator(default):
        return False
    try:
        to_jsonable_python(default)
    except ValueError:
        return isinstance(default, FieldInfo)
    return True


def _holds_iterator(value: Any) -> bool:
    """Writing it as JSON would use it up. The one that pydantic makes from a call's list is ours to use."""
    if isinstance(value, Iterator):
        return type(value).__name__ != "ValidatorIterator"
    fields = value if isinstance(value, dict) else fields_of(value)
    items = fields.values() if fields else value if isinstance(value, COLLECTIONS) else ()
    return any(map(_holds_iterator, items))


def _plain(value: Any) -> Any:
    """JSON that validates to `value` again. A model's own dump may hide fields from the rules."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, BaseModel) and not value.__pydantic_root_model__:
        fields = type(value).model_fields
        names = {
            name: f.validation_alias for name, f in fields.items() if isinstance(f.validation_alias, str)
        }
        return {names.get(name, name): _plain(item) for name, item in value}
    if isinstance(value, dict):
        return {key if type(key) is str else str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return _plain(value.get_secret_value())
    if isinstance(value, Decimal) and (number := as_float(value)) is not None:
        return number
    return str(value) if _holds_iterator(value) else to_jsonable_python(value, fallback=str)
