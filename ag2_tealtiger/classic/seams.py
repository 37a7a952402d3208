"""Every place where the adapter gets between AG2 and what it does.

An agent's own methods are wrapped on the instance. The few hooks on classes find what AG2 makes on the fly:
executors, nested chats, clients and threads. Outside a governed chat, all of them pass straight through.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from inspect import iscoroutinefunction
from threading import RLock
from typing import Any

from autogen import ConversableAgent, GroupChat, GroupChatManager, OpenAIWrapper
from autogen.agentchat.remote import AgentService
from autogen.io.thread_io_stream import ThreadIOStream

from ag2_tealtiger.classic import chats, code, finding, functions, models, remote, replies, speakers
from ag2_tealtiger.classic.chats import Agent, Chat, current_turn, seat_of
from ag2_tealtiger.classic.messages import Blocked, check_history, is_cleared, judge_outgoing
from ag2_tealtiger.classic.pace import run_now, with_pace
from ag2_tealtiger.classic.texts import Message, text_in
from tealtiger.governor import Governor
from tealtiger.names import check_name
from tealtiger.scope import current_scope

Original = Callable[..., Any]

_lock = RLock()


def attach(guard: Governor, agent: Agent) -> None:
    check_name("An agent's name", agent.name)
    if chats.guard_of(agent) not in (None, guard):
        raise ValueError(f"Agent {agent.name!r} is attached to another guard. Detach it from that one first.")
    hook_classes()
    _wrap(agent)
    _set_guard(agent, guard)


def detach(guard: Governor, agent: Agent) -> None:
    if chats.guard_of(agent) is guard:
        _set_guard(agent, None)


def _set_guard(agent: Agent, guard: Governor | None) -> None:
    seat = seat_of(agent)
    seat.guard, seat.standing = guard, None
    freed = [agent]
    for chat in list(seat.chats.values()):
        chat.find_guards()
        if not chat.guards:
            finding.close(chat)
            freed += chat.members
    for member in dict.fromkeys(freed):
        if not (seat_of(member).guard or seat_of(member).chats):
            _unwrap(member)


def _wrap(agent: Agent) -> None:
    seat = seat_of(agent)
    if seat.patches is not None or not isinstance(agent, ConversableAgent):
        return
    seams: list[tuple[Any, str, Original]] = [(agent, name, handler) for name, handler in _ON_AGENTS.items()]
    if agent.code_executor is not None:
        seams.append((agent.code_executor, "execute_code_blocks", code.execute))
    with _lock:
        _require([(owner, name) for owner, name, _ in seams])
        if seat.patches is None:
            seat.patches = [_patch(owner, name, partial(handler, agent)) for owner, name, handler in seams]


def _patch(owner: Any, name: str, handler: Original) -> tuple[object, str, object, object]:
    original = getattr(owner, name)
    earlier, wrapper = vars(owner).get(name), update_wrapper(partial(handler, original), original)
    vars(owner)[name] = wrapper
    return owner, name, earlier, wrapper


def _unwrap(agent: Agent) -> None:
    """If someone has wrapped a method since, ours must stay beneath theirs. They then pass everything."""
    patches = seat_of(agent).patches or []
    if all(vars(owner).get(name) is wrapper for owner, name, _, wrapper in patches):
        for owner, name, earlier, _ in patches:
            del vars(owner)[name]
            if earlier is not None:
                vars(owner)[name] = earlier
        del agent._tealtiger


def hook_classes() -> None:
    with _lock:
        _require([*_ON_CLASSES, *_RELIED_ON])
        for (owner, name), handler in _ON_CLASSES.items():
            if not getattr(getattr(owner, name), "_tealtiger", False):
                setattr(owner, name, _as_method(handler, getattr(owner, name)))


def _as_method(handler: Original, original: Original) -> Original:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return handler(original, self, *arguments, **options)

    async def a_method(self: Any, *arguments: Any, **options: Any) -> Any:
        return await handler(original, self, *arguments, **options)

    hook = update_wrapper(a_method if iscoroutinefunction(original) else method, original)
    vars(hook)["_tealtiger"] = True
    return hook


def _require(seams: list[tuple[Any, str]]) -> None:
    for owner, name in seams:
        if not callable(getattr(owner, name, None)):
            kind = owner if isinstance(owner, type) else type(owner)
            raise RuntimeError(
                f"This AG2 Classic has no {kind.__name__}.{name}, so actions could escape the guard."
                " Install a supported one with: pip install 'ag2-tealtiger[classic]'"
            )


def _adopted(chat: Chat | None, *agents: Agent) -> Chat | None:
    for agent in agents if chat else ():
        _wrap(agent)
    if chat is not None and agents[-1] is chat.manager:
        _govern_selection(chat.manager)
    return chat


def _prepare_chat(
    original: Original, agent: Agent, recipient: Agent, clear_history: bool, *rest: Any, **options: Any
) -> None:
    if options.get("prepare_recipient", rest[0] if rest else True):
        chat = _adopted(finding.chat_between(agent, recipient, fresh=clear_history), agent, recipient)
        if chat is not None:
            chat.refused.clear()
            chat.replayed.clear()
            seat_of(agent).cleared.pop(recipient, None)
    original(agent, recipient, clear_history, *rest, **options)


def _before_send(original: Original, sender: Agent, message: Any, recipient: Agent, silent: bool) -> Any:
    message = original(sender, message, recipient, silent)
    chat = _adopted(finding.chat_between(sender, recipient), sender, recipient)
    if chat is None:
        return message
    if not is_cleared(chat, sender, message, recipient):
        message = run_now(judge_outgoing(True, chat, sender, message, recipient))[0]
    seat_of(sender).cleared.pop(recipient, None)
    return message


def _a_send(
    agent: Agent, original: Original, message: Any, recipient: Agent, *rest: Any, **options: Any
) -> Any:
    """Judges without blocking the loop. A chat recurses, so a cleared message adds no frame of ours."""
    chat = finding.chat_between(agent, recipient)
    if chat is None or is_cleared(chat, agent, message, recipient):
        return original(message, recipient, *rest, **options)

    async def judge_and_send() -> None:
        judged, _ = await judge_outgoing(False, chat, agent, message, recipient)
        seat_of(agent).cleared[recipient] = text_in(judged)
        await original(judged, recipient, *rest, **options)

    return judge_and_send()


def _before_resume(original: Original, manager: Agent, messages: list[Message]) -> None:
    """`resume` sends its own copy of the messages round again. The last is left for `initiate_chat`."""
    original(manager, messages)
    if chat := finding.chat_between(manager, manager):
        earlier = messages[:-1]
        with suppress(Blocked):  # the first turn checks them instead
            run_now(check_history(True, chat, manager.name, earlier, manager))
        messages[:-1] = earlier
        chat.replayed = {id(message): message for message in earlier}


def _govern_selection(manager: Agent) -> None:
    """A manager runs on copies of its group, and makes new ones when it is reset."""
    for entry in manager._reply_func_list:
        group = entry["config"]
        if isinstance(group, GroupChat) and not hasattr(group, "guard") and "_tealtiger" not in vars(group):
            _patch(group, "select_speaker", partial(with_pace(speakers.select, blocking=True), group))
            _patch(group, "a_select_speaker", partial(with_pace(speakers.select, blocking=False), group))
            vars(group)["_tealtiger"] = True


def _first_contact(
    original: Original, agent: Agent, messages: Any = None, sender: Agent = None, *rest: Any, **options: Any
) -> Any:
    """An agent that has been in no governed chat is asked by hand to answer a governed one."""
    is_wrapped = getattr(getattr(agent, "_tealtiger", None), "patches", None) is not None
    if is_wrapped or not (chats.guard_of(sender) or chats.enclosing_turn() or finding.proposed_in(messages)):
        return original(agent, messages, sender, *rest, **options)
    _wrap(agent)
    return _ON_AGENTS[original.__name__](agent, partial(original, agent), messages, sender, *rest, **options)


def _show(agent: Agent, original: Original, message: Any, sender: Agent, *rest: Any, **options: Any) -> None:
    chat = finding.existing_chat(agent, sender)
    original(functions.for_display(chat, sender, message) if chat else message, sender, *rest, **options)


def _new_stream(original: Original, stream: Any, *arguments: Any, **options: Any) -> None:
    original(stream, *arguments, **options)
    stream._tealtiger = (current_scope.get(), current_turn.get())


_ON_AGENTS: dict[str, Original] = {
    "generate_reply": with_pace(replies.generate_reply, blocking=True),
    "a_generate_reply": with_pace(replies.generate_reply, blocking=False),
    "generate_oai_reply": with_pace(replies.generate_oai_reply, blocking=True),
    "a_generate_oai_reply": with_pace(replies.generate_oai_reply, blocking=False),
    "execute_function": functions.execute,
    "a_execute_function": functions.a_execute,
    "execute_code_blocks": code.execute_legacy,
    "a_send": _a_send,
    "process_all_messages_before_reply": replies.after_hooks,
    "_print_received_message": _show,
    "_reflection_with_llm": replies.reflect,
    "_run_async_in_thread": replies.run_in_thread,
}
_ON_CLASSES: dict[tuple[type, str], Original] = {
    (ConversableAgent, "_prepare_chat"): _prepare_chat,
    (ConversableAgent, "generate_reply"): _first_contact,
    (ConversableAgent, "a_generate_reply"): _first_contact,
    (ConversableAgent, "_process_message_before_send"): _before_send,
    (GroupChatManager, "_valid_resume_messages"): _before_resume,
    (OpenAIWrapper, "create"): models.create,
    (ThreadIOStream, "__init__"): _new_stream,
    (AgentService, "__call__"): partial(remote.serve, _wrap),
}
_RELIED_ON = [
    (GroupChat, "_prepare_and_select_agents"),
    (GroupChat, "_auto_select_speaker"),
    (AgentService, "_try_execute_local_tool"),
]
