"""What happens out of either AG2's sight: tools that others run, and history that others keep."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tealtiger.actions import Action, Actor
from tealtiger.enforcer import Enforcer

MCP_SERVER = "mcp_server"
STORED_HISTORY = (
    "The request names history that the provider keeps, where the policies on context cannot see it."
    " Remove previous_response_id and conversation, and send the messages themselves."
)

_SWITCHES = {
    "web_search_options": "web_search",
    "search_parameters": "web_search",
    "enable_search": "web_search",
    "enable_code_interpreter": "code_execution",
    "mcp_servers": MCP_SERVER,
}
_SEARCHING_MODEL = re.compile(r"(?i):online$|-search-(preview|api)|(^|/)sonar")
_VERSION = re.compile(r"(_preview)?(_\d+)*$")
_NAMES = {"code_interpreter": "code_execution", "mcp": MCP_SERVER, "mcp_toolset": MCP_SERVER}


def tools_in(settings: Mapping[str, Any]) -> list[str]:
    """The tools that the provider may run with no call that AG2 could judge."""
    names = list(settings.get("built_in_tools") or ())
    for fields in filter(None, (settings, _extra_body(settings))):
        names += [tool for switch, tool in _SWITCHES.items() if switch in fields and _is_on(fields[switch])]
        names += filter(None, map(_hosted_name, fields.get("tools") or ()))
        names += ["web_search" for plugin in fields.get("plugins") or () if _field(plugin, "id") == "web"]
    if isinstance(model := settings.get("model"), str) and _SEARCHING_MODEL.search(model):
        names.append("web_search")
    return list(dict.fromkeys(map(str, names)))


def name_of(kind: str) -> str:
    """A policy names a tool as AG2 1.x does, whatever its provider calls it."""
    name = _VERSION.sub("", kind, count=1)
    return _NAMES.get(name, name)


def names_stored_history(settings: Mapping[str, Any]) -> bool:
    both = (settings, _extra_body(settings))
    return any(fields.get(name) for fields in both for name in ("previous_response_id", "conversation"))


def is_out_of_reach(guard: Enforcer, agents: Sequence[str], tool: str) -> bool:
    """Whether a policy on one of these agents would be got round if a provider ran the tool."""
    return any(guard.engine.needs_to_see(agent, tool) for agent in agents)


def may_not_be_configured(guard: Enforcer, agents: Sequence[str], tool: str) -> bool:
    """For a tool in a model's config: it is out of reach, or is a server that may have a tool which is."""
    may_have_more = tool == MCP_SERVER and bool(names_a_server_may_have(guard, agents))
    return may_have_more or is_out_of_reach(guard, agents, tool)


def would_be_missed(guard: Enforcer, agents: Sequence[str], tool: str) -> bool:
    """For a tool that runs unseen on this machine: it is out of reach, or any policy reads its calls."""
    blocking = [policy for policy in guard.engine.policies if policy.action != "flag"]
    readers = [policy for policy in blocking if not policy.names_only and policy.type != "cost_limit"]
    return is_out_of_reach(guard, agents, tool) or any(
        policy.applies("tool_call", agent, tool) or policy.applies("tool_result", agent, tool)
        for policy in readers
        for agent in agents
    )


def may_not_be_said(guard: Enforcer, text: str) -> bool:
    """Whether a policy would withhold or redact it in a user's message."""
    verdict = guard.engine.evaluate(Action("message", Actor("user"), payload=text))
    return any(violation.effect != "flag" for violation in verdict.violations)


def names_a_server_may_have(guard: Enforcer, agents: Sequence[str]) -> list[str]:
    """What the policies aim at besides the agents' own tools. An MCP server's are not known in advance."""
    aimed_at = {(agent, glob) for agent in agents for glob in guard.engine.aimed_at(agent)}
    return sorted({glob for agent, glob in aimed_at if guard.tools.get(agent, glob) is None})


def _extra_body(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    extra = settings.get("extra_body")
    return extra if extra and isinstance(extra, Mapping) else {}


def _is_on(value: object) -> bool:
    """An empty mapping asks for the defaults. An SDK marks what was not given with a value that is false."""
    return value.get("mode") != "off" if isinstance(value, Mapping) else bool(value)


def _hosted_name(tool: object) -> str | None:
    kind = _field(tool, "type")
    if kind not in ("function", None):
        return name_of(str(kind))
    name = _field(_field(tool, "function"), "name")
    return str(name) if name == "prebuilt_google_search" else None


def _field(holder: object, name: str) -> object:
    return holder.get(name) if isinstance(holder, (dict, Mapping)) else getattr(holder, name, None)
