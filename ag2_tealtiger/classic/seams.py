"""Every place where the adapter gets between AG2 and what it does.

An agent's own methods are wrapped on the instance. The hooks on classes find what AG2 makes on the fly:
executors, nested chats, clients and threads. Outside a governed chat, all of them pass straight through.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from autogen import ConversableAgent, GroupChat, GroupChatManager, OpenAIWrapper
from autogen.agentchat.remote import AgentService
from autogen.io.thread_io_stream import ThreadIOStream

from ag2_tealtiger.classic import (
    code,
    finding,
    functions,
    models,
    remote,
    replies,
    restarts,
    sending,
    speakers,
    stopped_calls,
    summaries,
)
from ag2_tealtiger.classic.agents import Agent, guard_of, seat_if_any, seat_of, set_guard
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.pace import ASYNC, SYNC
from ag2_tealtiger.classic.patching import Handler, Original, hook, patch, require
from ag2_tealtiger.classic.proposals import proposal_of, proposed_in
from ag2_tealtiger.classic.turn import enclosing_turn, new_stream
from tealtiger.forks import new_lock
from tealtiger.governor import Governor
from tealtiger.names import check_name

_ON_AGENTS: dict[str, Handler] = {
    "generate_reply": SYNC.seam(replies.generate_reply),
    "a_generate_reply": ASYNC.seam(replies.generate_reply),
    "generate_oai_reply": SYNC.seam(replies.generate_oai_reply),
    "a_generate_oai_reply": ASYNC.seam(replies.generate_oai_reply),
    "process_all_messages_before_reply": replies.after_hooks,
    "_run_async_in_thread": replies.run_in_thread,
    "execute_function": functions.execute,
    "a_execute_function": functions.a_execute,
    "execute_code_blocks": code.execute_legacy,
    "a_send": sending.a_send,
    "_print_received_message": stopped_calls.show,
    "_reflection_with_llm": summaries.reflect,
    "_summarize_chat": summaries.summarize,
    "clear_history": restarts.clear_history,
}
_ON_GROUPS: dict[str, Handler] = {
    "select_speaker": SYNC.seam(speakers.select),
    "a_select_speaker": ASYNC.seam(speakers.select),
}
_RELIED_ON = [
    (GroupChat, "_prepare_and_select_agents"),
    (GroupChat, "_auto_select_speaker"),
    (AgentService, "_try_execute_local_tool"),
]

_lock = new_lock()


def hook_classes() -> None:
    hooks: dict[tuple[type, str], Handler] = {
        (ConversableAgent, "_prepare_chat"): _prepare_chat,
        (ConversableAgent, "_process_message_before_send"): _before_send,
        (ConversableAgent, "generate_reply"): partial(_first_contact, _asked_by_governed),
        (ConversableAgent, "a_generate_reply"): partial(_first_contact, _asked_by_governed),
        (ConversableAgent, "execute_function"): partial(_first_contact, _proposed_by_governed),
        (ConversableAgent, "a_execute_function"): partial(_first_contact, _proposed_by_governed),
        (GroupChatManager, "resume"): SYNC.seam(restarts.resume),
        (GroupChatManager, "a_resume"): ASYNC.seam(restarts.resume),
        (OpenAIWrapper, "create"): models.create,
        (ThreadIOStream, "__init__"): new_stream,
        (AgentService, "__call__"): remote.serve,
    }
    with _lock:
        require([*hooks, *_RELIED_ON])
        for (owner, name), handler in hooks.items():
            hook(owner, name, handler)


def attach(guard: Governor, agent: Agent) -> None:
    check_name("An agent's name", agent.name)
    if guard_of(agent) not in (None, guard):
        raise ValueError(f"Agent {agent.name!r} is attached to another guard. Detach it from that one first.")
    hook_classes()
    _wrap(agent)
    set_guard(agent, guard)
    for chat in list(seat_of(agent).chats.values()):
        chat.find_guards()


def detach(guard: Governor, agent: Agent) -> None:
    if guard_of(agent) is not guard:
        return
    set_guard(agent, None)
    released = [agent]
    for chat in list(seat_of(agent).chats.values()):
        chat.find_guards()
        if not chat.guards:
            finding.close(chat)
            released += chat.members
    for member in dict.fromkeys(released):
        _unwrap_if_idle(member)


def _wrap(agent: Agent) -> None:
    seat = seat_of(agent)
    if seat.patches or not isinstance(agent, ConversableAgent):
        return
    seams = [(agent, name, handler) for name, handler in _ON_AGENTS.items()]
    if agent.code_executor is not None:
        seams.append((agent.code_executor, "execute_code_blocks", code.execute))  # type: ignore[arg-type]
    with _lock:
        require((owner, name) for owner, name, _ in seams)
        seat.patches = seat.patches or [patch(owner, name, handler, agent) for owner, name, handler in seams]


def _unwrap_if_idle(agent: Agent) -> None:
    """If someone has wrapped a method since, ours must stay beneath theirs. They then pass everything."""
    seat = seat_of(agent)
    if not (seat.guard or seat.chats) and all(made.is_outermost for made in seat.patches):
        for made in seat.patches:
            made.undo()
        del agent._tealtiger


def _adopt(chat: Chat, one: Agent, other: Agent) -> None:
    """Wrap both sides. A manager runs on copies of its group, and makes new ones when it is reset."""
    _wrap(one)
    _wrap(other)
    for entry in other._reply_func_list if other is chat.manager else ():
        group = entry["config"]
        if isinstance(group, GroupChat) and not hasattr(group, "guard") and "_tealtiger" not in vars(group):
            vars(group)["_tealtiger"] = [patch(group, *seam, group) for seam in _ON_GROUPS.items()]


def _prepare_chat(
    original: Original,
    agent: Agent,
    recipient: Agent,
    clear_history: bool,
    prepare_recipient: bool = True,
    reply_at_receive: bool = True,
) -> None:
    original(agent, recipient, clear_history, prepare_recipient, reply_at_receive)
    find = finding.new_chat if clear_history else finding.chat_between
    if prepare_recipient and (chat := find(agent, recipient)):  # otherwise this is the recipient's half
        _adopt(chat, agent, recipient)
        chat.refusals.clear()
        chat.is_async = False
        seat_of(agent).cleared.pop(recipient, None)


def _before_send(original: Original, sender: Agent, message: Any, recipient: Agent, silent: bool) -> Any:
    message, chat = original(sender, message, recipient, silent), finding.chat_between(sender, recipient)
    if chat is None:
        return message
    _adopt(chat, sender, recipient)
    return sending.send(chat, sender, message, recipient)


def _first_contact(
    is_governed: Callable[..., object], original: Original, agent: Agent, *arguments: Any, **options: Any
) -> Any:
    """An agent that has been in no governed chat is asked by hand to do a governed agent's work."""
    seat = seat_if_any(agent)
    if (seat and seat.patches) or not (enclosing_turn() or is_governed(*arguments, **options)):
        return original(agent, *arguments, **options)
    _wrap(agent)
    return _ON_AGENTS[original.__name__](partial(original, agent), agent, *arguments, **options)


def _asked_by_governed(messages: Any = None, sender: Agent = None, *_: Any, **__: Any) -> object:
    return guard_of(sender) or proposed_in(messages)


def _proposed_by_governed(func_call: Any, call_id: Any = None, *_: Any, **__: Any) -> object:
    return proposal_of(func_call, call_id)
