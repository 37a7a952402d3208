"""A tool as an adapter describes it, and what its JSON Schema says of an argument.

The schema is read leniently. Whatever it leaves open is taken to be possible.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tealtiger.policies.arguments import unwrap

Schema = Mapping[str, Any]

NUMBERS = frozenset({"integer", "number"})
TEXT = frozenset({"string"})
CONTAINERS = frozenset({"array", "object"})
ANY_TYPE = NUMBERS | TEXT | CONTAINERS | {"boolean", "null"}
_MAX_BRANCHES = 256


class ArgumentUse(Struct, frozen=True):
    """An argument that a policy reads."""

    path: tuple[str, ...]
    """Such as `("items", "*", "price")`."""
    types: frozenset[str] = ANY_TYPE
    """The JSON Schema types that the policy can work with."""


class Mismatch(Struct, frozen=True):
    """Why a tool can never have an argument as a policy reads it."""

    reason: str
    missing: str = ""
    """The step of the path that is not there, if that is the cause."""
    instead: tuple[str, ...] = ()
    """The names that are there."""


class ToolSpec(Struct, frozen=True):
    name: str
    description: str = ""
    schema: Schema = {}
    """Of its arguments. An object with `properties` has no others, unless `additionalProperties` says so."""

    def mismatch(self, use: ArgumentUse) -> Mismatch | None:
        here, whole = _branches(self.schema, {}), ".".join(use.path)
        if any(whole in branch.schema.get("properties", ()) for branch in here):  # A name may hold a dot.
            use = ArgumentUse((whole,), use.types)
        for step in use.path:
            below = [child for branch in here for child in branch.children(step)]
            if not below:
                names = {name for branch in here for name in branch.schema.get("properties", ())}
                return Mismatch(f"has no argument {whole!r}", step, tuple(sorted(names)))
            here = below[:_MAX_BRANCHES] + [_OPEN] * (len(below) > _MAX_BRANCHES)
        types = {name for branch in here for name in branch.types}
        if types & use.types or (types & NUMBERS and use.types & NUMBERS):
            return None
        return Mismatch(f"takes {whole!r} as {_either(types)}, and the policy needs {_either(use.types)}")

    def fault_in(self, arguments: Any) -> str | None:
        """Why the tool cannot run with these arguments, if that is certain. It quotes none of them."""
        return _fault(_branches(self.schema, {}), arguments, ())


class _Branch(Struct):
    """One alternative of a schema, with the definitions that it can refer to."""

    schema: Schema
    definitions: Schema

    @property
    def types(self) -> frozenset[str]:
        named = self.schema.get("type")
        return ANY_TYPE.intersection(named if isinstance(named, list) else [str(named)]) or ANY_TYPE

    def children(self, step: str) -> list["_Branch"]:
        schema, found = self.schema, []
        if "object" in self.types:
            properties = schema.get("properties", {})
            others = schema.get("additionalProperties", "properties" not in schema)
            others = [True] if schema.get("patternProperties") else [] if others is False else [others]
            if step == "*":
                found += [*properties.values(), *others]
            else:
                found += [properties[step]] if step in properties else others
        if "array" in self.types and (step == "*" or step.isdecimal()):
            found.append(True if "prefixItems" in schema else schema.get("items"))
        return [branch for child in found for branch in _branches(child, self.definitions)]


_OPEN = _Branch({}, {})


def _branches(schema: Any, definitions: Schema) -> list[_Branch]:
    found, pending = [], [(schema, definitions)]
    for _ in range(_MAX_BRANCHES):  # References can go round in a circle.
        schema, definitions = pending.pop()
        if not _is_readable(schema):
            return [_OPEN]
        # AG2 Classic leaves each parameter's definitions beside that parameter.
        definitions = {**definitions, **schema.get("definitions", {}), **schema.get("$defs", {})}
        if "$ref" in schema:
            pending.append((definitions.get(schema["$ref"].rpartition("/")[2]), definitions))
        elif choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            pending += [(choice, definitions) for choice in reversed(choices)]
        else:
            found.append(_Branch(schema, definitions))
        if not pending:
            return found
    return [_OPEN]


_KEYWORDS = {
    dict: ("properties", "definitions", "$defs"),
    list: ("anyOf", "oneOf", "allOf", "required", "enum"),
    str: ("$ref",),
}


def _is_readable(schema: Any) -> bool:
    """A server may send anything as a schema, and one that is joined from several is not followed."""
    if not isinstance(schema, Mapping):
        return False
    for kind, words in _KEYWORDS.items():
        if not all(isinstance(schema[word], kind) for word in words if word in schema):
            return False
    parts = schema.keys() & {"properties", "anyOf", "oneOf", "allOf", "$ref", "if"}
    return len(parts) <= 1 and len(schema.get("allOf", ())) <= 1


def _either(types: frozenset[str] | set[str]) -> str:
    return " or ".join(sorted(types))


def type_of(value: Any) -> str:
    """The JSON Schema type of an unwrapped value."""
    kinds = {"boolean": bool, "string": str, "array": list, "object": Mapping, "null": type(None)}
    return next((name for name, kind in kinds.items() if isinstance(value, kind)), "number")


def _fault(branches: Sequence[_Branch], value: Any, path: tuple[str, ...]) -> str | None:
    value = unwrap(value)
    fitting = [branch for branch in branches if _can_become(value, branch.types)] or branches
    faults = [next(_faults(branch, value, path), None) for branch in fitting]
    return faults[0] if faults and all(faults) else None


def _faults(branch: _Branch, value: Any, path: tuple[str, ...]) -> Iterator[str]:
    schema, name = branch.schema, f"Argument {'.'.join(path)!r}" if path else "The call"
    if value is None and schema.get("default", ...) is None:
        return
    if not _can_become(value, branch.types):
        yield f"{name} must be of type {_either(branch.types)}."
    elif isinstance(value, Mapping):
        for key in schema.get("required", ()):
            if str(key) not in value:
                yield f"Argument {'.'.join((*path, str(key)))!r} is required."
        for key in schema.get("properties", ()):
            if key in value and (fault := _fault(branch.children(key), value[key], (*path, key))):
                yield fault
    elif isinstance(value, list) and "items" in schema:
        items = branch.children("0")
        yield from filter(None, (_fault(items, item, (*path, "*")) for item in value))
    elif "enum" in schema and value not in schema["enum"] and str(value) not in map(str, schema["enum"]):
        yield f"{name} must be one of {schema['enum']!r:.200}."


def _can_become(value: Any, types: frozenset[str]) -> bool:
    """AG2 converts "12" to 12, and "yes" to true."""
    kind = type_of(value)
    if kind in types or (kind in ("string", "number") and "boolean" in types):
        return True
    if not types & NUMBERS or kind not in ("string", "number", "boolean"):
        return False
    try:
        return isinstance(value, int) or float(value).is_integer() or "number" in types
    except ValueError:
        return False
