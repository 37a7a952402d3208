"""What arg_validation may ask of one argument."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache, lru_cache
from importlib import import_module
from typing import Annotated, Any, Literal, Self

import re2
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, WithJsonSchema, model_validator

from tealtiger.payload import encode, text_of
from tealtiger.policies.arguments import texts_in, unwrap
from tealtiger.policies.errors import shown
from tealtiger.policies.fields import ANY_CASE, ANY_ORDER, NOT_EMPTY, SETTINGS, folded
from tealtiger.policies.numbers import as_float, exact
from tealtiger.policies.parsed import Refused
from tealtiger.policies.parsed.code_blocks import code_of, is_block
from tealtiger.policies.tools import ANY_TYPE, CONTAINERS, NUMBERS, TEXT, type_of

NUMBER = (int, float, Decimal)
TYPES: dict[str, Any] = {"str": str, "int": int, "float": NUMBER, "bool": bool, "list": list, "dict": Mapping}
SCHEMA_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
BOUNDS = (("min", "max"), ("min_length", "max_length"), ("min_items", "max_items"))
PARSED = {"within": "paths", "hosts": "urls", "sql": "sql", "commands": "shell"}
"""The checks that parse, and the module of each. Where one needs an extra, that has the module's name."""


@cache
def _parser(check: str) -> Any:
    try:
        return import_module(f"tealtiger.policies.parsed.{PARSED[check]}")
    except ImportError as error:
        package = "ag2-tealtiger" if check == "hosts" else f"ag2-tealtiger[{PARSED[check]}]"
        raise ValueError(f"'{check}' needs {error.name}. Install it with: pip install '{package}'") from None


def _folder(path: str) -> str:
    if re.search(r"[*?\x00-\x1f]|\$[\w{]|://", path) or path != path.strip():
        raise ValueError(f"{path!r:.80} is not a folder. Write its plain path, with no wildcard or variable.")
    return path


@lru_cache(maxsize=4096)
def _regex(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


def _compilable(pattern: str) -> str:
    try:
        _regex(pattern)
    except re2.error as error:
        cause = text_of(error.args[0])[:80]
        raise ValueError(f"{pattern!r:.60} is not an RE2 pattern: {cause}.") from None
    return pattern


def _source(pattern: object) -> object:
    """AG2's bundled middleware also takes, and hands back, compiled patterns."""
    if not isinstance(pattern, re.Pattern):
        return pattern
    if pattern.flags != re.compile(pattern.pattern).flags:
        raise ValueError("Write the pattern's flags inside it, such as (?i).")
    return pattern.pattern


def _single_value(value: Any) -> Any:
    if not isinstance(value, str | bool | None) and exact(value) is None:
        raise ValueError("List only text, finite numbers, booleans and null.")
    return value


def _bound(value: Any) -> Any:
    """A float where that loses nothing, so that 5 and 5.0 give a policy the same id."""
    if not _has_type(value, "float") or (number := exact(value)) is None:
        raise ValueError(f"Write a finite number, not {shown(value)}.")
    nearest = as_float(number)
    return value if nearest is None else nearest


Text = Annotated[str, NOT_EMPTY]
Pattern = Annotated[Text, BeforeValidator(_source), AfterValidator(_compilable)]
Folder = Annotated[Text, AfterValidator(_folder)]
Size = Annotated[int, Field(strict=True, ge=0)]
Number = Annotated[Any, AfterValidator(_bound), WithJsonSchema({"type": "number"})]


class Constraint(BaseModel):
    """The checks on one argument."""

    model_config = SETTINGS

    required: bool = False
    nullable: bool = False
    """Let null pass the other checks."""
    type: Annotated[Literal["str", "int", "float", "bool", "list", "dict"], ANY_CASE] | None = None
    allowed_values: Annotated[tuple[Annotated[Any, AfterValidator(_single_value)], ...], NOT_EMPTY] | None = (
        None
    )
    min: Number | None = None
    max: Number | None = None
    min_length: Size | None = None
    max_length: Size | None = None
    min_items: Size | None = None
    max_items: Size | None = None
    pattern: Pattern | None = None
    """The whole value must be text that matches this RE2 pattern."""
    blocked_terms: Annotated[tuple[Text, ...], NOT_EMPTY, ANY_ORDER] | None = None
    """Found anywhere in the value, in any letter case."""
    blocked_patterns: Annotated[tuple[Pattern, ...], NOT_EMPTY, ANY_ORDER] | None = None
    within: Annotated[tuple[Folder, ...], NOT_EMPTY, ANY_ORDER] | None = None
    """A path must lead into one of these folders, once links are followed."""
    relative_to: Folder | None = None
    """For `within`: where the tool starts a relative path. By default, the working directory."""
    hosts: Annotated[tuple[Text, ...], NOT_EMPTY, ANY_ORDER] | None = None
    """An http or https URL must lead to one of these, such as example.com or *.example.com."""
    sql: Annotated[Literal["read_only"], ANY_CASE] | None = None
    """The text must be one query that changes nothing. Needs the extra `sql`."""
    sql_functions: Annotated[tuple[Text, ...], NOT_EMPTY, ANY_ORDER] | None = None
    """For `sql`: more functions that change nothing."""
    commands: Annotated[tuple[Text, ...], NOT_EMPTY, ANY_ORDER] | None = None
    """Each command of a shell script must start with one of these. Needs the extra `shell`."""

    def broken_by(self, value: Any) -> str | None:
        """The first check that an unwrapped value fails."""
        if value is None and self.nullable:
            return None
        if value is None and self.required:
            return "required"
        if self.type and not _has_type(value, self.type):
            return "type"
        if self.allowed_values and not any(_same(value, allowed) for allowed in self.allowed_values):
            return "allowed_values"
        broken = self._broken_bound(value) or self._broken_text_rule(value)
        if not broken and (self.within or self.hosts or self.sql or self.commands):
            return self.broken_parse(value)
        return broken

    def types_needed(self) -> Iterator[frozenset[str]]:
        """For each check, the JSON Schema types of the values that could pass it."""
        yield frozenset({SCHEMA_TYPES[self.type]}) if self.type else ANY_TYPE
        if self.allowed_values:
            yield frozenset(map(type_of, self.allowed_values))
        if (self.min, self.max) != (None, None):
            yield NUMBERS | TEXT
        if (self.min_items, self.max_items) != (None, None):
            yield CONTAINERS
        if self.pattern:
            yield TEXT
        if any(getattr(self, check) for check in PARSED):
            yield TEXT | CONTAINERS

    def _broken_bound(self, value: Any) -> str | None:
        for (low_name, high_name), measure in zip(BOUNDS, (exact, _length, _item_count), strict=True):
            low, high = getattr(self, low_name), getattr(self, high_name)
            if low is None and high is None:
                continue
            amount, low, high = measure(value), exact(low), exact(high)
            if low is not None and (amount is None or amount < low):
                return low_name
            if high is not None and (amount is None or amount > high):
                return high_name
        return None

    def _broken_text_rule(self, value: Any) -> str | None:
        if self.pattern and not (isinstance(value, str) and _regex(self.pattern).fullmatch(value.encode())):
            return "pattern"
        if self.blocked_terms:
            text = folded("\0".join(texts_in(value)))
            if any(folded(term) in text for term in self.blocked_terms):
                return "blocked_terms"
        if self.blocked_patterns:
            texts = {text.encode() for text in texts_in(value)}
            if any(any(map(_regex(pattern).search, texts)) for pattern in self.blocked_patterns):
                return "blocked_patterns"
        return None

    def broken_parse(self, value: Any) -> str | None:
        settings = {
            "within": (self.within, self.relative_to),
            "hosts": (self.hosts,),
            "sql": (self.sql_functions or (),),
            "commands": (self.commands,),
        }
        for check in filter(self.__dict__.get, PARSED):
            try:
                for item in map(unwrap, value) if isinstance(value, list) else [value]:
                    text = code_of(item, check) if is_block(item) else item
                    if not isinstance(text, str):
                        raise Refused("it is not text")
                    _parser(check).check(text, *settings[check])
            except Refused as refusal:
                return f"{check}, because {refusal}"
        return None

    @model_validator(mode="after")
    def _can_parse(self) -> Self:
        for option, check in (("relative_to", "within"), ("sql_functions", "sql")):
            if getattr(self, option) and not getattr(self, check):
                raise ValueError(f"'{option}' has no effect without '{check}'.")
        for host in self.hosts or ():
            _parser("hosts").allowed_host(host)
        for command in self.commands or ():
            _parser("commands").allowed_command(command)
        if self.sql:
            _parser("sql")
        return self

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if not self.model_dump(exclude_defaults=True, exclude={"nullable"}):
            raise ValueError("Give at least one check.")
        for low_name, high_name in BOUNDS:
            low, high = exact(getattr(self, low_name)), exact(getattr(self, high_name))
            if low is not None and high is not None and low > high:
                raise ValueError(f"'{low_name}' is above '{high_name}', so no value could pass.")
        return self


def _has_type(value: Any, name: str) -> bool:
    return isinstance(value, TYPES[name]) and isinstance(value, bool) == (name == "bool")


def _same(value: Any, allowed: Any) -> bool:
    if _has_type(value, "float") and _has_type(allowed, "float"):
        return exact(value) == exact(allowed)
    return type_of(value) == type_of(allowed) and bool(value == allowed)


def _length(value: Any) -> int:
    """Anything but text is measured as JSON, so that wrapping text in a list gains nothing."""
    return 0 if value is None else len(value if isinstance(value, str) else encode(value).decode())


def _item_count(value: Any) -> int | None:
    return len(value) if isinstance(value, list | Mapping) else None
