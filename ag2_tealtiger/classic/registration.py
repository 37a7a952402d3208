"""What each governed agent gets through AG2's own `register_reply` and `register_hook`.

The reply function runs before all others. It is registered only for the length of a turn, so that a position
means the same with a guard as without, whether it is a literal or is computed from the agent's list.
The hook runs after all others. A later one or a reset can displace it, so it is put back before each send.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from autogen import ConversableAgent
from msgspec.structs import replace

from ag2_tealtiger.classic import remote
from ag2_tealtiger.classic.agents import Agent, is_remote
from ag2_tealtiger.classic.call_style import ASYNC, SYNC, CallStyle, run_now
from ag2_tealtiger.classic.chats import ClassicTurn, binding_of, current_turn
from ag2_tealtiger.classic.judging import judge
from ag2_tealtiger.classic.messages import Message, calls_in
from ag2_tealtiger.classic.sending import judge_before_send
from ag2_tealtiger.patching import Original
from tealtiger.forks import new_lock
from tealtiger.storage import BackendUnavailable

_SEND_HOOKS = "process_message_before_send"
_ANY_SENDER: Any = object
"""As a trigger, a class is quicker to register than a function. This one matches None too."""
_JUDGED_REPLY_FUNCTIONS = {
    "tealtiger_reply",
    "check_termination_and_human_reply",
    "generate_function_call_reply",
    "generate_tool_calls_reply",
    "generate_code_execution_reply",
    "_generate_code_execution_reply_using_executor",
    "generate_oai_reply",
}
"""Each action of these, and of their async forms, gets a decision of its own."""

_lock = new_lock()


# AG2 pairs these two by name, and runs only the async one in an async chat.
def tealtiger_reply(agent: Agent, messages: list[Message], **options: Any) -> tuple[bool, str | None]:
    return run_now(_reply_first(SYNC, agent, messages))


async def a_tealtiger_reply(agent: Agent, messages: list[Message], **options: Any) -> tuple[bool, str | None]:
    return await _reply_first(ASYNC, agent, messages)


_OURS = [a_tealtiger_reply, tealtiger_reply]


async def _reply_first(style: CallStyle, agent: Agent, messages: list[Message]) -> tuple[bool, str | None]:
    """Answers for a frozen agent, so that none of its own reply functions or nested chats can run.

    It gets the messages as the user's hooks have left them. So it also signs them for a remote agent, and
    files the turn under them for AG2's model thread.
    """
    turn = current_turn.get()
    if turn is None or turn.agent is not agent:
        return False, None
    if _could_act_unjudged(turn) and await refuse_if_frozen(style, turn):
        return True, turn.refusal
    binding_of(agent).turns[id(messages)] = turn
    if is_remote(agent):
        remote.sign_request(turn, messages)
    return False, None


def _could_act_unjudged(turn: ClassicTurn) -> bool:
    """A group has checked its speaker already, and each open call gets a denial of its own."""
    if turn.internal or turn.chat.manager is not None or calls_in(turn.last_message):
        return False
    names = (getattr(entry["reply_func"], "__name__", "") for entry in turn.agent._reply_func_list)
    return any(name.removeprefix("a_") not in _JUDGED_REPLY_FUNCTIONS for name in names)


async def refuse_if_frozen(style: CallStyle, turn: ClassicTurn) -> bool:
    """Whether a freeze stops the turn. If so, its denial is on record and is the turn's `refusal`."""
    for identity in turn.chat.identities(turn.agent):
        for name in (identity.actor.agent, *identity.works_for):
            with suppress(BackendUnavailable):
                if await style.use_store(
                    identity.guard, identity.guard.is_stopped, replace(identity.actor, agent=name)
                ):
                    judged = await judge(style, turn.chat, turn.agent, "(a reply)")
                    if judged.blocked:
                        turn.refusal = judged.text
                        return True
    return False


def register_hook(agent: Agent) -> None:
    if agent.hook_lists[_SEND_HOOKS][-1:] != [judge_before_send]:
        with _lock:
            unregister_hook(agent)
            agent.register_hook(_SEND_HOOKS, judge_before_send)


def unregister_hook(agent: Agent) -> None:
    """AG2 has no call for this. The list is a new one, because a send may be going through the old."""
    hooks = agent.hook_lists[_SEND_HOOKS]
    agent.hook_lists[_SEND_HOOKS] = [hook for hook in hooks if hook is not judge_before_send]


@contextmanager
def replying_first(agent: Agent) -> Iterator[None]:
    """Ours leads the agent's reply functions until the last of its turns under way has ended."""
    binding = binding_of(agent)
    try:
        with _lock:
            binding.replies_under_way += 1
            _put_ours_in_front(agent)
        yield
    finally:
        with _lock:
            binding.replies_under_way -= 1
            if not binding.replies_under_way:
                _take_ours_out(agent)


def register_behind_ours(
    original: Original,
    agent: Agent,
    trigger: Any,
    reply_func: Any,
    position: int = 0,
    *rest: Any,
    **more: Any,
) -> None:
    """During a turn too, position 2 is just after the termination check."""
    ours = _count_ours_in_front(agent)
    original(trigger, reply_func, position + ours if position >= 0 else position, *rest, **more)
    with _lock:
        if ours and binding_of(agent).replies_under_way:  # it may have removed all the others
            _put_ours_in_front(agent)


def sparing_ours(agent: Agent, exclude: object) -> object:
    """The `exclude` of `generate_reply`, without ours. A subclass may take anything in its place."""
    if isinstance(exclude, str) or not isinstance(exclude, Container):
        return exclude
    if not any(function in exclude for function in _OURS):
        return exclude
    functions = (entry["reply_func"] for entry in agent._reply_func_list)
    return [function for function in functions if function in exclude and function not in _OURS]


def _put_ours_in_front(agent: Agent) -> None:
    if _count_ours_in_front(agent) != len(_OURS):
        _take_ours_out(agent)
        for function in reversed(_OURS):
            ConversableAgent.register_reply(agent, _ANY_SENDER, function, ignore_async_in_sync_chat=True)


def _take_ours_out(agent: Agent) -> None:
    """AG2 has no call for this. The list is a new one, because a turn may be going through the old."""
    agent._reply_func_list = [entry for entry in agent._reply_func_list if entry["reply_func"] not in _OURS]


def _count_ours_in_front(agent: Agent) -> int:
    return sum(entry["reply_func"] in _OURS for entry in agent._reply_func_list[: len(_OURS)])
