"""Policies on PII and secrets. The engine scans a payload once, for all of them."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tealtiger.actions import Effect, Kind, Violation
from tealtiger.detect import DEFAULT_PII_CATEGORIES, PII_CATEGORIES, SECRET_CATEGORIES, Scanner
from tealtiger.policies.base import STAGES, Policy
from tealtiger.policies.fields import ANY_ORDER, Name, OneOf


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
    effects: ClassVar[tuple[Effect, ...]] = ("deny", "refer", "redact", "flag")
    code: ClassVar[str]
    risk: ClassVar[int]

    categories: tuple[str, ...]
    patterns: Annotated[dict[Name, str], AfterValidator(_compilable)] = Field(default={})
    """More categories: a name and an RE2 pattern for each."""
    detectors: Annotated[tuple[Name, ...], AfterValidator(_registered)] = ()
    """More categories: the names of detectors that the program has registered."""

    @property
    def sought(self) -> frozenset[str]:
        return frozenset((*self.categories, *self.patterns, *self.detectors))

    def check_findings(self, findings: tuple[str, ...]) -> Violation | None:
        found = sorted(self.sought.intersection(findings))
        return self.violation(self.code, f"Found {', '.join(found)}.", self.risk) if found else None

    @model_validator(mode="after")
    def _seeks_something(self) -> Self:
        if not self.sought:
            raise ValueError(
                "'categories' may be empty only beside 'patterns' or 'detectors'. "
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
