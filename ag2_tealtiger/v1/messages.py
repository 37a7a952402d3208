"""Judges messages, histories and the results of tools that ran elsewhere. Each is scanned only once."""

from itertools import groupby
from typing import cast

from ag2 import Context
from ag2.compact import CompactionSummary
from ag2.events import (
    BaseEvent,
    BuiltinToolResultEvent,
    Input,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolNotFoundEvent,
    ToolResultEvent,
    ToolResultsEvent,
)
from ag2.history import History
from msgspec.structs import replace

from ag2_tealtiger.standing import Standing
from ag2_tealtiger.v1.memory import starts_with
from ag2_tealtiger.v1.parts import Event, changed, going_on, payload_of, sendable, text_in, with_parts
from ag2_tealtiger.v1.standing import keep, keep_decided, standing_of
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import Action, Actor, Decision

_UNKNOWN: list[Input] = []


async def judge_incoming(
    turn: Turn, parts: list[Input], sender: Actor, *, is_new: bool, is_enqueued: bool = False
) -> list[Input]:
    """A message to the agent, as it may go on. A new one is judged even if its text is known."""
    # Tools and background children enqueue input too, so nobody knows who wrote that.
    words = "" if is_enqueued or turn.caller_may_be_a_model else None
    if turn.channel is not None and (origin := turn.channel.origin(*map(text_in, parts))):
        if origin.judged:
            return parts
        sender, is_new = origin.actor, False
        if origin.is_human:
            words = "\n".join(turn.channel.as_said(text_in(part)) for part in parts)
    action = Action("message", sender, recipient=turn.actor.agent, persons_words=words)
    action.from_person = is_new and sender.role == "user"
    if turn.parent is not None and sender is turn.parent.actor:
        action = turn.parent.action("message", recipient=turn.actor.agent)
    return await _judge(turn, action, parts, is_new)


async def judge_outgoing(turn: Turn, text: str, *, is_new: bool) -> str:
    """What the agent says, as it may go on. A child's approved reply goes to its parent."""
    recipient = turn.parent.actor.agent if turn.parent else None
    action = turn.action("message", recipient=recipient)
    text = text_in((await _judge(turn, action, [TextInput(text)], is_new))[0])
    if is_new:
        if (shown := turn.as_reply(text)) != text:
            remember_reply(turn, text := shown)
        turn.said.add(text)
    return text


async def judge_response(turn: Turn, response: ModelResponse) -> ModelResponse:
    """Middleware may answer in the model's place, or rewrite its answer. Any other response passes."""
    said = response.content
    if not said or said in turn.said:
        return response
    judged = await judge_outgoing(turn, said, is_new=True)
    return response if judged == said else changed(response, message=ModelMessage(judged))


async def judge_result(turn: Turn, result: ToolResultEvent) -> ToolResultEvent:
    """A result from a client, from middleware or from history."""
    # The action has no call id: that of an approved call would claim an approval which the call has used.
    action = turn.action("tool_result", tool=result.name or "unknown")
    return with_parts(result, await _judge(turn, action, result.result.parts, False, result.parent_id))


async def judge_history(turn: Turn, history: History) -> Decision | None:
    """Looks only at what was added since the last turn began, unless the history was replaced.

    If an outage keeps it from being judged, it stays as it is, and the turn must end with this refusal.
    """
    earlier, events = turn.transcript.judged, list(await history.get_events())
    start = len(earlier) if starts_with(events, earlier) else 0
    turn.unjudged = None
    judged = [await judge_event(turn, event) for event in events[start:]]
    if turn.unjudged is not None:
        return turn.unjudged
    if not starts_with(judged, events[start:]):
        events[start:] = judged
        await history.replace(events)
    turn.transcript.judged = events
    return None


async def under_present_policies(turn: Turn, events: list[BaseEvent], context: Context) -> list[BaseEvent]:
    """Judges the history and a request's events again if the guard's engine or mode has changed."""
    while turn.policies_changed:
        turn.recall(context)
        await judge_history(turn, context.stream.history)
        events = [await judge_event(turn, event) for event in events]
    return events


async def judge_event(turn: Turn, event: Event) -> Event:
    """An event of a history: itself, or a copy that holds what may go on."""
    if isinstance(event, ModelRequest):
        return changed(event, parts=await judge_incoming(turn, event.parts, turn.user, is_new=False))
    if isinstance(event, ToolResultsEvent):
        results = [await judge_result(turn, result) for result in event.results]
        return event if starts_with(results, event.results) else changed(event, results=results)
    if isinstance(event, ToolResultEvent) and not isinstance(
        event, (BuiltinToolResultEvent, ToolNotFoundEvent)
    ):
        return cast(Event, await judge_result(turn, event))
    if isinstance(event, ModelResponse) and event.tool_calls.calls and turn.guard.policy_set.tokenizes:
        calls = [await _judge_past_call(turn, call) for call in event.tool_calls.calls]
        if not starts_with(calls, event.tool_calls.calls):
            event = changed(event, tool_calls=changed(event.tool_calls, calls=calls))
    if isinstance(event, ModelResponse) and event.message is not None:
        return changed(event, message=await judge_event(turn, event.message))
    if isinstance(event, ModelMessage) and event.content and not _was_judged_in_channel(turn, event.content):
        return changed(event, content=await judge_outgoing(turn, event.content, is_new=False))
    if isinstance(event, CompactionSummary) and turn.channel is None:
        return changed(event, summary=await judge_outgoing(turn, event.summary, is_new=False))
    return event


async def _judge_past_call(turn: Turn, call: ToolCallEvent) -> ToolCallEvent:
    """One that was supplied, or that a client ran, may hold real values. It is over, so nobody is asked."""
    action, given = turn.action("message", approved=True), call.arguments
    text = text_in((await _judge(turn, action, [TextInput(given)], False, call.id))[0]) if given else given
    if text == given:
        return call
    return changed(call, arguments=text if text.lstrip().startswith("{") else "{}", serialized_arguments=None)


def _was_judged_in_channel(turn: Turn, text: str) -> bool:
    origin = turn.channel.origin(text) if turn.channel else None
    return origin is not None and origin.judged


def remember(turn: Turn, parts: list[Input], call_id: str | None = None) -> None:
    """For what was judged in another way, or what the guard itself wrote."""
    turn.memory.verdicts.put(_key(parts, call_id), None)


def remember_reply(turn: Turn, text: str, *, is_ours: bool = True) -> None:
    turn.said.add(text)
    remember(turn, [TextInput(text)])
    if is_ours:
        keep(turn.guard, turn.actor, "ours", [text])


async def _judge(
    turn: Turn, action: Action, parts: list[Input], is_new: bool, call_id: str | None = None
) -> list[Input]:
    verdicts, key = turn.memory.verdicts, _key(parts, call_id)
    if not is_new and (known := verdicts.get(key, _UNKNOWN)) is not _UNKNOWN:
        return known or parts
    if not parts:
        return parts
    action.recalled = not is_new
    judged: list[Input] = []
    # An approval is used once, so the same words are referred again when they are said again.
    for standing, run in [(None, parts)] if is_new else _by_standing(turn, parts, call_id):
        if standing != "ours":
            asked = replace(
                action, payload=payload_of(run), approved=action.approved or standing == "approved"
            )
            decision = await turn.guard.a_decide(asked)
            run = sendable(going_on(run, decision), enforcing=turn.enforcing)
            keep_decided(turn.guard, turn.actor, decision, map(text_in, run), call_id)
            if not is_new and "BACKEND_UNAVAILABLE" in decision.reason_codes:
                turn.unjudged = decision
                return run
        judged += run
    if len(judged) == len(parts) and starts_with(judged, parts):
        judged = parts
    remember(turn, judged, call_id)
    if judged is not parts and key not in verdicts:  # the same words may stand earlier, and were allowed then
        verdicts.put(key, judged)
    return judged


def _by_standing(
    turn: Turn, parts: list[Input], call_id: str | None
) -> list[tuple[Standing | None, list[Input]]]:
    """One event can hold approved parts, the guard's own lines and other input, which must not mix."""

    def standing(*some: Input) -> Standing | None:
        texts = [text_in(part) for part in some]
        found = standing_of(turn.guard, turn.actor, texts, call_id)
        if found is None and turn.channel is not None:
            return standing_of(turn.guard, turn.actor, list(map(turn.channel.as_said, texts)), call_id)
        return found

    if (whole := standing(*parts)) or len(parts) == 1:
        return [(whole, parts)]
    return [(shared, list(run)) for shared, run in groupby(parts, standing)]


def _key(parts: list[Input], call_id: str | None) -> int:
    return hash((call_id, *map(text_in, parts)))
