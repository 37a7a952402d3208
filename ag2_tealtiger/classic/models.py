"""Model calls: a hold before each request that a provider could bill, and the real cost after it."""

import json
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from autogen import ConversableAgent
from autogen.oai.client import PlaceHolderClient

from ag2_tealtiger.billing import Bill, RequestRefused, pay_for
from ag2_tealtiger.classic import providers, responses
from ag2_tealtiger.classic.arguments import as_text
from ag2_tealtiger.classic.chats import ClassicTurn, bound_agents, current_turn, enclosing_runs, guard_of
from ag2_tealtiger.classic.chunks import governed_chunks
from ag2_tealtiger.classic.judging import Refused, follows_person
from ag2_tealtiger.classic.lookup import turn_of
from ag2_tealtiger.classic.messages import Message
from ag2_tealtiger.classic.offers import screened
from ag2_tealtiger.classic.providers import Params
from ag2_tealtiger.classic.refusals import expects_schema, is_guardrail
from ag2_tealtiger.classic.specs import specs_of
from ag2_tealtiger.classic.tools import CODE_TOOL, as_markdown
from ag2_tealtiger.classic.visibility import readable_by_model
from ag2_tealtiger.patching import Original
from tealtiger.actions import Decision, Outcome, Resumed
from tealtiger.enforcer import Enforcer
from tealtiger.scope import ReplyRefused, Run, current_scope, inside
from tealtiger.usage import ModelRequest

Holds = list[tuple[Enforcer, Decision]]


class _Resumed(Exception):
    def __init__(self, resumed: Resumed) -> None:
        self.resumed = resumed


def create(original: Original, wrapper: Any, **config: Any) -> Any:
    """Takes the place of `OpenAIWrapper.create`."""
    caller = config.get("agent")
    turn = None if isinstance(wrapper, Overlay) else _turn_for(wrapper, caller)
    if turn is None or not turn.chat.guards:
        return original(wrapper, **config)
    # Messages and tools are read here and again by the client, so an iterator would reach it empty.
    config = {key: list(value) if isinstance(value, Iterator) else value for key, value in config.items()}
    call = _ModelCall(turn, caller)
    while True:
        try:
            with inside(current_scope.get(), (*enclosing_runs(), call.run)):
                return call.attempt(original, wrapper, config)
        except Refused as refused:
            # Outside a turn, the caller is about to parse the answer itself.
            if current_turn.get() is None and expects_schema(wrapper, config) and call.run.refusals:
                raise ReplyRefused([*call.run.refusals.values()][-1]) from None
            if call.sends_history:
                turn.refusal = str(refused)
            return _denied(wrapper, str(refused))
        except _Resumed as resumption:
            turn.chat.verdicts.keep_resumed(resumption.resumed)
            for notice in resumption.resumed.notices:
                turn.add_notice(notice)
                config["messages"] = [*config["messages"], {"role": "user", "content": notice}]
            if completion := _approved(turn, resumption.resumed):
                return completion


def _turn_for(wrapper: Any, caller: object) -> ClassicTurn | None:
    turn = current_turn.get()
    if turn is not None and (turn.internal or turn.summarising):
        return turn
    if isinstance(caller, ConversableAgent) and guard_of(caller):
        return turn_of(caller)
    if turn is None:  # AG2 replaces an agent's client whenever its tools change, so there is no index to keep
        for reference in bound_agents.valuerefs():
            if guard_of(agent := reference()) and getattr(agent, "client", None) is wrapper:
                return turn_of(agent)
    return turn


class _ModelCall:
    """One `create`, which may ask several providers in turn, or none if its cache answers."""

    def __init__(self, turn: ClassicTurn, caller: object) -> None:
        self.turn = turn
        is_hidden = turn.internal or turn.summarising
        self.is_own_turn = caller in (turn.agent, turn.agent.name) and not is_hidden
        self.sends_history = self.is_own_turn or turn.summarising
        self.identities = turn.chat.identities(turn.agent if self.is_own_turn else turn.payer or turn.agent)
        self.run = Run()
        self.was_sent = False
        self.may_wait = self.is_own_turn or not turn.chat.is_async
        """AG2 makes its other calls on the event loop, where nothing may wait for a reviewer."""

    def attempt(self, original: Original, wrapper: Any, config: Params) -> Any:
        if self.is_own_turn:
            offered = specs_of(self.turn.agent, self.turn.chat.members, {**config, **wrapper._config_list[0]})
            for identity in self.identities:
                identity.declare(offered)
        config = screened(self.identities, config)
        entries = [screened(self.identities, entry) for entry in wrapper._config_list]
        if messages := config.get("messages"):
            limited = self.identities if self.sends_history else []
            schemas = providers.schema_texts({**config, **entries[0]}) if limited else []
            config = {**config, "messages": readable_by_model(self.turn, limited, messages, schemas)}
        clients = [
            client
            if isinstance(client, PlaceHolderClient)
            else Overlay(client, create=partial(self._send, client, entry))
            for client, entry in zip(wrapper._clients, wrapper._config_list, strict=False)
        ]
        try:
            response = original(Overlay(wrapper, _clients=clients, _config_list=entries), **config)
        finally:
            for client in clients:  # AG2 keeps recent clients, which must not keep their chats
                vars(client).pop("create", None)
        if not self.was_sent:
            free = ModelRequest(str(getattr(response, "model", "unknown")), tuple, 1, price_per_1k=(0, 0))
            _settle(self._admit(free), "cached")
        return response

    def _send(self, client: Any, entry: Params, params: Params) -> Any:
        self.was_sent = True
        for identity in self.identities:
            providers.refuse_unsafe_tools(identity, params)
        create = responses.create_for(self.identities, client, params)
        request = providers.request_for(client, entry, params)
        holds = self._admit(request)
        if self.turn.cancelled:  # an async caller gave up while this thread waited
            _settle(holds, "cancelled")
            raise Refused("The turn was cancelled.")
        if request.provider == "google" and any(call.charge and call.charge.cap for _, call in holds):
            # Vertex's SDK would raise on a reply that we cut.
            params = {**params, "response_validation": False}
        bills = [Bill(guard, call, wait_for_review=self.may_wait) for guard, call in holds]
        try:
            with governed_chunks(self.turn, params, is_reply=self.is_own_turn):
                response = pay_for(
                    bills, partial(create, params), partial(providers.usage_of, client, request.model)
                )
        except RequestRefused as refused:
            raise Refused(refused.decision.denial) from None
        for identity in self.identities:
            providers.record_tool_use(identity, params, response)
        return response

    def _admit(self, request: ModelRequest) -> Holds:
        holds: Holds = []
        for identity in self.identities:
            action = identity.action("model_call")
            action.request, action.resumable = request, self.is_own_turn
            action.follows_person = self.is_own_turn and follows_person(self.turn)
            decision = identity.guard.decide(action, wait_for_review=self.may_wait)
            if decision.resumed is not None or not decision.allowed:
                _settle(holds, "cancelled")
                self.was_sent = False
                raise Refused(decision.denial) if decision.resumed is None else _Resumed(decision.resumed)
            holds.append((identity.guard, decision))
        return holds


def _settle(holds: Holds, outcome: Outcome) -> None:
    for guard, decision in holds:
        guard.settle(decision, None, outcome)


def _denied(wrapper: Any, denial: str) -> Any:
    """An LLMGuardrail expects JSON. One that cannot check must trip."""
    if is_guardrail(wrapper):
        return _completion(json.dumps({"activated": True, "justification": denial}))
    return _completion(denial)


def _approved(turn: ClassicTurn, resumed: Resumed) -> Any:
    """What a reviewer has approved, as the model's answer. None when there are only notices."""
    proposal = approved_proposal(resumed)
    turn.approved_code = proposal["content"] if proposal else None
    if proposal is not None and "tool_calls" in proposal:
        return _completion(proposal)
    text = turn.approved_code or resumed.reply
    return None if text is None else _completion(text)


def approved_proposal(resumed: Resumed) -> Message | None:
    """The approved calls and code, as a message of their agent's."""
    calls, code = [], []
    for call in resumed.calls:
        if call.tool == CODE_TOOL and (markdown := as_markdown(call.arguments)):
            code.append(markdown)
        else:
            function = {"name": call.tool, "arguments": as_text(call.arguments)}
            calls.append({"id": call.call_id, "type": "function", "function": function})
    proposal: Message = {"role": "assistant", "content": "\n".join(code) or None}
    return {**proposal, "tool_calls": calls} if calls else proposal if code else None


def _completion(reply: Message | str) -> Any:
    """Enough of one for each of AG2's readers."""
    message = reply if isinstance(reply, str) else SimpleNamespace(model_dump=lambda: reply)
    return SimpleNamespace(
        message_retrieval_function=lambda _: [message],
        choices=[SimpleNamespace(message=SimpleNamespace(content=reply))],
    )


class Overlay:
    """An object with some attributes replaced. All its state stays in the real one."""

    def __init__(self, real: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)
