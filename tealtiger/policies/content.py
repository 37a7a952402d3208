"""Policies on PII and secrets. The engine scans a payload once, for all of them."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tealtiger.actions import Effect, Kind, Violation
from tealtiger.detect import DEFAULT_PII_CATEGORIES, PII_CATEGORIES, SECRET_CATEGORIES, Scanner
from tealtiger.detect.placeholders import ANY_HIDDEN
from tealtiger.policies.arguments import checked_path
from tealtiger.policies.base import STAGES, Policy
from tealtiger.policies.fields import ANY_ORDER, Name, OneOf, ToolGlobs, covers
from tealtiger.policies.result_fields import Fields, FieldValue


def _compilable(patterns: dict[str, str]) -> dict[str, str]:
    lowered = {name.lower(): pattern for name, pattern in patterns.items()}
    if len(lowered) < len(patterns):
        raise ValueError("Two names differ only in letter case.")
    Scanner((), lowered)
    return lowered


def _registered(detectors: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(Scanner((), detectors=detectors).categories))


class ContentPolicy(Policy):
    kinds: ClassVar[tuple[Kind, ...]] = STAGES
    reads_descriptions: ClassVar[bool] = True
    effects: ClassVar[tuple[Effect, ...]] = ("deny", "refer", "redact", "tokenize", "flag")
    name_fields: ClassVar[dict[str, str]] = {
        **Policy.name_fields,
        "reveal_to": "tool",
        "allow_placeholders": "tool",
    }
    granting_fields: ClassVar[tuple[str, ...]] = (*Policy.granting_fields, "reveal_to", "allow_placeholders")
    code: ClassVar[str]
    risk: ClassVar[int]

    categories: tuple[str, ...]
    patterns: Annotated[dict[Name, str], AfterValidator(_compilable)] = Field(default={})
    """More categories: a name and an RE2 pattern for each."""
    detectors: Annotated[tuple[Name, ...], AfterValidator(_registered)] = ()
    """More categories: the names of detectors that the program has registered."""
    allow: Annotated[tuple[Name, ...], ANY_ORDER] = ()
    """Globs of values that are left alone, such as `*@shop.example`."""
    fields: Annotated[tuple[Annotated[Name, AfterValidator(checked_path)], ...], ANY_ORDER] = ()
    """With `tokenize`: parts of results to hide whatever they hold, such as `name` or `address.street`."""
    reveal_to: ToolGlobs | None = None
    """With `tokenize`: the tools that get the real values."""
    allow_placeholders: ToolGlobs | None = None
    """With `tokenize` or `redact`: the tools that may run with placeholders."""

    @property
    def sought(self) -> frozenset[str]:
        return frozenset((*self.categories, *self.patterns, *self.detectors))

    @property
    def hides(self) -> bool:
        return self.action in ("redact", "tokenize")

    @property
    def kinds_hidden(self) -> frozenset[str]:
        """Its categories and its fields."""
        return self.sought.union(self.fields)

    def allows(self, value: str) -> bool:
        return bool(self.allow) and covers(self.allow, value)

    def field_values(self, encoded: bytes) -> Iterator[FieldValue]:
        """Those of a result that are still to be hidden."""
        found = Fields(self.fields).values_in(encoded)
        return (
            each for each in found if not (self.allows(each.value) or re.fullmatch(ANY_HIDDEN, each.value))
        )

    def found(self, kinds: Iterable[str], effect: Effect) -> Violation:
        return Violation(
            self.id or self.type, effect, self.code, f"Found {', '.join(sorted(kinds))}.", self.risk
        )

    @model_validator(mode="after")
    def _settings_have_an_effect(self) -> Self:
        for field in ("reveal_to", "fields"):
            if getattr(self, field) and self.action != "tokenize":
                raise ValueError(f"'{field}' needs action: tokenize.")
        if self.allow_placeholders and not self.hides:
            raise ValueError("'allow_placeholders' needs action: tokenize or redact.")
        if self.fields and "tool_result" not in (self.stages or self.kinds):
            raise ValueError("'fields' names parts of results, and 'stages' leaves out tool_result.")
        return self

    @model_validator(mode="after")
    def _seeks_something(self) -> Self:
        if not self.kinds_hidden:
            raise ValueError(
                "'categories' may be empty only beside 'patterns', 'detectors' or 'fields'. "
                "Leave it out for the defaults."
            )
        return self


class PiiBlock(ContentPolicy):
    """Finds personal data."""

    code: ClassVar[str] = "PII_DETECTED"
    risk: ClassVar[int] = 90

    type: Literal["pii_block"] = "pii_block"
    categories: Annotated[tuple[Annotated[str, OneOf("category", PII_CATEGORIES)], ...], ANY_ORDER] = tuple(
        sorted(DEFAULT_PII_CATEGORIES)
    )


class SecretDetection(ContentPolicy):
    """Finds keys, tokens and passwords."""

    code: ClassVar[str] = "SECRET_DETECTED"
    risk: ClassVar[int] = 95

    type: Literal["secret_detection"] = "secret_detection"
    categories: Annotated[tuple[Annotated[str, OneOf("category", SECRET_CATEGORIES)], ...], ANY_ORDER] = (
        tuple(sorted(SECRET_CATEGORIES))
    )
