"""Model calls: a hold before each request that a provider could bill, and the real cost after it."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from autogen import ConversableAgent
from autogen.oai.client import PlaceHolderClient

from ag2_tealtiger.classic.arguments import as_text
from ag2_tealtiger.classic.chats import Turn, current_turn, guard_of
from ag2_tealtiger.classic.code import CODE_TOOL, as_markdown
from ag2_tealtiger.classic.context import within_limits
from ag2_tealtiger.classic.finding import turn_of
from ag2_tealtiger.classic.providers import Params, hosted_tools, request_for, usage_of
from ag2_tealtiger.classic.texts import Message
from tealtiger.actions import Action, Actor, Decision, GovernanceMode, ModelRequest, Outcome, Resumed, Usage
from tealtiger.governor import Governor

_RUN_ON_THIS_MACHINE = ("shell", "apply_patch", "apply_patch_async")


def create(original: Callable[..., Any], wrapper: Any, **config: Any) -> Any:
    """Takes the place of `OpenAIWrapper.create`."""
    caller, turn = config.get("agent"), current_turn.get()
    if isinstance(caller, ConversableAgent) and guard_of(caller) and not (turn and turn.internal):
        turn = turn_of(caller)
    if turn is None or not turn.chat.guards or isinstance(wrapper, _MeteredWrapper):
        return original(wrapper, **config)
    call = _ModelCall(turn, is_own=caller in (turn.agent, turn.agent.name) and not turn.internal)
    while True:
        try:
            return call.attempt(original, wrapper, config)
        except _Refused as refused:
            if call.is_own:
                turn.refusal = str(refused)
            return _response(_refusal_for(wrapper, str(refused)))
        except _Resumed as resumption:
            for notice in resumption.resumed.notices:
                turn.add_notice(notice)
                config["messages"] = [*config["messages"], {"role": "user", "content": notice}]
            if (reply := _approved_reply(turn, resumption.resumed)) is not None:
                return _response(reply)


class _Refused(Exception):
    """Its text is the denial."""


class _Resumed(Exception):
    def __init__(self, resumed: Resumed) -> None:
        self.resumed = resumed


class _ModelCall:
    """One `create`, which may ask several providers in turn, or none if its cache answers."""

    def __init__(self, turn: Turn, *, is_own: bool) -> None:
        self.turn, self.is_own = turn, is_own
        payer = turn.agent if is_own else turn.payer or turn.agent
        self.panel = [(guard, turn.chat.actor(guard, payer)) for guard in turn.chat.guards_of(payer)]
        self.was_sent = False

    def attempt(self, original: Callable[..., Any], wrapper: Any, config: Params) -> Any:
        turn = self.turn
        if config.get("messages") and (self.is_own or (turn.internal and turn.payer is None)):
            for guard, actor in self.panel:
                messages = within_limits(turn, guard, actor, config["messages"])
                if isinstance(messages, str):
                    raise _Refused(messages)
                config = {**config, "messages": messages}
        response = original(_MeteredWrapper(wrapper, self), **config)
        if not self.was_sent:
            free = ModelRequest(str(getattr(response, "model", "unknown")), tuple, 1, price_per_1k=(0, 0))
            _settle(self._admit(free), None, "cached")
        return response

    def send(self, client: Any, config: Params, params: Params) -> Any:
        self.was_sent = True
        for guard, actor in self.panel:
            if guard.mode is GovernanceMode.ENFORCE:
                _refuse_hosted_tools(guard, actor, params)
        if params.get("stream") and self._may_be_withheld():
            params = {key: value for key, value in params.items() if key not in ("stream", "stream_options")}
        request = request_for(config, params)
        holds = self._admit(request)
        usage = None
        outcome: Outcome = "cancelled"
        try:
            if self.turn.cancelled:  # an async caller gave up while this thread waited
                raise _Refused("The turn was cancelled.")
            outcome = "failed"
            response = client.create(params)
            outcome = "executed"
            usage = usage_of(client, response, request.model)
            return response
        finally:
            _settle(holds, usage, outcome)

    def _may_be_withheld(self) -> bool:
        """Streamed chunks would be shown before the message is judged."""
        return any(
            guard.mode is GovernanceMode.ENFORCE
            and guard.engine.may_withhold("message", self.turn.agent.name)
            for guard in self.turn.chat.guards
        )

    def _admit(self, request: ModelRequest) -> list[tuple[Governor, Decision]]:
        holds: list[tuple[Governor, Decision]] = []
        for guard, actor in self.panel:
            decision = guard.decide(Action("model_call", actor, request=request, resumable=self.is_own))
            if decision.resumed is not None or not decision.allowed:
                _settle(holds, None, "cancelled")
                self.was_sent = False
                raise _Refused(decision.denial) if decision.resumed is None else _Resumed(decision.resumed)
            holds.append((guard, decision))
        return holds


def _settle(holds: list[tuple[Governor, Decision]], usage: Usage | None, outcome: Outcome) -> None:
    for guard, decision in holds:
        guard.settle(decision, usage, outcome)


def _refuse_hosted_tools(guard: Governor, actor: Actor, params: Params) -> None:
    engine = guard.engine
    for tool in hosted_tools(params):
        is_local = tool in _RUN_ON_THIS_MACHINE and engine.may_withhold("tool_call", actor.agent, tool)
        if is_local or engine.needs_to_see(actor.agent, tool):
            reason = (
                "The model's client would run this tool out of a policy's reach. Remove it from llm_config."
            )
            raise _Refused(
                guard.note(actor, "model_call", "TOOL_NOT_ALLOWED", reason, denied=True, tool=tool)
            )


class _MeteredWrapper:
    """An OpenAIWrapper whose clients are metered for one call. All its state stays in the real one."""

    def __init__(self, wrapper: Any, call: _ModelCall) -> None:
        clients = [
            client if isinstance(client, PlaceHolderClient) else _MeteredClient(client, config, call)
            for client, config in zip(wrapper._clients, wrapper._config_list, strict=False)
        ]
        vars(self).update(_wrapper=wrapper, _clients=clients)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapper, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapper, name, value)


class _MeteredClient:
    def __init__(self, client: Any, config: Params, call: _ModelCall) -> None:
        self._client, self._config, self._call = client, config, call

    def create(self, params: Params) -> Any:
        return self._call.send(self._client, self._config, params)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def _approved_reply(turn: Turn, resumed: Resumed) -> Message | str | None:
    calls, code = [], []
    for call in resumed.calls:
        if call.tool == CODE_TOOL and (markdown := as_markdown(call.arguments)):
            code.append(markdown)
            continue
        function = {"name": call.tool, "arguments": as_text(call.arguments)}
        calls.append({"id": call.call_id, "type": "function", "function": function})
    turn.approved_code = "\n".join(code) or None
    if calls:
        return {"role": "assistant", "content": turn.approved_code, "tool_calls": calls}
    return turn.approved_code or resumed.reply


def _refusal_for(wrapper: Any, denial: str) -> str:
    """An LLMGuardrail expects JSON. One that cannot check must trip."""
    expected = wrapper._config_list[0].get("response_format")
    if getattr(expected, "__module__", None) == "autogen.agentchat.group.guardrails":
        return json.dumps({"activated": True, "justification": denial})
    return denial


def _response(reply: Message | str) -> Any:
    """Enough of a completion for each of AG2's readers."""
    message = reply if isinstance(reply, str) else SimpleNamespace(model_dump=lambda: reply)
    return SimpleNamespace(
        message_retrieval_function=lambda _: [message],
        choices=[SimpleNamespace(message=SimpleNamespace(content=reply))],
    )
