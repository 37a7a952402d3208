"""Field types that several policies share. Numbers are strict, so `true` is never taken for 1."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import translate
from functools import lru_cache, partial
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from tealtiger.names import check_name, suggest

SETTINGS = ConfigDict(
    extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
)
WILDCARD = re.compile(r"[*?\[]")
YEAR_SECONDS = 366 * 24 * 3600


def _usable_name(name: str) -> str:
    check_name("A name", name)
    if name != name.strip():
        raise ValueError(f"{name!r} starts or ends with white space.")
    if not name.isprintable() or unicodedata.category(name[0]) == "Pi":
        raise ValueError(f"{name!a} holds an invisible character or a curly quote.")
    return name


_ONE_EACH = "Give each name as its own item of a list, such as [a, b]."
_ONLY_GLOBS = "Names are globs, with *, ? and [a-z]: write read_* for every name that starts with read_."
_SLIPS = (
    (r"^(!|~|-|not\s)", "tries to exclude a name", "List it under except_tools or except_agents."),
    (r"[,\uff0c\u3001]", "holds a comma", _ONE_EACH),
    (r"[;\uff1b|]", "joins names with {found!r}", _ONE_EACH),
    (r"""^['`]|['`\u2019]$|["\u201c\u201d]""", "holds a stray quote", "Write the name without it."),
    (r"\.[*+?]|[\\^${}]|^/.*/$|\]\+", "holds {found!r}, as a regular expression does", _ONLY_GLOBS),
    (r"\[(?!\])|(?<!\[)\]", "holds a bracket that makes no set of characters", _ONLY_GLOBS),
)
"""How a glob comes to match nothing: a pattern, what is wrong, and what to write."""
_SLIPS_IN_TOOLS = (
    (r"\s", "holds a space", _ONE_EACH),
    (r"[.:]$", "ends in {found!r}", "Write the name without it."),
    (r"[()+]", "holds {found!r}, as a regular expression does", _ONLY_GLOBS),
    (r"['`&=<>%#]", "holds {found!r}, which no provider allows in a tool's name", _ONLY_GLOBS),
)
"""An agent's name may hold these."""
_CHARACTER_SET = re.compile(r"\[(?:!?[^\]^,;\s][^\],;\s]*|.)\]")


def _can_match(slips: tuple[tuple[str, str, str], ...], glob: str) -> str:
    if re.fullmatch(r"\[[^\]-]{2,}\]", glob):
        raise ValueError(f"{glob!r} is a list inside quotes, and matches only one character. {_ONE_EACH}")
    outside_sets = _CHARACTER_SET.sub("[]", glob)
    for pattern, problem, advice in slips:
        if found := re.search(pattern, outside_sets):
            character = found[0][0]
            literally = "" if character in "]/n!" else f" If the name really has it, write [{character}]."
            raise ValueError(f"{glob!r} {problem.format(found=found[0])}. {advice}{literally}")
    return glob


def _in_order(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(items)))


def _lower(word: object) -> object:
    return word.lower() if isinstance(word, str) else word


@dataclass(frozen=True)
class OneOf:
    """Annotates text that must be one of some names, in any letter case."""

    what: str
    names: tuple[str, ...]

    def _check(self, name: str) -> str:
        if name.lower() not in self.names:
            raise ValueError(f"Unknown {self.what} {name!r:.60}. {suggest(name, self.names)}")
        return name.lower()

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: object) -> dict[str, object]:
        return {"enum": sorted(self.names)}


ANY_CASE = BeforeValidator(_lower)
ANY_ORDER = AfterValidator(_in_order)
NOT_EMPTY = Field(min_length=1)

Name = Annotated[str, AfterValidator(_usable_name)]
Glob = Annotated[Name, AfterValidator(partial(_can_match, _SLIPS))]
Globs = Annotated[tuple[Glob, ...], NOT_EMPTY, ANY_ORDER]
ToolGlob = Annotated[Name, AfterValidator(partial(_can_match, _SLIPS + _SLIPS_IN_TOOLS))]
ToolGlobs = Annotated[tuple[ToolGlob, ...], NOT_EMPTY, ANY_ORDER]
Count = Annotated[int, Field(strict=True, ge=1, le=10**9)]
Seconds = Annotated[float, Field(strict=True, ge=0.001, le=YEAR_SECONDS)]


def fixed_start(glob: str) -> str:
    """How every name that the glob covers starts, once folded."""
    return WILDCARD.split(folded(glob), maxsplit=1)[0]


@lru_cache(maxsize=4096)
def _compiled(globs: tuple[str, ...]) -> re.Pattern[str]:
    """For the globs with wildcards only, since long lists of plain names are slow to compile."""
    return re.compile("|".join(translate(glob) for glob in globs if WILDCARD.search(glob)) or "(?!)")


def folded(text: str) -> str:
    """The same for every letter case, and for every way to encode an accent."""
    return unicodedata.normalize("NFKD", text).casefold()


def matches(globs: tuple[str, ...], name: str | None) -> bool:
    """For names that grant something, which must be spelt exactly. A missing name matches nothing."""
    return name is not None and (name in globs or _compiled(globs).match(name) is not None)


def covers(globs: tuple[str, ...], name: str | None) -> bool:
    """For names that restrict something, where a slip of letter case must not switch the rule off."""
    return name is not None and (matches(globs, name) or matches(tuple(map(folded, globs)), folded(name)))
