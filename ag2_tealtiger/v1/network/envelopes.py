"""An envelope as a message: who sends it, what it says, and what takes its place when it is refused."""

from typing import Any

from ag2.network import (
    DISCUSSION_TYPE,
    EV_EXPECTATION_VIOLATED,
    EV_PACKET,
    EV_TEXT,
    WORKFLOW_TYPE,
    ChannelMetadata,
    Envelope,
    Hub,
    HubClient,
    NotFoundError,
    Passport,
)
from msgspec.structs import replace

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.v1.standing import keep_decided
from tealtiger.actions import Action, Actor, Decision
from tealtiger.enforcer import Enforcer

_BODY_KEYS = {EV_TEXT: "text", EV_PACKET: "body"}
_ROUTE_KEYS = ("kind", "tool", "target")
_NO_UPDATES: dict[str, Any] = {"set": {}, "delete": []}


def is_group_chat(channel: ChannelMetadata) -> bool:
    return channel.manifest.type in (DISCUSSION_TYPE, WORKFLOW_TYPE)


def name_of(hub: Hub | HubClient, agent_id: str) -> str:
    return valid_name(hub.name_for(agent_id))


async def passport_of(hub: Hub | HubClient, agent_id: str) -> Passport:
    try:
        return await hub.get_agent(agent_id)
    except NotFoundError:  # it has left the hub
        return Passport(name=hub.name_for(agent_id))


def actor_in(channel: ChannelMetadata, state: object, base: Actor, passport: Passport) -> Actor:
    """The channel's id names the conversation, so that every process agrees on it."""
    return replace(
        base,
        agent=valid_name(passport.name),
        role="user" if passport.kind == "human" else "agent",
        conversation=channel.channel_id,
        group_chat=channel.channel_id if is_group_chat(channel) else None,
        turn=getattr(state, "turn_count", 0) + 1,
    )


def other_party(hub: Hub | HubClient, channel: ChannelMetadata, sender_id: str) -> str | None:
    return next((name_of(hub, other) for other in channel.participant_ids() if other != sender_id), None)


def is_protocol(envelope: Envelope) -> bool:
    """Invitations and the like. If a frozen agent could not acknowledge one, no channel would open."""
    return envelope.event_type.startswith("ag2.channel.") or envelope.event_type == EV_EXPECTATION_VIOLATED


def has_body(envelope: Envelope) -> bool:
    return envelope.event_type in _BODY_KEYS and isinstance(envelope.event_data, dict)


def body_of(envelope: Envelope) -> Any:
    return envelope.event_data.get(_BODY_KEYS[envelope.event_type]) if has_body(envelope) else None


async def judge(
    guard: Enforcer,
    envelope: Envelope,
    sender: Actor,
    *,
    recipient: str | None = None,
    with_body: bool = True,
) -> Decision | None:
    """Judge what an envelope says, and rewrite it in place. None if there is nothing to judge."""
    if not isinstance(envelope.event_data, dict):  # AG2 logs any JSON for a custom event
        decision = await guard.a_decide(Action("message", sender, payload=envelope.event_data))
        envelope.event_data = decision.payload if decision.modified else envelope.event_data
        return decision
    body_key = _BODY_KEYS.get(envelope.event_type)
    words = _words(envelope.event_data, leave_out=None if with_body else body_key)
    if not (words or with_body):
        return None
    only_body = words.keys() == {body_key}
    payload = body_of(envelope) if only_body else words
    decision = await guard.a_decide(
        Action("message", sender, payload=payload, recipient=recipient, from_person=sender.role == "user")
    )
    if decision.modified:
        redacted = {body_key: decision.payload} if body_key and only_body else decision.payload
        envelope.event_data = _rewritten(envelope.event_data, words, redacted)
    elif not decision.allowed and body_key is not None:
        # With no routing left, a refused handoff does not hand off.
        envelope.event_data = {body_key: decision.denial}
    if (with_body or not decision.allowed) and isinstance(body := body_of(envelope), str):
        keep_decided(guard, sender, decision, [body])
    return decision


def _words(data: dict[str, Any], leave_out: str | None) -> dict[str, Any]:
    """All that a sender wrote, such as a handoff's reason, without what AG2 routes by."""
    words = {key: value for key, value in data.items() if key != leave_out and value != _NO_UPDATES}
    if isinstance(words.get("routing"), dict):
        remarks = {key: text for key, text in words.pop("routing").items() if text and key not in _ROUTE_KEYS}
        if remarks:
            words["routing"] = remarks
    return words


def _rewritten(data: dict[str, Any], words: dict[str, Any], redacted: dict[str, Any]) -> dict[str, Any]:
    rewritten = {key: value for key, value in data.items() if key not in words} | redacted
    if "routing" in words and isinstance(data["routing"], dict):
        route = {key: value for key, value in data["routing"].items() if key not in words["routing"]}
        rewritten["routing"] = route | redacted["routing"]
    return rewritten
