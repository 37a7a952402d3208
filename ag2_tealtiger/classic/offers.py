"""Takes the tools that a guard withholds out of a request."""

from collections.abc import Sequence
from typing import Any

from ag2_tealtiger.classic.identity import Identity
from ag2_tealtiger.classic.messages import field_of
from ag2_tealtiger.schemas import copied
from tealtiger.policies.tools import ToolSpec

_NEED_TOOLS = {"tools": ("tool_choice", "parallel_tool_calls"), "functions": ("function_call",)}


def screened(identities: Sequence[Identity], config: dict[str, Any]) -> dict[str, Any]:
    """`config` is that of a request, or of one of its clients."""
    for identity in identities:
        for key, options in _NEED_TOOLS.items():
            if config.get(key) and identity.guard.policy_set.screens_tools:
                config = {**config, key: _permitted(identity, config[key])}
                if not config[key]:  # Providers refuse an empty list.
                    config = {name: value for name, value in config.items() if name not in (key, *options)}
    return config


def _permitted(identity: Identity, offers: list[Any]) -> list[Any]:
    # Some clients rewrite a schema in place, which must not count as a change.
    pairs = [(offer, field_of(offer, "function") or offer) for offer in copied(offers)]
    specs = [
        ToolSpec(name, str(field_of(part, "description") or ""), field_of(part, "parameters") or {})
        for _, part in pairs
        if isinstance(name := field_of(part, "name"), str)
    ]
    withheld = identity.guard.withheld_tools(identity.action("model_call"), specs)
    kept = []
    for offer, part in pairs:
        if (name := field_of(part, "name")) not in withheld:
            kept.append(offer)
        elif withheld[name] and isinstance(part, dict):
            part["description"] = withheld[name]
            kept.append(offer)
    return kept
