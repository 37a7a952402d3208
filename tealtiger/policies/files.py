"""Reads a policy file into plain data, refusing whatever is ambiguous or too big."""

import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import re2

from tealtiger.policies.errors import PolicyError
from tealtiger.policies.numbers import read_fraction

MAX_FILE_BYTES = 2**20
MAX_DEPTH = 32
TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."


def read_policy_file(
    path: str | os.PathLike[str], *, if_empty: str = "To have no policies, give 'policies' an empty list."
) -> Any:
    parse = PARSERS.get(Path(path).suffix.lower())
    if parse is None:
        raise PolicyError(f"The name must end in one of: {', '.join(PARSERS)}.")
    text = _read_text(Path(path))
    try:
        document = parse(text) if text.strip() else None
    except RecursionError:
        raise PolicyError(TOO_DEEP) from None
    except ValueError as error:
        raise PolicyError(_with_its_line(str(error), text)) from None
    if not document or (isinstance(document, dict) and set(document) == {"$schema"}):
        raise PolicyError(f"It is empty. {if_empty}")
    _check_depth(document, MAX_DEPTH)
    return document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"It cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise PolicyError(f"It is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None


def _with_its_line(problem: str, text: str) -> str:
    """Shows the line that a parser names, which makes a tab or a no-break space visible."""
    named = re.search(r"\b[Ll]ine (\d+)", problem)
    lines = text.split("\n")[int(named[1]) - 1 :] if named else []
    return f"{problem.rstrip('.')}. The line reads {lines[0]!r:.120}" if lines else problem


def _check_depth(value: object, levels_left: int) -> None:
    if isinstance(value, dict | list):
        if levels_left == 0:
            raise PolicyError(TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels_left - 1)


def _parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_without_repeats, parse_float=read_fraction)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise PolicyError(f"The key {key!r:.60} is repeated.")
        mapping[key] = value
    return mapping


def _parse_toml(text: str) -> Any:
    # tomllib takes quadratic time and memory over a key such as a.a.a, before its depth can be checked.
    if re2.search(rf"""(?:(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""", text):
        raise PolicyError(TOO_DEEP)
    return tomllib.loads(text, parse_float=read_fraction)


def _parse_yaml(text: str) -> Any:
    from tealtiger.policies.yaml_reader import parse_yaml

    return parse_yaml(text, max_size=2 * MAX_FILE_BYTES, max_depth=MAX_DEPTH)


PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".toml": _parse_toml,
    ".json": _parse_json,
}
