"""Checks on the names that users choose, and help with the ones they mistype."""

from collections.abc import Iterable
from difflib import get_close_matches
from hashlib import sha256

from tealtiger.actions import EVERYONE

MAX_NAME_LENGTH = 256
MAX_NOTE_LENGTH = 2000


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"{what} must be a non-empty string, not {name!r:.40}.")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"{what} has {len(name)} characters; the limit is {MAX_NAME_LENGTH}.")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} holds a lone surrogate, which is not valid text.") from None
    return name


def check_agent(name: object) -> str:
    if (agent := check_name("An agent's name", name)) == EVERYONE:
        raise ValueError(f"{EVERYONE!r} stands for all agents, which only freezes accept.")
    return agent


def suggest(mistyped: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or all of them."""
    by_lower_case = {name.lower(): name for name in sorted(valid)}
    nearest = get_close_matches(mistyped.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."


def check_by(by: object) -> str | None:
    """Who did an operator's act."""
    return None if by is None else check_name("by", by)


def nameless_key(text: str) -> str:
    """A stored key that stands for a text, so that what is left after `forget` names nobody."""
    return sha256(text.encode()).hexdigest()[:32]
