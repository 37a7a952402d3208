"""How values are shown to a person and read back, in the terminal and in the console alike."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from tealtiger.actions import Limit
from tealtiger.audit.entry import AuditEntry
from tealtiger.money import amount_text
from tealtiger.operations.spending import Spending

# Python calls these printable, but they draw nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EVENTS = ("freeze", "budget", "audit", "policy")


def printable(text: str) -> str:
    """Writes out every control, bidi and invisible character, as a JSON escape so that JSON stays JSON."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    hidden = (char for char in set(text) if not char.isprintable() or _BLANK.match(char))
    return text.translate({ord(char): json.dumps(char)[1:-1] for char in hidden})


def json_lines(value: Any) -> list[str]:
    """The whole of a value, indented."""
    return json.dumps(value, indent=2, ensure_ascii=False).split("\n")


def dollars(amount: float | None, places: int | None = None) -> str:
    if amount is None:
        return "-"
    places = places or places_for([amount])
    if 0 < amount < (least := 10**-places) / 2:
        return f"<${least:.{places}f}"
    return f"{'-' * (amount < 0)}${abs(amount):,.{places}f}"


def places_for(amounts: Iterable[float | None]) -> int:
    """Amounts that are read together have the same decimals: cents, unless that would blur a small one."""
    return 4 if any(amount and abs(amount) < 0.1 and amount != round(amount, 2) for amount in amounts) else 2


def measured(amount: float, limit: Limit, places: int | None = None) -> str:
    """In a limit's own unit."""
    return dollars(amount, places) if limit.measure == "dollars" else f"{amount:,f}".rstrip("0").rstrip(".")


def usual(limit: Limit) -> str:
    """What its policy allows."""
    return amount_text(limit.measure, limit.most, limit.argument)


def labels_text(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def edits_text(names: Iterable[str], numbers: Mapping[str, Sequence[float]]) -> str:
    """Such as "amount from 900 to 250, memo"."""
    return ", ".join(
        f"{name} from {numbers[name][0]} to {numbers[name][1]}" if name in numbers else name for name in names
    )


def moment(milliseconds: float) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S}Z"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def verdict(entry: AuditEntry) -> str:
    """An operator's freeze is recorded as ALLOW, which would read as the opposite of what happened."""
    is_act = entry.action_kind in _EVENTS or (entry.teec.agent_role == "operator" and "by" in entry.metadata)
    return "event" if entry.action == "ALLOW" and is_act else entry.action


def is_unenforced(entry: AuditEntry) -> bool:
    """Its verdict was only recorded. A freeze binds in every mode."""
    is_binding = entry.mode == "ENFORCE" or entry.teec.execution_outcome in ("blocked", "pending")
    return entry.action != "ALLOW" and not is_binding and entry.evaluation_time_ms > 0


def done_by(entry: AuditEntry) -> str | None:
    by: str | None = entry.metadata.get("by") or entry.teec.approval_id
    return by


def policies_of(entry: AuditEntry) -> list[str]:
    """Without the stand-ins for a freeze, a reviewer, an agent's budget or the store."""
    return [each for each in entry.policy_ids if each not in ("freeze", "approval", "set_budget", "backend")]


def spender(line: Spending) -> str:
    unnamed = {"day": "today", "request": "each request", "all": "everyone"}
    return f"{line.scope} {line.name!r}" if line.name else unnamed.get(line.scope, f"this {line.scope}")


def grounds(entry: AuditEntry) -> str:
    """The reason, or else what was found with no policy against it."""
    if entry.metadata.get("edited_arguments"):
        edits = edits_text(
            entry.metadata.get("edited", ["arguments"]), entry.metadata.get("edited_numbers", {})
        )
        return f"Edited {edits}. {entry.reason}"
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


def read_labels(texts: Iterable[str] | None) -> dict[str, str] | None:
    pairs = [text.partition("=") for text in texts or ()]
    labels = {name: value for name, _, value in pairs if name and value}
    if len(labels) != len(pairs):
        raise ValueError("Give each label once, as NAME=VALUE, such as user=u-17.")
    return labels or None


def read_amount(text: str) -> float | None:
    """As it is shown, such as $1,200.50. None for the word 'none'."""
    if (plain := text.strip().removeprefix("$")).lower() == "none":
        return None
    try:
        # A comma is taken only between thousands: 2,50 must not become 250.
        return float(
            plain.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", plain) else plain
        )
    except ValueError:
        raise ValueError(f"An amount is a number, such as 2.50, or 'none'; not {text!r:.40}.") from None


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
