"""A call's arguments as the tool will receive them: AG2 converts values, fills in defaults and drops strays."""

import inspect
import json
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from autogen import ConversableAgent
from autogen.tools.function_utils import get_typed_signature
from pydantic import BaseModel, ConfigDict, Secret, SecretBytes, SecretStr, create_model
from pydantic_core import to_jsonable_python

Arguments = dict[str, Any]

_PLAIN = frozenset({str, int, float, bool, type(None)})
_decode = msgspec.json.Decoder().decode


def parse(text: Any) -> Any:
    """Read as AG2 does, raising what it would. Its reader is slow, so it only gets what a strict one refuses."""
    try:
        return _decode(text)
    except (ValueError, TypeError):
        return json.loads(ConversableAgent._format_json_str(text))


def as_they_will_run(function: Callable[..., Any], given: Arguments) -> Arguments:
    """Arguments that the tool will refuse are returned as they are."""
    origin = getattr(function, "_origin", None)
    try:
        return _converter(origin or function, origin is not None)(given)
    except Exception:  # a user's validator can raise anything
        return given


@lru_cache(maxsize=1024)
def _converter(function: Callable[..., Any], is_typed: bool) -> Callable[[Arguments], Arguments]:
    """A function in a bare `function_map` is not typed: it gets its arguments unconverted."""
    parameters = (get_typed_signature if is_typed else inspect.signature)(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not is_typed:
        defaults = {p.name: _plain(p.default) for p in named if p.default is not p.empty}
        return lambda given: {**defaults, **given}
    fields: dict[str, Any] = {
        p.name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for p in named
    }
    config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())
    validate = create_model("Arguments", __config__=config, **fields).__pydantic_validator__.validate_python
    keeps_strays = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def convert(given: Arguments) -> Arguments:
        values: Arguments = validate(given).__dict__
        if not _PLAIN.issuperset(map(type, values.values())):
            values = _plain(values)
        return {**given, **values} if keeps_strays else values

    return convert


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
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    return to_jsonable_python(value, fallback=str)
