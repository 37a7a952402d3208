"""The scanner."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import re2

_PATTERNS = {
    "ssn": r"\d{3}-\d\d-\d{4}",
    "credit_card": r"4\d{3}(?:[ -]?\d{4}){3}",
    "email": r"[\w.]+@\w+\.[a-z]+",
    "phone": r"\(?\d{3}\)?[ -]\d{3}-\d{4}",
    "iban": r"[A-Z]{2}\d\d[A-Z0-9]{11,30}",
    "ip_address": r"\d+\.\d+\.\d+\.\d+",
    "openai_key": r"sk-[\w-]{20,}",
    "aws_key": r"AKIA[A-Z0-9]{16}",
    "github_token": r"ghp_\w{36}",
    "private_key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?",
}
PII_CATEGORIES = tuple(_PATTERNS)[:6]
SECRET_CATEGORIES = tuple(_PATTERNS)[6:]


class Finding(NamedTuple):
    category: str
    start: int
    end: int


class Scanner:
    def __init__(
        self, categories: Iterable[str] = tuple(_PATTERNS), patterns: Mapping[str, str] | None = None
    ) -> None:
        sources = {name: _PATTERNS[name] for name in categories} | dict(patterns or {})
        try:
            self._regexes = {name: re2.compile(source) for name, source in sources.items()}
        except re2.error as error:
            raise ValueError(f"Invalid pattern: {error}") from None

    def scan(self, text: str) -> list[Finding]:
        return [Finding(name, *m.span()) for name, regex in self._regexes.items() for m in regex.finditer(text)]

    def categories_in(self, value: Any, encoded: bytes) -> tuple[str, ...]:
        return tuple(sorted(name for name, regex in self._regexes.items() if regex.search(encoded)))

    def redact(self, value: Any, categories: Iterable[str] | None = None) -> Any:
        if isinstance(value, dict):
            return {self.redact(k, categories): self.redact(v, categories) for k, v in value.items()}
        if isinstance(value, list):
            return [self.redact(item, categories) for item in value]
        if isinstance(value, str):
            for name in categories or self._regexes:
                value = self._regexes[name].sub(f"[REDACTED:{name}]", value)
        return value


_DEFAULT = Scanner()
scan = _DEFAULT.scan


def scrub(text: str) -> str:
    return str(_DEFAULT.redact(text))
