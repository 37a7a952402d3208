"""A tool call is judged before it runs, as its proposer's, and its result is judged after.

Functions and MCP tools all go through `execute_function`. Code blocks are one call of `execute_code`.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from autogen.agentchat.group import ReplyResult
from autogen.agentchat.group.targets.transition_target import TransitionTarget
from autogen.coding import CodeBlock, CodeResult
from autogen.events.agent_events import ExecutedFunctionEvent, ExecuteFunctionEvent
from autogen.io.base import IOStream
from msgspec import Struct
from msgspec.structs import replace

from ag2_tealtiger.classic import arguments
from ag2_tealtiger.classic.agents import Agent, name_of
from ag2_tealtiger.classic.call_style import ASYNC, CallStyle, run_now
from ag2_tealtiger.classic.chats import Chat, ClassicTurn, Proposer, current_turn
from ag2_tealtiger.classic.facts import facts_of
from ag2_tealtiger.classic.lookup import proposal_of, turn_of
from ag2_tealtiger.classic.messages import Message, field_of, text_in, text_of
from ag2_tealtiger.classic.specs import runnable_by, specs_of
from ag2_tealtiger.patching import Original
from tealtiger.actions import Action, Decision, Outcome
from tealtiger.enforcer import Enforcer

CODE_TOOL = "execute_code"

Run = Callable[[Any], Awaitable[tuple[bool, Any]]]
"""Takes the arguments if they were changed, or else None. Gives whether it succeeded, and its result."""
Blocks = list[tuple[str, str]]
"""The language and the code of each."""

_HANDOFF = "_create_on_condition_handoff_function.<locals>.transfer_to_target"
_CALL_EVENTS = (ExecuteFunctionEvent, ExecutedFunctionEvent)
_event_stream = IOStream._default_io_stream


def execute(
    original: Original, agent: Agent, func_call: Message, call_id: Any = None, verbose: bool = False
) -> Any:
    original = partial(original, verbose=verbose) if verbose else original
    if (turn := _turn_for(agent, func_call, call_id)) is None:
        return original(func_call, call_id=call_id)
    call = _FunctionCall(turn.chat.blocking_style, turn, original, func_call, call_id)
    return call.answer(*run_now(call.judged()))


async def a_execute(
    original: Original, agent: Agent, func_call: Message, call_id: Any = None, verbose: bool = False
) -> Any:
    original = partial(original, verbose=verbose) if verbose else original
    if (turn := _turn_for(agent, func_call, call_id)) is None:
        return await original(func_call, call_id=call_id)
    call = _FunctionCall(ASYNC, turn, original, func_call, call_id)
    return call.answer(*await call.judged())


def _turn_for(agent: Agent, call: Message, call_id: object) -> ClassicTurn | None:
    """A call that is carried here by hand is run in a turn of its own, in its proposer's chat."""
    turn = turn_of(agent)
    if (turn is None or turn.sender is None) and (proposal := proposal_of(call, call_id)):
        if turn is None or not turn.messages:
            turn = ClassicTurn(agent, proposal.chat, by_hand=True)
        _set_proposer(turn, proposal.agent, proposal.chat)
    return turn


def _author_of(turn: ClassicTurn, message: Message) -> Agent:
    """Only a group's manager stamps names. Between two agents, a name is whatever the sender wrote."""
    if turn.chat.manager is None and turn.sender is not None:
        return turn.sender
    return turn.chat.named(field_of(message, "name")) or turn.agent


def _set_proposer(turn: ClassicTurn, agent: Agent, chat: Chat) -> Proposer:
    executor = None if agent is turn.agent else name_of(turn.agent)
    turn.payer = agent
    turn.proposer = Proposer(chat, chat.verdicts, chat.identities(agent, turn.agent), executor)
    return turn.proposer


async def _run_judged(
    style: CallStyle, turn: ClassicTurn, proposer: Proposer, action: Action, run: Run
) -> tuple[bool, Any]:
    """Whether it succeeded, and the result or the denial that the conversation gets."""
    action.executor = proposer.executor
    if turn.agent in turn.chat.barred:
        denial = await _refuse_barred(style, turn, proposer.identities[0].guard, action)
        proposer.verdicts.keep(denial, "ours")
        return False, denial
    unsettled: list[tuple[Enforcer, Decision]] = []
    outcome: Outcome | None = None
    """None until the tool starts."""
    changed, notice = None, ""
    try:
        for identity in proposer.identities:
            if unsettled:  # the second guard judges what the first has left
                action = replace(action, actor=identity.actor, payload=unsettled[-1][1].payload)
                action.convert = action.convert if changed is None else None
            call = await style.decide(identity.guard, action)
            if not call.allowed:
                turn.call_denial = call.denial
                proposer.verdicts.keep(call.denial, "ours")
                if call.actor_is_frozen:  # so will every other call be
                    turn.refusal = call.denial
                return False, call.denial
            unsettled.append((identity.guard, call))
            changed = call.payload if call.modified else changed
            notice = notice or call.notice
        outcome = "cancelled"
        try:
            succeeded, result = await run(changed)
        except Exception:
            outcome = "failed"
            raise
        outcome = "executed" if succeeded else "failed"
        is_approved = False
        while unsettled:
            guard, call = unsettled.pop()
            judged = await style.decide(guard, _result_action(call, result, outcome))
            if not judged.allowed:
                # The tool has done its work, unless that is a handoff, which is lost with its result.
                succeeded, result, is_approved = succeeded and not action.plumbing, judged.denial, False
                proposer.verdicts.keep(result, "ours")
            elif judged.modified:
                result = _redacted(result, judged.payload)
            is_approved |= judged.allowed and judged.approval_id is not None
        result = _with_notice(result, notice)
        for text in (text_of(result), str(result)) if is_approved else ():  # AG2 passes on either form
            proposer.verdicts.keep(text, "approved")
        return succeeded, result
    finally:
        for guard, call in unsettled:
            end = partial(guard.settle, call, None, outcome) if outcome else partial(guard.abandon, call)
            await style.use_store(guard, end)


async def _refuse_barred(style: CallStyle, turn: ClassicTurn, guard: Enforcer, action: Action) -> str:
    reason = f"Only {name_of(turn.agent)!r} can run this, and it may not take a turn."
    note = partial(guard.note, denied=True, tool=action.tool)
    return await style.use_store(guard, note, action.actor, "tool_call", turn.chat.barred[turn.agent], reason)


def _redacted(result: Any, payload: Any) -> Any:
    return result.model_copy(update={"message": payload}) if isinstance(result, ReplyResult) else payload


def _with_notice(result: Any, notice: str) -> Any:
    if not notice or isinstance(result, TransitionTarget):
        return result
    return _redacted(result, f"{result}\n\n{notice}")


def _result_action(call: Decision, result: Any, outcome: Outcome) -> Action:
    """In a pattern, a result can carry a handoff. Only its message reaches a model."""
    if type(result) is not str and isinstance(result, ReplyResult | TransitionTarget):
        result = str(result)
    action = replace(call.subject, kind="tool_result", payload=result, call=call, outcome=outcome)
    action.call_id = action.proposed = None
    return action


class _FunctionCall(Struct):
    """It stands in for the event stream while the tool runs: AG2 announces a result before it is judged."""

    style: CallStyle
    turn: ClassicTurn
    original: Original
    call: Message
    call_id: str | None
    fault: str | None = None
    is_handoff: bool = False
    stream: Any = None
    announcement: Any = None
    returned: Message | None = None
    is_changed: bool = False

    def judged(self) -> Coroutine[Any, Any, tuple[bool, Any]]:
        turn, tool = self.turn, str(self.call.get("name") or "")
        proposer = turn.proposer or _set_proposer(turn, _author_of(turn, turn.last_message), turn.chat)
        if proposer.verdicts is not proposer.chat.verdicts:  # two guards that were alike may now differ
            proposer = _set_proposer(turn, turn.payer, proposer.chat)
        proposed, fault = arguments.read(self.call.get("arguments", "{}"))
        action = proposer.identities[0].action("tool_call", tool, proposed)
        action.call_id = self.call_id
        function = turn.agent.function_map.get(tool)
        action.tool_facts = partial(facts_of, function)
        if function is not None:
            self.fault = fault
            for identity in proposer.identities:
                if identity.guard.tools.get(identity.actor.agent, tool) is None:  # no model was offered it
                    offered = specs_of(turn.payer, [turn.agent])
                    identity.declare([*offered, *runnable_by(turn.agent, offered)])
            action.plumbing = self.is_handoff = tool.startswith("transfer_to_") and _is_handoff(function)
            if type(proposed) is dict:
                action.convert = convert = partial(arguments.as_they_will_run, function)
                action.payload, action.proposed = convert(proposed), proposed
        return _run_judged(self.style, turn, proposer, action, self.run)

    async def run(self, changed: Any) -> tuple[bool, Any]:
        if self.fault and self._is_enforced():
            return False, self.fault
        self.is_changed = changed is not None
        call = self.call if changed is None else {**self.call, "arguments": arguments.as_text(changed)}
        self.stream = _event_stream.get() or IOStream.get_global_default()
        stream_token, turn_token = _event_stream.set(self), current_turn.set(self.turn)
        try:
            answer = self.original(call, call_id=self.call_id)
            succeeded, self.returned = answer if self.style.blocking else await answer
        finally:
            _event_stream.reset(stream_token)
            current_turn.reset(turn_token)
        content = self.returned["content"]
        return succeeded, content if type(content) is str else _as_first_read(content)

    def answer(self, succeeded: bool, content: Any) -> tuple[bool, Message]:
        turn, result = self.turn, self.returned
        if type(content) is str and not content.isascii() and self._is_enforced():
            content = content.encode(errors="replace").decode()  # a lone surrogate cannot be printed or sent
        if result is None or result["content"] is not content:
            result = {"name": self.call.get("name", ""), "role": "function", "content": content}
        if (event := self.announcement) is not None:
            if event.content.content is not content:
                event.content.content = content
            self.stream.send(event)
        if self.is_handoff and not succeeded and result is not self.returned:
            # AG2 hides handoffs from the model, which would try this one again.
            turn.chat.notices.setdefault(turn.payer, []).append(content)
        if turn.by_hand and turn.proposer:
            turn.proposer.verdicts.know_results(result)
        return succeeded, result

    def _is_enforced(self) -> bool:
        return any(identity.enforced_names for identity in getattr(self.turn.proposer, "identities", ()))

    def send(self, event: Any) -> None:
        is_own = type(event) in _CALL_EVENTS and event.content.call_id == self.call_id
        is_own = is_own and event.content.recipient == self.turn.agent.name
        if is_own and self.is_changed:  # AG2 prints them, and they may have real values for placeholders
            event.content.arguments = self._printable_arguments()
        if is_own and type(event) is ExecutedFunctionEvent and self.announcement is None:
            self.announcement = event
        else:
            self.stream.send(event)

    def _printable_arguments(self) -> Any:
        text = str(self.call.get("arguments"))
        for guard in self.turn.chat.guards:
            text = guard.engine.scrub(text)
        written, _ = arguments.read(text)
        return written if type(written) is dict else {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _as_first_read(result: Any) -> Any:
    """AG2 passes on an object's text. If making that uses up an iterator, the first text is the result."""
    with suppress(Exception):  # AG2 will meet the error itself
        if (text := str(result)) != str(result):
            return text
    return result


def _is_handoff(function: Callable[..., Any]) -> bool:
    source = inspect.unwrap(function)
    return getattr(source, "__qualname__", "") == _HANDOFF and source.__module__.startswith("autogen.")


def execute_legacy_code(original: Original, agent: Agent, code_blocks: Iterable[tuple[str, str]]) -> Any:
    turn = turn_of(agent)
    return original(code_blocks) if turn is None else _run_code(turn, list(code_blocks), original)


def execute_code(original: Original, agent: Agent, code_blocks: Iterable[CodeBlock]) -> Any:
    turn = current_turn.get()
    if turn is None or turn.agent is not agent:  # agents can share an executor
        return original(code_blocks)
    given = list(code_blocks)
    proposed = [(block.language, block.code) for block in given]
    results: list[CodeResult] = []

    def run(blocks: Blocks) -> tuple[int, str]:
        results.append(
            original(given if blocks is proposed else [CodeBlock(language=k, code=v) for k, v in blocks])
        )
        return results[0].exit_code, results[0].output

    exit_code, output = _run_code(turn, proposed, run)
    if results and output == results[0].output:
        return results[0]
    return CodeResult(exit_code=exit_code, output=output)


def _run_code(turn: ClassicTurn, blocks: Blocks, run_blocks: Callable[[Blocks], Any]) -> tuple[int, str]:
    exit_code = 1

    async def run(changed: Any) -> tuple[bool, str]:
        nonlocal exit_code
        exit_code, output = run_blocks(blocks if changed is None else _blocks_in(changed))
        return exit_code == 0, output

    # AG2 also runs code from earlier messages, so the last speaker need not be its author.
    source = next((m for m in reversed(turn.messages) if blocks and blocks[0][1] in text_in(m)), {})
    proposer = _set_proposer(turn, _author_of(turn, source), turn.chat)
    payload = {"blocks": [{"language": language, "code": code} for language, code in blocks]}
    action = proposer.identities[0].action("tool_call", CODE_TOOL, payload)
    action.call_id = turn.code_call_id
    succeeded, turn.code_output = run_now(_run_judged(turn.chat.blocking_style, turn, proposer, action, run))
    return (0 if succeeded else exit_code or 1), str(turn.code_output)


def _blocks_in(payload: Any) -> Blocks:
    return [(block["language"], block["code"]) for block in payload["blocks"]]


def as_markdown(payload: Any) -> str | None:
    """Approved code as its author wrote it. None for the arguments of an ordinary tool with the same name."""
    try:
        return "\n".join(f"```{language}\n{code}\n```" for language, code in _blocks_in(payload))
    except (KeyError, TypeError):
        return None
