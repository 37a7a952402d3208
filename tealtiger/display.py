"""How values are shown to a person and read back, in the terminal and in the console alike."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from tealtiger.audit.entry import AuditEntry
from tealtiger.operations.spending import Spending

# Python calls these printable, but they draw nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Writes out every control, bidi and invisible character, as a JSON escape so that JSON stays JSON."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    hidden = (char for char in set(text) if not char.isprintable() or _BLANK.match(char))
    return text.translate({ord(char): json.dumps(char)[1:-1] for char in hidden})


def json_lines(value: Any) -> list[str]:
    """The whole of a value, indented."""
    return json.dumps(value, indent=2, ensure_ascii=False).split("\n")


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 1 or amount == round(amount, 2) else f"${amount:.4f}"


def moment(milliseconds: float) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S}Z"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def verdict(entry: AuditEntry) -> str:
    """An operator's freeze is recorded as ALLOW, which would read as the opposite of what happened."""
    is_event = entry.action == "ALLOW" and entry.action_kind in ("freeze", "budget", "audit", "policy")
    return "event" if is_event else entry.action


def spender(line: Spending) -> str:
    unnamed = {"day": "today", "request": "each request", "all": "everyone"}
    return f"{line.scope} {line.name!r}" if line.name else unnamed.get(line.scope, f"this {line.scope}")


def grounds(entry: AuditEntry) -> str:
    """The reason, or else what was found with no policy against it."""
    if entry.reason_codes:
        return entry.reason
    return f"Found {', '.join(entry.pii_detected)}." if entry.pii_detected else ""


def read_arguments(text: str) -> dict[str, Any]:
    from tealtiger.policies.files import PARSERS

    try:
        arguments = PARSERS[".json"](text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ValueError('The arguments must be a JSON object, such as {"amount": 20}.')
    return arguments


def read_time(text: str, now_ms: int) -> datetime:
    """An ISO time, in UTC unless it says otherwise, or an age such as 30d."""
    import durationpy

    try:
        if "-" not in text and text[-1:].isalpha():
            time: datetime = datetime.fromtimestamp(now_ms / 1000, UTC) - durationpy.from_str(text)
            return time
        time = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r:.60} is neither a time, such as 2026-05-31 or 2026-05-31T14:00+02:00,"
            " nor an age, such as 90m, 12h or 30d."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
