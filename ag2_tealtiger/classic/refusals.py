"""What becomes of a refused reply that a program, and not a model, is going to read."""

import logging
from typing import Any

from ag2_tealtiger.classic.chats import ClassicTurn, current_turn
from ag2_tealtiger.classic.messages import calls_in, is_result, text_in
from tealtiger.actions import Decision
from tealtiger.scope import ReplyRefused

_PARSING_ERRORS = (AssertionError, AttributeError, LookupError, TypeError, ValueError)

logger = logging.getLogger("tealtiger")


def is_guardrail(wrapper: Any) -> bool:
    expected = wrapper._config_list[0].get("response_format")
    return getattr(expected, "__module__", None) == "autogen.agentchat.group.guardrails"


def expects_schema(wrapper: Any, config: dict[str, Any]) -> bool:
    entries = [config, *getattr(wrapper, "_config_list", ())]
    formats = (entry.get("response_format") for entry in entries)
    return any(each not in (None, {"type": "text"}) for each in formats) and not is_guardrail(wrapper)


def as_reply(turn: ClassicTurn, reply: Any) -> Any:
    """If a turn's reply is a denial: the text for customers, or an error where a schema was asked for."""
    chat, text = turn.chat, text_in(reply)
    for guard in () if reply is None or is_result(reply) or turn.internal else chat.guards:
        if (refusal := guard.refusal_behind(text, turn.run)) is None:
            continue
        # A group goes on with its other members, and a server would keep the reason from its caller.
        is_alone = chat.manager is None and not getattr(current_turn.get(), "serving", False)
        if is_alone and not calls_in(reply) and expects_schema(getattr(turn.agent, "client", None), {}):
            raise ReplyRefused(refusal)
        if chat.parent is None and (shown := guard.reply_for(refusal)) != text:
            chat.verdicts.know(shown)
            chat.verdicts.keep(shown, "ours")
            return {**reply, "content": shown} if isinstance(reply, dict) else shown
    return reply


def refusal_that_caused(turn: ClassicTurn, error: Exception) -> Decision | None:
    """Agents such as ReasoningAgent parse what their inner agents say, and fail on a denial.

    The turn then ends with that denial. A manager has no reply of its own to put it in, so it raises.
    """
    if isinstance(error, ReplyRefused):
        return None if turn.agent is turn.chat.manager else error.decision
    refusals = [each for each in turn.run.refusals.values() if each.subject.tool is None]
    if not (refusals and isinstance(error, _PARSING_ERRORS)):
        return None
    if turn.agent is turn.chat.manager:
        last = text_in((turn.agent.groupchat.messages or [""])[-1])
        for guard in turn.chat.guards:
            if refusal := guard.refusal_behind(last, turn.run):
                raise ReplyRefused(refusal) from error
        return None
    logger.warning(
        "%r raised %s after a refusal, so that refusal is its reply.", turn.agent.name, type(error).__name__
    )
    return refusals[-1]
