"""Reads a result that has been turned into text: as JSON, or as Python prints it, which Classic does."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from tealtiger.policies.arguments import unwrap

MAX_PRINTED = 2**20
_STRING_OR_OBJECT = r"""("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)|<[\w.]++: ('\w*+'|\d++)>|<[^<>'"]*+>"""


def as_data(value: Any) -> Any:
    """The list or object that a text stands for. Anything else is left as it is."""
    value = unwrap(value)
    text = value.lstrip("\ufeff \t\r\n") if isinstance(value, str) else ""
    if text[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if re.match(r"[\[({][\[({'\"\dA-Z]", text) and len(text) <= MAX_PRINTED:
        # An enum's member and a plain object print in angle brackets, which are not Python.
        source = re.sub(_STRING_OR_OBJECT, lambda found: found[1] or found[2] or "None", text)
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return _value_of(ast.parse(source, mode="eval").body) or value
    return value


def _value_of(node: ast.expr | None) -> Any:
    """Nothing is run. A dataclass gives its fields, and what is not data, such as a date, gives None."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return list(map(_value_of, node.elts))
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_value_of(key)): _value_of(item) for key, item in pairs}
    if isinstance(node, ast.Call):
        return {field.arg: _value_of(field.value) for field in node.keywords} or None
    return None
