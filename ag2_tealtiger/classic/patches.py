"""Everything that reply functions and hooks cannot reach, and how it is installed and undone.

A row for a class is installed while any agent is attached. It finds what AG2 makes on the fly, and passes
straight through outside a governed chat. The other rows wrap one governed object each, so that they also
cover a subclass's override, and a wrapper such as AG2's tracing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any, NamedTuple

from autogen import ConversableAgent, GroupChat, GroupChatManager, OpenAIWrapper
from autogen.agentchat.remote import AgentService
from autogen.io.thread_io_stream import ThreadIOStream

from ag2_tealtiger.classic import (
    lifecycle,
    lookup,
    models,
    registration,
    remote,
    sending,
    speakers,
    specs,
    tools,
    turns,
    visibility,
)
from ag2_tealtiger.classic.agents import Agent, name_of
from ag2_tealtiger.classic.call_style import ASYNC, SYNC
from ag2_tealtiger.classic.chats import (
    Chat,
    binding_if_any,
    binding_of,
    bound_agents,
    enclosing_turn,
    guard_of,
    new_stream,
)
from ag2_tealtiger.patching import Original, Patch, PatchTable
from ag2_tealtiger.wire import keep_installed
from tealtiger.enforcer import Enforcer
from tealtiger.forks import new_lock
from tealtiger.names import check_name

AGENT, EXECUTOR, GROUP = "each governed agent", "its code executor", "a governed manager's group"


def _prepare_chat(
    original: Original,
    agent: Agent,
    recipient: Agent,
    clear_history: bool,
    prepare_recipient: bool = True,
    reply_at_receive: bool = True,
) -> None:
    original(agent, recipient, clear_history, prepare_recipient, reply_at_receive)
    find = lookup.new_chat if clear_history else lookup.chat_between
    if prepare_recipient and (chat := find(agent, recipient)):  # otherwise this is the recipient's half
        _wrap_both(chat, agent, recipient)
        chat.refusals.clear()
        chat.is_async = False
        binding_of(agent).cleared.pop(recipient, None)


def _before_send(original: Original, sender: Agent, message: Any, recipient: Agent, silent: bool) -> Any:
    if chat := lookup.chat_between(sender, recipient):
        _wrap_both(chat, sender, recipient)
        registration.register_hook(sender)
    return original(sender, message, recipient, silent)


def _first_contact(name: str, is_governed: Callable[..., object]) -> Patch:
    def wrapper(original: Original, agent: Agent, *arguments: Any, **options: Any) -> Any:
        binding = binding_if_any(agent)
        if (binding and binding.is_wrapped) or not (enclosing_turn() or is_governed(*arguments, **options)):
            return original(agent, *arguments, **options)
        came_through_ours = binding and any(left.name == name for left in binding.wrappers)
        _wrap_agent(agent)
        if came_through_ours:  # it could not be undone, because someone else had wrapped it
            return original(agent, *arguments, **options)
        (row,) = (row for row in PATCHES if row.owner is AGENT and row.name == name)
        return row.wrapper(partial(original, agent), agent, *arguments, **options)

    return Patch(
        ConversableAgent, name, wrapper, "An agent in no chat may be handed a governed agent's work."
    )


def _asked_by_governed(messages: Any = None, sender: Agent = None, *_: Any, **__: Any) -> object:
    return guard_of(sender) or lookup.proposed_in(messages)


def _proposed_by_governed(func_call: Any, call_id: Any = None, *_: Any, **__: Any) -> object:
    return lookup.proposal_of(func_call, call_id)


def _both(owner: object, name: str, step: Callable[..., Any], reason: str) -> tuple[Patch, Patch]:
    """The rows for a method and its async form."""
    return Patch(owner, name, SYNC.bind(step), reason), Patch(owner, f"a_{name}", ASYNC.bind(step), reason)


PATCHES: tuple[Patch, ...] = (
    *_both(AGENT, "generate_reply", turns.generate_reply, "No hook spans a turn or sees its final reply."),
    *_both(AGENT, "generate_oai_reply", turns.generate_oai_reply, "Servers and model threads enter here."),
    Patch(AGENT, "register_reply", registration.register_behind_ours, "Ours must not shift a `position`."),
    Patch(AGENT, "execute_function", tools.execute, "Tool hooks cannot deny a call, and miss legacy ones."),
    Patch(AGENT, "a_execute_function", tools.a_execute, "Tool hooks do not run in async chats."),
    Patch(AGENT, "execute_code_blocks", tools.execute_legacy_code, "Code blocks have no hook."),
    Patch(EXECUTOR, "execute_code_blocks", tools.execute_code, "Code blocks have no hook."),
    Patch(AGENT, "_run_async_in_thread", turns.run_in_thread, "An async tool's thread would lose the turn."),
    Patch(AGENT, "a_send", sending.a_send, "The send hook is sync, so its decision would block the loop."),
    Patch(AGENT, "_print_received_message", visibility.show, "AG2 prints a call before it is judged."),
    Patch(AGENT, "_reflection_with_llm", lifecycle.reflect, "A model's summary passes no hook."),
    Patch(AGENT, "_summarize_chat", lifecycle.summarize, "A summary carries taint into the next chat."),
    Patch(AGENT, "clear_history", lifecycle.clear_history, "No hook says that a conversation has ended."),
    *_both(GROUP, "select_speaker", speakers.select, "Eligibility policies miss a function's choice."),
    Patch(ConversableAgent, "_prepare_chat", _prepare_chat, "`run` and patterns make agents of their own."),
    Patch(ConversableAgent, "_process_message_before_send", _before_send, "A sender may lack our hook."),
    _first_contact("generate_reply", _asked_by_governed),
    _first_contact("a_generate_reply", _asked_by_governed),
    _first_contact("execute_function", _proposed_by_governed),
    _first_contact("a_execute_function", _proposed_by_governed),
    *_both(GroupChatManager, "resume", lifecycle.resume, "Saved messages reach members without their hooks."),
    Patch(OpenAIWrapper, "create", models.create, "No hook sees usage, or AG2's own model calls."),
    Patch(ThreadIOStream, "__init__", new_stream, "The thread of `run` inherits nothing but this stream."),
    Patch(AgentService, "__call__", remote.serve, "A server runs no reply function and no message hook."),
)
CLASS_PATCHES = PatchTable(
    *(row for row in PATCHES if isinstance(row.owner, type)), along_with=keep_installed
)

_RELIED_ON = [
    *((row.owner, row.name) for row in CLASS_PATCHES.patches),
    *((ConversableAgent, row.name) for row in PATCHES if row.owner is AGENT),
    (GroupChat, "_prepare_and_select_agents"),
    (GroupChat, "_auto_select_speaker"),
    (AgentService, "_try_execute_local_tool"),
]

_lock = new_lock()


class _Wrapper(NamedTuple):
    owner: object
    name: str
    function: object
    replaced: object
    """What the object itself had under that name, if anything."""


def install_for(user: object) -> None:
    for owner, name in _RELIED_ON:
        if not callable(getattr(owner, name, None)):
            raise RuntimeError(
                f"This AG2 Classic has no {owner.__name__}.{name}, so actions could escape the guard."
                " Install a supported one with: pip install 'ag2-tealtiger[classic]'"
            )
    CLASS_PATCHES.add_user(user)


def attach(guard: Enforcer, agent: Agent) -> None:
    check_name("An agent's name", agent.name)
    if guard_of(agent) not in (None, guard):
        raise ValueError(f"Agent {agent.name!r} is attached to another guard. Detach it from that one first.")
    offered = specs.specs_of(agent)
    guard.tools.declare(name_of(agent), [*offered, *specs.runnable_by(agent, offered)], attaching=True)
    binding = binding_of(agent)
    install_for(binding)
    _wrap_agent(agent)
    binding.guard, binding.class_patches, binding.standing_turn = guard, CLASS_PATCHES, None
    for chat in list(binding.chats.values()):
        chat.find_guards()


def detach(guard: Enforcer, agent: Agent) -> None:
    if guard_of(agent) is not guard:
        return
    binding = binding_of(agent)
    binding.guard = binding.class_patches = binding.standing_turn = None
    guard.tools.forget(name_of(agent))
    CLASS_PATCHES.remove_user(binding)
    # The last one to leave also frees the agents that were governed only in nested chats, or by hand.
    everyone = [] if CLASS_PATCHES.is_installed else list(bound_agents.values())
    released = [*everyone, agent]
    for chat in [chat for member in released for chat in list(binding_of(member).chats.values())]:
        chat.find_guards()
        if everyone or not chat.guards:
            lookup.close(chat)
            released += chat.members
    for member in reversed(dict.fromkeys(released)):  # agents can share an executor, wrapped by each in turn
        _unwrap_if_idle(member)


@contextmanager
def wrapped(agent: Agent) -> Iterator[None]:
    """For an agent that does a governed one's work outside any chat."""
    was_wrapped = binding_of(agent).is_wrapped
    _wrap_agent(agent)
    try:
        yield
    finally:
        if not was_wrapped:
            _unwrap_if_idle(agent)


def _wrap_both(chat: Chat, one: Agent, other: Agent) -> None:
    _wrap_agent(one)
    _wrap_agent(other)
    for entry in other._reply_func_list if other is chat.manager else ():
        group = entry["config"]  # a manager runs on copies of its group
        selects_for_itself = hasattr(group, "_tealtiger_chat")  # a GovernedGroupChat does
        if isinstance(group, GroupChat) and not selects_for_itself:
            _wrap(other, GROUP, group, group)


def _wrap_agent(agent: Agent) -> None:
    if not isinstance(agent, ConversableAgent) or binding_of(agent).is_wrapped:
        return
    _wrap(agent, AGENT, agent, agent)
    if (executor := agent.code_executor) is not None:
        if not hasattr(executor, "__dict__"):  # it has slots, and so no room for a wrapper
            overlay = vars(agent)["_code_executor"] = models.Overlay(executor)
            binding_of(agent).wrappers.append(_Wrapper(agent, "_code_executor", overlay, executor))
        _wrap(agent, EXECUTOR, agent.code_executor, agent)
    registration.register_hook(agent)
    binding_of(agent).is_wrapped = True


def _wrap(agent: Agent, kind: str, owner: Any, subject: object) -> None:
    """Each row's wrapper gets the bound method, and then `subject`."""
    with _lock:
        wrappers = binding_of(agent).wrappers
        done = {wrapper.name for wrapper in wrappers if wrapper.owner is owner}
        for row in PATCHES:
            if row.owner is kind and row.name not in done:
                original = getattr(owner, row.name)
                function = update_wrapper(partial(row.wrapper, original, subject), original)
                wrappers.append(_Wrapper(owner, row.name, function, vars(owner).get(row.name)))
                vars(owner)[row.name] = function


def _unwrap_if_idle(agent: Agent) -> None:
    """If someone has wrapped a method since, ours stays beneath theirs, and passes everything through."""
    binding = binding_if_any(agent)
    if binding is None or binding.guard or binding.chats:
        return
    if isinstance(agent, ConversableAgent):
        registration.unregister_hook(agent)
    with _lock:
        binding.is_wrapped, binding.standing_turn = False, None
        for wrapper in reversed(list(binding.wrappers)):
            if vars(wrapper.owner).get(wrapper.name) is wrapper.function:
                del vars(wrapper.owner)[wrapper.name]
                if wrapper.replaced is not None:
                    vars(wrapper.owner)[wrapper.name] = wrapper.replaced
                binding.wrappers.remove(wrapper)
        if not binding.wrappers:
            del agent._tealtiger
            bound_agents.pop(id(agent), None)
