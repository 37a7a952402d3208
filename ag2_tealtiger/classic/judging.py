"""Judges what agents and users say. A text that arrives already written is judged once in a conversation."""

from typing import Any

from autogen import ConversableAgent
from msgspec import Struct

from ag2_tealtiger.classic.agents import Agent, has_model, history_of, name_of
from ag2_tealtiger.classic.call_style import CallStyle
from ag2_tealtiger.classic.chats import Chat, ClassicTurn, current_turn, enclosing_runs, guard_of
from ag2_tealtiger.classic.lookup import proposal_of
from ag2_tealtiger.classic.messages import (
    Message,
    calls_with_ids,
    field_of,
    is_result,
    parts_of,
    text_in,
    tool_answered,
    with_arguments,
)
from ag2_tealtiger.classic.verdicts import distinct
from ag2_tealtiger.names import valid_name
from ag2_tealtiger.serving import caller_may_be_a_model
from tealtiger.scope import current_scope, inside

_PASSING_TROUBLE = {"AGENT_FROZEN", "LABEL_FROZEN", "BACKEND_UNAVAILABLE", "POLICIES_UNAVAILABLE"}
_CARRYOVER = "\nContext: \n"
"""AG2 puts the summaries of earlier chats after this."""


class Refused(Exception):
    """Stops a turn or a model call. Its text is the denial."""


class Judged(Struct):
    """The text that may go on in the place of the one that was judged."""

    text: str
    denied: bool = False
    blocked: bool = False
    """Denied for now, whatever it says."""

    def applied_to(self, message: Any) -> Any:
        """A copy with the text replaced, or the message itself if it stands."""
        if self.text == text_in(message):
            return message
        if not isinstance(message, dict):
            return self.text
        content = message.get("content")
        if self.denied or not isinstance(content, list):
            return {**message, "content": self.text}
        images = [
            part for part in content if isinstance(part, dict) and "text" not in part and "type" in part
        ]
        return {**message, "content": [{"type": "text", "text": self.text}, *images]}


async def judge(
    style: CallStyle, chat: Chat, author: Agent, text: str, *, recalled: bool = False, tool: str | None = None
) -> Judged:
    """With a `tool`, the text is judged as its result."""
    judged, verdicts = Judged(text), chat.verdicts
    # An approval is used once, so the same words are referred again when they are said again.
    standing = earlier = verdicts.standing_of(text) if recalled else None
    for guard in distinct([guard_of(author), *verdicts.guards]) if text and earlier != "ours" else ():
        action = chat.identity(guard, author).action("tool_result" if tool else "message", tool, judged.text)
        action.recalled, action.approved = recalled, earlier == "approved"
        action.from_person = not (recalled or tool) and _is_from_person(chat, author, text)
        if action.from_person:
            action.persons_words = _persons_words(author, text)
        # An author with a model says an approved message again. Otherwise someone who has one is handed it.
        action.recipient = None if has_model(author) and not recalled else _first_reader(chat)
        with inside(current_scope.get(), enclosing_runs()):  # a message may be sent outside any turn
            decision = await style.decide(guard, action)
        if not decision.allowed:
            is_passing = not _PASSING_TROUBLE.isdisjoint(decision.reason_codes)
            judged, standing = Judged(decision.denial, denied=True, blocked=is_passing), "ours"
            break
        if decision.modified:
            judged.text = decision.payload
        if decision.approval_id is not None:
            standing = "approved"
    verdicts.know(judged.text)
    verdicts.keep(judged.text, standing)
    return judged


def _is_from_person(chat: Chat, author: Agent, text: str) -> bool:
    """A person either answers a prompt for input, or writes through the program that runs the chat."""
    turn = current_turn.get()
    if turn is None or turn.agent is not author:
        return chat.parent is None and not has_model(author) and author is not chat.manager
    if author.human_input_mode == "NEVER" or text == author._default_auto_reply:
        return False
    return not has_model(author) or text in author._human_input[-1:]


def _persons_words(author: Agent, text: str) -> str:
    """Of a message that is taken for a person's, the part that no agent, tool or reply function made."""
    if caller_may_be_a_model():
        return ""
    turn = current_turn.get()
    if turn is not None and turn.agent is author:
        # An override of `get_human_input` keeps no record of what was typed.
        functions = (entry["reply_func"] for entry in author._reply_func_list)
        has_own = any(not _is_standard_reply(function) for function in functions)
        return "" if has_own and text not in author._human_input[-1:] else text
    if (isinstance(author, str) and author != "user") or text.startswith("exitcode: "):
        return ""
    return text.partition(_CARRYOVER)[0]


def _is_standard_reply(function: Any) -> bool:
    is_ours = str(getattr(function, "__module__", "")).startswith("ag2_tealtiger.classic.")
    return is_ours or hasattr(ConversableAgent, getattr(function, "__name__", ""))


def follows_person(turn: ClassicTurn) -> bool:
    """Whether a person spoke last. The message may have come with a history that the caller keeps."""
    message, text = turn.last_message, text_in(turn.last_message)
    if field_of(message, "role") not in ("user", None) or turn.chat.verdicts.standing_of(text):
        return False
    author = author_in(turn.chat, message, turn.agent, turn.sender)
    is_automatic = text in ("", getattr(author, "_default_auto_reply", "")) or text.startswith("exitcode: ")
    is_ours = turn.chat.parent is not None or author is turn.chat.manager
    return not (is_automatic or is_ours or has_model(author))


def _first_reader(chat: Chat) -> str | None:
    readers = (name_of(agent) for agent in chat.members if has_model(agent) and agent is not chat.manager)
    return next(readers, None)


async def judge_outgoing(
    style: CallStyle, chat: Chat, sender: Agent, message: Any, recipient: Agent
) -> tuple[Any, Judged]:
    """What an agent says now is judged even if it has been said before."""
    judged = Judged("")
    if not is_result(message):
        judged = await judge(style, chat, sender, text_in(message))
        message = judged.applied_to(message)
    if isinstance(message, dict):  # it may hold results that no governed tool gave
        history = history_of(sender, recipient) or []
        message = await Reader(style, chat, sender, history, len(history)).checked(message)
        if isinstance(content := message.get("content"), dict):  # a group passes it on as text
            chat.verdicts.know(str(content))
    return message, judged


async def check_history(style: CallStyle, chat: Chat, owner: Agent, history: list[Any], peer: Agent) -> None:
    """Replace, in place, what may not be read. Without a `peer`, a user's last message is a new one."""
    verdicts = chat.verdicts
    checked = verdicts.checked.setdefault(owner, [])
    if history[: len(checked)] != checked:
        checked.clear()
    for index in range(len(checked), len(history)):
        message = history[index]
        is_last = peer is None and index == len(history) - 1 and not verdicts.judged_elsewhere
        is_new = is_last and field_of(message, "role") in ("user", None)
        parts = (is_result(message) and message.get("tool_responses")) or parts_of(message)
        if is_new or field_of(message, "context") or not all(map(verdicts.is_known, map(text_in, parts))):
            reader = Reader(style, chat, author_in(chat, message, owner, peer), history, index, is_new)
            history[index] = await reader.checked(message)
        # The last message's calls have yet to run.
        if index < len(history) - 1 and any(guard.policy_set.tokenizes for guard in verdicts.guards):
            reader = Reader(style, chat, author_in(chat, message, owner, peer), history, index)
            history[index] = await reader.with_calls_checked(history[index])
        checked.append(history[index])


def author_in(chat: Chat, message: Message, owner: Agent, peer: Agent) -> Agent | str:
    """Only a group's manager stamps names. Between two agents, the role says who spoke."""
    name = field_of(message, "name")
    if chat.manager is None and field_of(message, "role") == "assistant":
        return owner
    if chat.manager is None and peer is not None:
        return peer
    is_usable = valid_name(name) == name and name.isprintable() and not is_result(message)
    return chat.named(name) or (name if is_usable else "user")


class Reader(Struct):
    """Judges each unknown text of the message at one position in a history, or about to join its end."""

    style: CallStyle
    chat: Chat
    author: Agent | str
    history: list[Message]
    position: int
    is_new: bool = False

    async def checked(self, message: Any) -> Any:
        if not isinstance(message, dict):
            return await self._part(message)
        if isinstance(values := message.get("context"), dict):  # they fill a template in the content
            context = {name: (await self._part({"content": values[name]}))["content"] for name in values}
            message = message if context == values else {**message, "context": context}
        responses = list(message.get("tool_responses") or ())
        answers = [await self._result(response) for response in responses]
        if answers != responses:
            message = {**message, "tool_responses": answers}
            if is_result(message):
                message["content"] = "\n\n".join(map(text_in, answers))
        if not is_result(message):
            return await self._part(message)
        return message if responses else await self._result(message)

    async def with_calls_checked(self, message: Any) -> Any:
        """Calls that were supplied may hold real values. They are over, so nobody is asked about them."""
        for position, (call, call_id) in enumerate(calls_with_ids(message)):
            if isinstance(given := call.get("arguments"), str) and proposal_of(call, call_id) is None:
                self.chat.verdicts.keep(given, "approved")
                if (text := await self._part(given)) != given:
                    message = with_arguments(message, position, text if text.lstrip()[:1] == "{" else "{}")
        return message

    async def _result(self, result: Message) -> Any:
        return await self._part(result, tool_answered(result, self.history, self.position))

    async def _part(self, part: Any, tool: str | None = None) -> Any:
        known, text = self.chat.verdicts.known, text_in(part)
        if text in known and not self.is_new:
            return Judged(known[text], denied=True).applied_to(part)
        judged = await judge(self.style, self.chat, self.author, text, recalled=not self.is_new, tool=tool)
        if not judged.blocked:
            known[text] = judged.text
        elif self.position < len(self.history):  # a passing denial must not replace it for good
            raise Refused(judged.text)
        return judged.applied_to(part)
