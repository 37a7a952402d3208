"""Any value as JSON with sorted keys: the form in which a payload is hashed and scanned."""

import dataclasses
import sys
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from contextlib import suppress
from enum import Enum
from gc import get_referents
from math import isfinite
from operator import length_hint
from typing import Any

import msgspec

MAX_BYTES = 32 * 1024 * 1024
MAX_VALUES = 2_000_000
MAX_DEPTH = 128

COLLECTIONS = (list, tuple, Set, deque, ValuesView)
BINARY = (bytes, bytearray, memoryview)
_SCALARS = frozenset({str, int, float, bool, type(None)})
_JSON_TYPES = _SCALARS | {dict, list, tuple}
_FEW_ARGUMENTS = 32
_LONGEST_INTEGER_BITS = 14_000  # Python refuses to print more than 4,300 digits.
_to_json = msgspec.json.Encoder(order="sorted").encode


class PayloadRefused(ValueError):
    """A payload is past a limit, so it cannot be scanned."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


def encode(value: Any) -> bytes:
    """Everything that a model could see of `value`, as JSON. Raises PayloadRefused past a limit."""
    try:
        encoded = _to_json(value) if _is_flat(value) or is_json(value) else None
    except (TypeError, ValueError):  # A key that is not text, a lone surrogate or a huge integer.
        encoded = None
    if encoded is None:
        encoded = _to_json(_Converter().convert(value))
    if len(encoded) > MAX_BYTES:
        raise _too_large()
    return encoded


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a Pydantic model, dataclass, struct or named tuple; None for anything else."""
    kind = type(value)
    if kind in _JSON_TYPES:
        return None
    if hasattr(kind, "model_computed_fields"):
        return _model_fields(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, value, strict=False))
    return None


def text_of(value: Any) -> str:
    """A single value, or a key, as the text that stands for it."""
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, Enum):
        return text_of(value.value)
    if isinstance(value, BINARY):
        return str(bytes(value), errors="replace")
    if isinstance(value, int) and value.bit_length() > _LONGEST_INTEGER_BITS:
        return hex(value)
    text = str.__str__(value) if isinstance(value, str) else _printed(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _model_fields(model: Any) -> dict[str, Any]:
    fields = {**vars(model), **(model.model_extra or {})}
    decorators = model.__pydantic_decorators__
    with suppress(Exception):  # A model that cannot be dumped shows no more than its fields.
        for name in type(model).model_computed_fields:
            fields[name] = getattr(model, name)
        if decorators.field_serializers or decorators.model_serializers:  # These can reveal a SecretStr.
            fields["model_dump"] = model.model_dump(mode="json", warnings=False)
    return fields


def _printed(value: Any) -> str:
    """An object's str, and its own repr too, since that is what a list holding it would show."""
    kind: Any = type(value)
    try:
        if isinstance(value, BaseException):
            return repr(value) if isinstance(value, BaseExceptionGroup) else str(value)
        is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if is_standard or kind.__repr__ is object.__repr__:
            return str(value)
        return "\n".join(dict.fromkeys((str(value), repr(value))))
    except Exception:  # What cannot be printed cannot reach a model either.
        return f"<{kind.__name__}>"


def _is_flat(value: Any) -> bool:
    """A shortcut past `is_json` for the usual payload: text, or a few arguments that hold no containers."""
    if type(value) is not dict or len(value) > _FEW_ARGUMENTS:
        return type(value) is str and len(value) < MAX_BYTES
    size = 0
    for item in value.values():
        if type(item) is str:
            size += len(item)
        elif not _is_plain_number(item):
            return False
    return size < MAX_BYTES


def is_json(value: Any) -> bool:
    """Whether msgspec would write `value` as it is. It turns bytes into base64 and NaN into null."""
    # A level at a time, so that the loops run in C. `get_referents` lists what containers hold.
    level = [value]
    size = count = 0
    for _ in range(MAX_DEPTH + 1):
        count += len(level)
        if count > MAX_VALUES:
            raise _too_large()
        kinds = set(map(type, level))
        if not kinds <= _JSON_TYPES:
            return False
        size += sum(map(length_hint, level))
        if size > MAX_BYTES:
            raise _too_large()
        if float in kinds and not isfinite(sum(filter(float.__instancecheck__, level))):
            return False
        if kinds <= _SCALARS:
            return True
        level = get_referents(*level)
    raise _too_deep()


class _Converter:
    """Rebuilds any value from JSON's own types, and stops as soon as it passes a limit."""

    def __init__(self) -> None:
        self._bytes = 0
        self._values = 0

    def convert(self, value: Any, depth: int = 0) -> Any:
        if type(value) is str:
            return self._text(value)
        if isinstance(value, Enum):
            return self.convert(value.value, depth)
        if _is_plain_number(value):
            return value
        entries = value if isinstance(value, Mapping) else fields_of(value)
        if entries is None and not isinstance(value, COLLECTIONS):
            return self._text(value)
        if depth >= MAX_DEPTH:
            raise _too_deep()
        self._values += len(value if entries is None else entries)
        if self._values > MAX_VALUES:
            raise _too_large()
        if entries is not None:
            return self._object(entries, depth + 1)
        items = [self.convert(item, depth + 1) for item in value]
        return sorted(items, key=_to_json) if isinstance(value, Set) else items

    def _object(self, entries: Mapping[Any, Any], depth: int) -> Any:
        pairs = [(self._text(key), self.convert(item, depth)) for key, item in entries.items()]
        merged = dict(pairs)
        # Keys such as 1 and "1" read alike, and neither entry may be lost.
        return merged if len(merged) == len(pairs) else sorted(pairs, key=_to_json)

    def _text(self, value: Any) -> str:
        if isinstance(value, (str, *BINARY)) and len(value) > MAX_BYTES:  # Refused before it is copied.
            raise _too_large()
        text = text_of(value)
        self._bytes += len(text)
        if self._bytes > MAX_BYTES:
            raise _too_large()
        return text


def _is_plain_number(value: Any) -> bool:
    if type(value) is int:
        return value.bit_length() <= _LONGEST_INTEGER_BITS
    return value is None or type(value) is bool or (type(value) is float and isfinite(value))


def _too_large() -> PayloadRefused:
    reason = f"The payload is larger than {MAX_BYTES >> 20} MiB as JSON, or holds over {MAX_VALUES:,} values"
    return PayloadRefused("PAYLOAD_TOO_LARGE", reason)


def _too_deep() -> PayloadRefused:
    return PayloadRefused("PAYLOAD_TOO_DEEP", f"The payload is nested more than {MAX_DEPTH} levels deep")
