"""Turns the calls in an audit trail into a first policy file, which allows those calls and no others."""

import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tealtiger.actions import GovernanceAction, Row
from tealtiger.audit.describe import MAX_ARGUMENTS, MAX_NAME
from tealtiger.display import counted, printable
from tealtiger.money import to_dollars
from tealtiger.names import MAX_NAME_LENGTH
from tealtiger.policies.fields import folded
from tealtiger.policies.files import MAX_FILE_BYTES
from tealtiger.store.tables import DAY_MS

Fields = dict[str, Any]

# One whole number seen is no reason to refuse a fraction, and `float` takes both.
_TYPES = {"str": "str", "int": "float", "float": "float", "bool": "bool", "list": "list", "dict": "dict"}
_SPEND_MARGIN = 2


class Suggestion:
    """Policies match `agents` and `tools` in any letter case, so what is seen is kept by folded name."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.calls = 0
        self._agents: dict[str, set[str]] = defaultdict(set)
        self._tools_of: dict[str, set[str]] = defaultdict(set)
        self._types: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._partly_recorded: set[str] = set()
        self._findings: Counter[tuple[str, str]] = Counter()
        self._daily_spend: Counter[int] = Counter()
        for row in rows:
            self._take(row)
        self._tools = sorted(set().union(*self._tools_of.values()))

    def _take(self, row: Row) -> None:
        if row.cost:
            self._daily_spend[row.timestamp_ms // DAY_MS] += row.cost
        for category in row.findings:
            self._findings[category, f"{row.kind} of {row.tool or row.actor.agent}"] += 1
        let_through = row.action in (GovernanceAction.ALLOW, GovernanceAction.MODIFY)
        if row.kind != "tool_call" or row.tool is None or row.argument_types is None or not let_through:
            return
        self.calls += 1
        agent, tool = folded(row.actor.agent), folded(row.tool)
        self._agents[agent].add(row.actor.agent)
        self._tools_of[agent].add(row.tool)
        for argument, kind in row.argument_types.items():
            self._types[tool][argument].add(kind)
        if len(row.argument_types) >= MAX_ARGUMENTS:
            self._partly_recorded.add(tool)

    def policies(self) -> list[Fields]:
        return [
            {"type": "tool_allowlist", "id": "seen-tools", "allowed": _globs(self._tools)},
            *self._agents_allowlists(),
            *self._argument_checks(),
            {"type": "pii_block"},
            {"type": "secret_detection"},
            # The trail shows neither phrases nor holds, so these two could stop what has been working.
            {"type": "prompt_injection_block", "action": "flag"},
            *self._cost_limit(),
        ]

    def notes(self) -> list[str]:
        """What a person should know before enforcing the policies."""
        notes = [f"Made from {counted(self.calls, 'tool call')}. Read it before you enforce it."]
        for (category, place), count in sorted(self._findings.items()):
            notes.append(f"Seen {counted(count, 'time')}, and not allowed here: {category} in a {place}.")
        notes += [f"Left out, as no glob names it alone: tool {t!r}." for t in self._tools if not literal(t)]
        return notes

    def as_yaml(self) -> str:
        lines = [*(f"# {note}" for note in self.notes()), "policies:"]
        for policy in self.policies():
            first, *others = _yaml_lines(policy)
            lines += [f"  - {first}", *(f"    {line}" for line in others)]
        text = "".join(printable(line) + "\n" for line in lines)
        if len(text.encode()) > MAX_FILE_BYTES:
            raise ValueError(f"A policy file holds {MAX_FILE_BYTES:,} bytes at most. Use a shorter period.")
        return text

    def _agents_allowlists(self) -> Iterator[Fields]:
        if len(self._agents) > 1:
            for key, names in sorted(self._agents.items()):
                if agents := _globs(names):
                    yield {"type": "tool_allowlist", "agents": agents, "allowed": _globs(self._tools_of[key])}

    def _argument_checks(self) -> Iterator[Fields]:
        for key, tool in {folded(tool): tool for tool in self._tools if literal(tool)}.items():
            constraints = {
                argument: constraint
                for argument, kinds in sorted(self._types[key].items())
                if argument.isidentifier() and _is_whole(argument) and (constraint := _constraint(kinds))
            }
            if constraints and key not in self._partly_recorded:
                yield {"type": "arg_validation", "tools": [literal(tool)], "constraints": constraints}

    def _cost_limit(self) -> Iterator[Fields]:
        if self._daily_spend:
            limit = math.ceil(to_dollars(max(self._daily_spend.values())) * _SPEND_MARGIN)
            yield {"type": "cost_limit", "max_per_day": limit, "action": "flag"}


def literal(name: str) -> str | None:
    """The glob that matches this name and no other, if there is one."""
    glob = "".join(f"[{char}]" if _needs_brackets(char) else char for char in name)
    glob = re.sub("^-|[.:]$", r"[\g<0>]", glob)
    # A comma and a leading ! are always taken for slips.
    return glob if _is_whole(name) and not re.search(",|^!", name) and len(glob) <= MAX_NAME_LENGTH else None


def _is_whole(name: str) -> bool:
    """The trail cuts long names, and scrubs those that hold personal data."""
    return 0 < len(name) < MAX_NAME and name.isprintable() and "[REDACTED:" not in name


def _needs_brackets(char: str) -> bool:
    """A policy takes most punctuation in a name for a slip."""
    is_plain = char.isalnum() or char in "_-.:!" or unicodedata.category(char).startswith("M")
    return not is_plain or not set("*?[").isdisjoint(folded(char))


def _globs(names: Iterable[str]) -> list[str]:
    return sorted(filter(None, map(literal, names)))


def _constraint(kinds: set[str]) -> Fields | None:
    types = {_TYPES.get(kind) for kind in kinds - {"NoneType"}}
    if len(types) != 1 or None in types:
        return None
    return {"type": types.pop()} | ({"nullable": True} if "NoneType" in kinds else {})


def _yaml_lines(fields: Fields) -> Iterator[str]:
    """Values are written as JSON, which is YAML in which no name can turn into a number or a boolean."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield f"{key}:"
            yield from (f"  {_json(name)}: {_json(item)}" for name, item in value.items())
        else:
            yield f"{key}: {_json(value)}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
