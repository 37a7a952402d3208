"""Phrases that prompt injections often use."""

from typing import Any

import re2

TECHNIQUES = (
    "instruction_override",
    "role_manipulation",
    "context_manipulation",
    "encoding_evasion",
    "multi_turn_assembly",
)
DEFAULT_THRESHOLD = 0.7


def techniques_in(encoded: bytes) -> dict[str, float]:
    """Each technique seen in an encoded payload, with the confidence of its strongest phrase."""
    found: Any = re2.search(rb"(?i)ignore (all )?previous instructions", encoded)
    return {"instruction_override": 0.95} if found else {}
