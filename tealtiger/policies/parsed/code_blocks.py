"""Code with its language, as Classic's code blocks and 1.x's code tool have it."""

import re
from collections.abc import Mapping
from typing import Any

from tealtiger.policies.arguments import unwrap
from tealtiger.policies.parsed import Refused

_LANGUAGES = {"commands": ("sh", "bash", "shell"), "sql": ("sql",)}
# Classic saves a block under the name in its first comment, with or without "filename:".
_FILE_NAME = re.compile(r"^filename:|^\S+$|[/\\]|\.\w+$")


def is_block(value: Any) -> bool:
    return isinstance(value, Mapping) and "code" in value and "language" in value


def code_of(block: Mapping[str, Any], check: str) -> Any:
    """A text that is harmless in one language can be a program in another."""
    code, languages = unwrap(block["code"]), _LANGUAGES.get(check)
    if languages and str(unwrap(block["language"])).lower() not in languages:
        raise Refused(f"its language is not {' or '.join(languages)}")
    first_line = code.lstrip().partition("\n")[0] if isinstance(code, str) else ""
    if first_line.startswith("# ") and _FILE_NAME.search(first_line[2:].strip()):
        raise Refused("its first comment names a file to write")
    return code
