"""YAML without its traps: repeated keys, runaway aliases, and plain words that turn into something else."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from tealtiger.policies.errors import PolicyError
from tealtiger.policies.numbers import read_fraction

# PyYAML follows YAML 1.1, where `no` is false, `010` is 8, `1:30` is 90 and `1e3` is text.
PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.CSafeLoader):
    pass


_Loader.yaml_implicit_resolvers = {
    None: [(f"tag:yaml.org,2002:{name}", re.compile(rf"({form})\Z")) for name, form in PLAIN_SCALARS.items()]
}
_Loader.add_constructor("tag:yaml.org,2002:float", lambda loader, node: read_fraction(node.value))


def parse_yaml(text: str, max_size: int, max_depth: int) -> Any:
    try:
        survey = _Survey(max_size, max_depth)
        for event in yaml.parse(text, _Loader):
            survey.take(event)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Put quotes round a glob that starts with *." if "alias" in str(error) else ""
        raise PolicyError(
            f"Line {line}: {error.problem} {error.context or ''}".rstrip() + f".{hint}"
        ) from None
    except yaml.YAMLError as error:
        raise PolicyError(str(error).splitlines()[0]) from None


@dataclass
class _Collection:
    anchor: str | None
    size_before: int
    is_mapping: bool
    keys: set[str] = field(default_factory=set)
    children: int = 0


class _Survey:
    """Checks the stream of events before anything is built, since building is what recurses and expands."""

    def __init__(self, max_size: int, max_depth: int) -> None:
        self.max_size = max_size
        self.max_depth = max_depth
        self.size = 0
        self.anchor_sizes: dict[str | None, int] = {}
        self.open: list[_Collection] = []

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.CollectionEndEvent):
            closed = self.open.pop()
            self.anchor_sizes[closed.anchor] = self.size - closed.size_before
        elif isinstance(event, yaml.NodeEvent):
            self._check_key(event)
            self._check_spelling(event)
            self._measure(event)

    def _check_key(self, event: yaml.NodeEvent) -> None:
        if not self.open:
            return
        parent = self.open[-1]
        parent.children += 1
        if parent.is_mapping and parent.children % 2:
            if not isinstance(event, yaml.ScalarEvent):
                raise _problem(event, "a key must be plain text")
            if event.value in parent.keys:
                raise _problem(event, f"the key {event.value!r:.60} is repeated")
            parent.keys.add(event.value)

    def _check_spelling(self, event: yaml.NodeEvent) -> None:
        if getattr(event, "tag", None):
            raise _problem(event, "tags are not supported, so put quotes round text that starts with !")
        # Read as null, a forgotten value would switch its limit off.
        if self.open and isinstance(event, yaml.ScalarEvent) and not (event.value or event.style):
            raise _problem(event, "a value is missing")

    def _measure(self, event: yaml.NodeEvent) -> None:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchor_sizes:
                raise _problem(event, f"the alias {event.anchor!r:.60} has no finished anchor before it")
            self.size += self.anchor_sizes[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            self.anchor_sizes[event.anchor] = len(event.value) + 1
            self.size += len(event.value) + 1
        else:
            self.open.append(_Collection(event.anchor, self.size, isinstance(event, yaml.MappingStartEvent)))
            self.size += 1
        if self.size > self.max_size:
            raise _problem(event, f"aliases expand the file past {self.max_size:,} characters")
        if len(self.open) > self.max_depth:
            raise _problem(event, f"it is nested more than {self.max_depth} levels deep")


def _problem(event: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=event.start_mark)
