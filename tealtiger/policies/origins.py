"""`require_origin`, and the `origins` of a policy file, which say where a call's values may come from."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from msgspec import Struct
from pydantic import AfterValidator, BaseModel, BeforeValidator, model_validator

from tealtiger.names import suggest
from tealtiger.payload import text_of
from tealtiger.policies.arguments import (
    MISSING,
    WRONG_SHAPE,
    argument_values,
    checked_path,
    steps_of,
    texts_in,
    unwrap,
    values_at,
)
from tealtiger.policies.base import Policy, SharedStatePolicy, ToolPolicy, short_hash
from tealtiger.policies.context import parse
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.fields import (
    ANY_CASE,
    ANY_ORDER,
    NOT_EMPTY,
    SETTINGS,
    Globs,
    Name,
    ToolGlob,
    covers,
    matches,
)
from tealtiger.policies.result_text import as_data
from tealtiger.policies.terms import is_mark, links_in, terms_of
from tealtiger.policies.tools import ArgumentUse

USER = "user"
WHOLE_RESULT = "$"
MAX_WORDS = 20


def _phrase(phrase: str) -> str:
    if "*" in phrase or all(map(is_mark, terms_of(phrase))):
        raise ValueError(f"{phrase!r} is not a word or a phrase. List each form in full, with no wildcard.")
    return phrase


Path = Annotated[str, AfterValidator(checked_path)]
OriginNames = Annotated[tuple[Name, ...], NOT_EMPTY, ANY_ORDER]


class Selector(BaseModel):
    """A part of a tool's result that no outsider can fill."""

    model_config = SETTINGS

    path: Annotated[str, AfterValidator(lambda path: path if path == WHOLE_RESULT else checked_path(path))]
    """Such as `*.email`. `$` is the whole result."""
    take: Annotated[Literal["values", "keys", "links"], ANY_CASE] = "values"
    """The values at the path, the keys of the object there, or the links in its text."""
    where: dict[Name, Globs] = {}
    """Only from an object whose fields match, such as a message with a certain `sender`."""
    except_calls: dict[Path, Globs] = {}
    """Not from a call with any such argument, such as a `channel` that guests can write in."""

    def values(self, arguments: Any, result: Any) -> Iterator[Any]:
        for path, globs in self.except_calls.items():
            for given in values_at(arguments, steps_of(path)):
                if _is_absent(given) or any(covers(globs, text.strip()) for text in texts_in(given)):
                    return
        steps = () if self.path == WHOLE_RESULT else steps_of(self.path)
        for value in self._follow(as_data(result), steps, {}):
            if self.take == "links":
                yield from (link for text in texts_in(value) for link in links_in(text))
            elif self.take == "keys":
                yield from value if isinstance(value, Mapping) else ()
            else:
                items = map(unwrap, value) if isinstance(value, list) else [value]
                yield from (item for item in items if isinstance(item, str | int | float | Decimal))

    def _follow(self, value: Any, steps: tuple[str, ...], owner: Mapping[str, Any]) -> Iterator[Any]:
        """`owner` is the last object whose field the path has named."""
        if not steps:
            fields = ((unwrap(owner.get(name)), globs) for name, globs in self.where.items())
            if all(field is not None and matches(globs, _as_json_text(field)) for field, globs in fields):
                yield value
            return
        is_named = steps[0] != "*" and isinstance(value, Mapping)
        for child in values_at(value, steps[:1]):
            if not _is_absent(child):
                # Under a `*` may be free text, which an outsider could write as JSON.
                child = as_data(child) if is_named and steps[1:] else child
                yield from self._follow(child, steps[1:], value if is_named else owner)


def _as_json_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool) else text_of(value)


def _is_absent(value: Any) -> bool:
    return value is MISSING or value is WRONG_SHAPE


def _selector(written: object) -> object:
    return {"path": written} if isinstance(written, str) else written


_Selectors = Annotated[
    tuple[Annotated[Selector, BeforeValidator(_selector, json_schema_input_type=str | Selector)], ...],
    NOT_EMPTY,
]


class OriginsSection(BaseModel):
    model_config = SETTINGS

    origins: dict[Name, Annotated[dict[ToolGlob, _Selectors], NOT_EMPTY]] = {}
    """By name: the tools, and the parts of their results, that `require_origin` may take values from."""


class Origin(Struct, frozen=True):
    id: str
    """Stands for its definition, so that what a looser one has let in does not outlast an edit."""
    selectors: Mapping[str, tuple[Selector, ...]]
    gives_words: bool

    def values(self, tool: str | None, arguments: Any, result: Any) -> Iterator[Any]:
        for glob, selectors in self.selectors.items():
            for selector in selectors if matches((glob,), tool) else ():
                yield from selector.values(arguments, result)


class Demand(Struct, frozen=True):
    """Something in a call that needs an origin."""

    kind: Literal["value", "link", "word"]
    argument: str
    terms: list[str]
    """Empty for what can have no origin."""
    origins: tuple[str, ...]


class RequireOrigin(ToolPolicy, SharedStatePolicy):
    """Once a conversation holds untrusted content, a call's values must come from the user or an origin."""

    type: Literal["require_origin"] = "require_origin"
    arguments: dict[Path, OriginNames] = {}
    """By argument: where each of its values must come from, whole."""
    links: OriginNames | None = None
    """Where every link in any argument must come from."""
    words: dict[Path, OriginNames] = {}
    """By argument: where each word of a short text must come from."""
    user_said: (
        Annotated[tuple[Annotated[Name, AfterValidator(_phrase)], ...], NOT_EMPTY, ANY_ORDER] | None
    ) = None
    """The user must have written one of these words or phrases."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.arguments or self.links or self.words or self.user_said):
            raise ValueError("Give 'arguments', 'links', 'words' or 'user_said'.")
        return self

    def arguments_used(self) -> Iterable[ArgumentUse]:
        return [ArgumentUse(steps_of(path)) for path in (*self.arguments, *self.words)]

    def demands(self, arguments: Any) -> Iterator[Demand]:
        for path, origins in self.arguments.items():
            for value in _values(arguments, path):
                for each in _addresses(value):
                    yield Demand("value", path, [] if each is WRONG_SHAPE else terms_of(each), origins)
        for path, origins in self.words.items():
            for value in _values(arguments, path):
                terms = [] if value is WRONG_SHAPE else terms_of(value)
                words = [[term] for term in terms if not is_mark(term)]
                is_short = 0 < len(words) <= MAX_WORDS and len(terms) <= 2 * MAX_WORDS
                yield from (Demand("word", path, word, origins) for word in (words if is_short else [[]]))
        for name, value in arguments.items() if self.links and isinstance(arguments, dict) else ():
            for link in {link: None for text in texts_in(value) for link in links_in(text)}:
                yield Demand("link", name, terms_of(link), self.links or ())


def _values(arguments: Any, path: str) -> Iterator[Any]:
    """Each single value under a path, and each key that is more than a field's name."""
    pending = argument_values(arguments, path)
    while pending:
        value = pending.pop()
        if value is WRONG_SHAPE:
            yield value
        elif value is MISSING or (value := unwrap(value)) is None or value == "":
            continue
        elif isinstance(value, Mapping):
            pending += [*value.values(), *(key for key in value if not text_of(key).isidentifier())]
        elif isinstance(value, list):
            pending += value
        else:
            yield value


def _addresses(value: Any) -> list[Any]:
    """Many tools take several recipients as one text."""
    parts = re.split("[,;]", value) if isinstance(value, str) else []
    return parts if parts and all("@" in part for part in parts) else [value]


def read_origins(written: object, policies: Iterable[Policy]) -> dict[str, Origin]:
    """Those that the policies use, by name."""
    try:
        defined = parse(OriginsSection, {"origins": written}, "'origins'").origins
    except ValueError as error:
        raise PolicyError(str(error)) from None
    if USER in map(str.lower, defined):
        raise PolicyError(f"In 'origins': {USER!r} stands for what the user wrote. Choose another name.")
    used: set[str] = set()
    for_words: set[str] = set()
    for policy in (each for each in policies if isinstance(each, RequireOrigin)):
        for_words.update(*policy.words.values())
        used.update(policy.links or (), for_words, *policy.arguments.values())
        for name in sorted(used - {USER, *defined}):
            raise PolicyError(
                f"Policy {policy.id!r}: {name!r} is not under 'origins'. {suggest(name, [USER, *defined])}"
            )
    return {
        name: Origin(short_hash(_definition(tools)), tools, name in for_words)
        for name, tools in defined.items()
        if name in used
    }


def _definition(tools: Mapping[str, tuple[Selector, ...]]) -> dict[str, list[dict[str, Any]]]:
    return {glob: [each.model_dump(exclude_defaults=True) for each in tools[glob]] for glob in tools}
