"""Tools that a provider or its client runs, with no call that AG2 could judge."""

from typing import Any

from ag2_tealtiger.classic.answers import Refused
from ag2_tealtiger.classic.chats import Party
from ag2_tealtiger.classic.providers import Params, field_of
from tealtiger.actions import GovernanceMode

_RUN_ON_THIS_MACHINE = ("shell", "apply_patch", "apply_patch_async")


def refuse_unless_safe(party: Party, params: Params) -> None:
    guard = party.guard
    for tool in _offered(params) if guard.mode is GovernanceMode.ENFORCE else ():
        if any(_would_escape(party, name, tool) for name in party.bound_names):
            reason = "The model's client would run this out of a policy's reach. Remove it from llm_config."
            raise Refused(
                guard.note(party.actor, "model_call", "TOOL_NOT_ALLOWED", reason, denied=True, tool=tool)
            )


def record_use(party: Party, params: Params, response: Any) -> None:
    for tool in _offered(params):
        if _was_used(tool, response):
            reason = "The provider could run this itself."
            party.guard.note(party.actor, "tool_call", "PROVIDER_TOOL_USED", reason, tool=tool)
            # The model has read the result already. Only its source still matters, to `require_trust`.
            party.guard.decide(party.action("tool_result", tool), wait_for_review=False)


def _would_escape(party: Party, agent: str, tool: str) -> bool:
    engine = party.guard.engine
    is_local = tool in _RUN_ON_THIS_MACHINE
    return engine.needs_to_see(agent, tool) or (is_local and engine.may_withhold("tool_call", agent, tool))


def _was_used(tool: str, response: Any) -> bool:
    """Only the Responses API lists what it ran. Elsewhere, whatever was offered counts as used."""
    output = field_of(response, "output")
    if not isinstance(output, list):
        return True
    return any(tool.startswith(str(field_of(item, "type")).removesuffix("_call")) for item in output)


def _offered(params: Params) -> list[str]:
    names = list(params.get("built_in_tools") or ())
    if params.get("web_search_options") is not None:
        names.append("web_search")
    for tool in params.get("tools") or ():
        if field_of(tool, "type") not in ("function", None):
            names.append(field_of(tool, "type"))
        elif field_of(field_of(tool, "function"), "name") == "prebuilt_google_search":
            names.append("prebuilt_google_search")
    return names
