"""The policies on context: TealState's four sections, the rules that they come to, and `require_trust`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import durationpy
from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, StrictBool, ValidationError

from tealtiger.actions import TRUST_LEVELS, TrustLevel
from tealtiger.policies.base import Policy, SharedStatePolicy, ToolPolicy
from tealtiger.policies.errors import explain
from tealtiger.policies.fields import (
    ANY_CASE,
    SETTINGS,
    YEAR_SECONDS,
    Count,
    Glob,
    Name,
    ToolGlob,
    covers,
    folded,
    matches,
)
from tealtiger.policies.loading import READ_TAINT
from tealtiger.store.tables import NEVER

M = TypeVar("M", bound=BaseModel)

MutationType = Literal["add", "update", "remove"]
AGENT_SOURCE = "agent_generated"
TOOL_SOURCE = "tool_output"
_WEB_TOOLS = ("web_search", "web_fetch")
_MAX_CLEANED = 4096


def _milliseconds(duration: object) -> int:
    try:
        seconds = durationpy.from_str(duration.lower()).total_seconds() if isinstance(duration, str) else 0
    except ValueError:
        seconds = 0
    if not 0.001 <= seconds <= 10 * YEAR_SECONDS:
        raise ValueError(f"Write a duration from 1ms to 10y, such as '90s' or '1h30m', not {duration!r:.40}.")
    return round(seconds * 1000)


Duration = Annotated[
    int,
    BeforeValidator(_milliseconds, json_schema_input_type=str),
    PlainSerializer("{}ms".format, when_used="json"),
]


class Section(BaseModel):
    model_config = SETTINGS

    enabled: StrictBool = True


class SizeGovernance(Section):
    max_tokens: Count = 8192
    warning_threshold: Annotated[float, Field(strict=True, gt=0, le=1)] = 0.8
    on_exceeded: Annotated[Literal["deny", "truncate_oldest", "truncate_lowest_priority"], ANY_CASE] = "deny"


class Provenance(Section):
    require_source: StrictBool = False
    trust_levels: dict[Name, Annotated[TrustLevel, ANY_CASE]] = {
        "system": "trusted",
        "user": "verified",
        TOOL_SOURCE: "verified",
        "web_search": "unverified",
        AGENT_SOURCE: "unverified",
    }
    """A source that is not listed is untrusted."""
    tool_sources: dict[ToolGlob, Name] = {}
    """The source of each tool's results, where it is not `tool_output`."""
    agent_sources: dict[Glob, Name] = {}
    """The source of the messages of agents that no guard governs."""


class Ttl(Section):
    default_ttl: Duration | None = None
    by_source: dict[Name, Duration] = {}


class Mutations(Section):
    require_justification: StrictBool = False
    max_entries: Count | None = None
    allowed_mutations: tuple[Annotated[MutationType, ANY_CASE], ...] = ("add", "update", "remove")
    share: tuple[Name, ...] = ()
    """The sources whose messages and tool results are also added to the scope's shared context."""


class Sections(BaseModel):
    model_config = SETTINGS

    size_governance: SizeGovernance | None = None
    provenance: Provenance | None = None
    ttl: Ttl | None = None
    mutations: Mutations | None = None

    def rules(self, scrubber: Callable[[str], str], policies: Iterable[Policy]) -> "Rules":
        return Rules(self, scrubber, any(policy.type in READ_TAINT for policy in policies))


def parse(model: type[M], given: object, what: str) -> M:
    if not isinstance(given, Mapping):
        raise ValueError(f"{what} must be a dict, not a {type(given).__name__}.")
    try:
        return model.model_validate(dict(given))
    except ValidationError as error:
        raise ValueError(explain(error, model)) from None


class Rules:
    """What the sections come to, once those that are absent or disabled are taken out."""

    def __init__(self, sections: Sections, scrubber: Callable[[str], str], doubts_unmapped: bool) -> None:
        self._scrubber = scrubber
        self._doubts_unmapped = doubts_unmapped
        self.origins: Mapping[str, Any] = {}
        """Each `Origin` that a `require_origin` policy uses, by name."""
        size = sections.size_governance or SizeGovernance(enabled=False)
        self.max_tokens = size.max_tokens if size.enabled else None
        self.warning_threshold = size.warning_threshold
        self.on_exceeded = size.on_exceeded if size.enabled else "deny"
        # Trust is worked out even when provenance is disabled, or that would switch require_trust off.
        self.provenance = sections.provenance or Provenance()
        self.require_source = self.provenance.enabled and self.provenance.require_source
        self.mutations = (
            sections.mutations if sections.mutations and sections.mutations.enabled else Mutations()
        )
        self._ttl = sections.ttl if sections.ttl and sections.ttl.enabled else Ttl()

    def as_data(self) -> dict[str, Any]:
        """For the engine's digest."""
        left_out = ("_scrubber", "_doubts_unmapped", "origins")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def clean(self, name: str) -> str:
        """A name or a remark as the audit trail and denials may hold it."""
        return self._scrubber(name[:_MAX_CLEANED]).encode(errors="replace").decode() if name else ""

    def trust_of(self, source: str) -> int:
        return TRUST_LEVELS.index(self.provenance.trust_levels.get(source, "untrusted"))

    def expiry(self, source: str, start: int, own_ttl: int | None = None) -> int:
        lifetime = own_ttl or self._ttl.by_source.get(source) or self._ttl.default_ttl
        return NEVER if lifetime is None else start + lifetime

    def tool_source(self, tool: str) -> str:
        """An unmapped tool that is named after a source takes it, unless that would raise its trust."""
        name = "web_search" if folded(tool) in _WEB_TOOLS else folded(tool)
        sources = (*self.provenance.trust_levels, "web_search")
        namesakes = [source for source in sources if folded(source) == name]
        default = min([*namesakes, TOOL_SOURCE], key=self.trust_of)
        source = self._mapped(self.provenance.tool_sources, tool, default)
        # `"*": tool_output` is for the tools that nothing else is known of.
        is_named = covers(tuple(self.provenance.tool_sources.keys() - {"*"}), tool)
        return source if is_named else min([source, *namesakes], key=self.trust_of)

    def tool_trust(self, tool: str) -> int:
        """Where a policy depends on it, a tool that its author forgot to map must not open a way in."""
        trust = self.trust_of(self.tool_source(tool))
        is_doubted = self._doubts_unmapped and not matches(tuple(self.provenance.tool_sources), tool)
        return min(trust, TRUST_LEVELS.index("unverified")) if is_doubted else trust

    def agent_source(self, agent: str) -> str:
        return self._mapped(self.provenance.agent_sources, agent, AGENT_SOURCE)

    def _mapped(self, sources: dict[str, str], name: str, default: str) -> str:
        """An exact name wins, and else the least trusted match. A slip of letter case never raises trust."""
        if name in sources:
            return sources[name]
        found = [source for glob, source in sources.items() if covers((glob,), name)]
        if not found or not matches(tuple(sources), name):
            found.append(default)
        return min(found, key=self.trust_of)


class RequireTrust(ToolPolicy, SharedStatePolicy):
    """No tool call while the conversation holds content below `min_trust`, or anything derived from it."""

    type: Literal["require_trust"] = "require_trust"
    min_trust: Annotated[Literal["unverified", "verified", "trusted"], ANY_CASE] = "verified"
