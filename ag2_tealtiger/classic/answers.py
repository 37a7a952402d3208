"""What the guard answers in a model's place: a denial, or what a reviewer has approved."""

import json
from types import SimpleNamespace
from typing import Any

from ag2_tealtiger.classic.arguments import as_text
from ag2_tealtiger.classic.code import CODE_TOOL, as_markdown
from ag2_tealtiger.classic.texts import Message
from ag2_tealtiger.classic.turn import Turn
from tealtiger.actions import Resumed


class Refused(Exception):
    """Stops a model call. Its text is the denial."""


def denied(wrapper: Any, denial: str) -> Any:
    """An LLMGuardrail expects JSON. One that cannot check must trip."""
    expected = wrapper._config_list[0].get("response_format")
    if getattr(expected, "__module__", None) == "autogen.agentchat.group.guardrails":
        return _completion(json.dumps({"activated": True, "justification": denial}))
    return _completion(denial)


def approved(turn: Turn, resumed: Resumed) -> Any:
    """None when there are only notices, so that the model is asked after all."""
    calls, code = [], []
    for call in resumed.calls:
        if call.tool == CODE_TOOL and (markdown := as_markdown(call.arguments)):
            code.append(markdown)
        else:
            function = {"name": call.tool, "arguments": as_text(call.arguments)}
            calls.append({"id": call.call_id, "type": "function", "function": function})
    turn.approved_code = "\n".join(code) or None
    if calls:
        return _completion({"role": "assistant", "content": turn.approved_code, "tool_calls": calls})
    text = turn.approved_code or resumed.reply
    return None if text is None else _completion(text)


def _completion(reply: Message | str) -> Any:
    """Enough of one for each of AG2's readers."""
    message = reply if isinstance(reply, str) else SimpleNamespace(model_dump=lambda: reply)
    return SimpleNamespace(
        message_retrieval_function=lambda _: [message],
        choices=[SimpleNamespace(message=SimpleNamespace(content=reply))],
    )
