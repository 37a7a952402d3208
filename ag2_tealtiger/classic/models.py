"""Model calls: a hold before each request that a provider could bill, and the real cost after it."""

from functools import partial
from typing import Any

from autogen import ConversableAgent
from autogen.oai.client import PlaceHolderClient

from ag2_tealtiger.classic import answers, hosted
from ag2_tealtiger.classic.agents import attached_owner_of, guard_of
from ag2_tealtiger.classic.context import within_limits
from ag2_tealtiger.classic.finding import turn_of
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.providers import Params, request_for
from ag2_tealtiger.classic.stopped_calls import hidden_from
from ag2_tealtiger.classic.turn import Turn, current_turn
from ag2_tealtiger.classic.usage import Meter
from tealtiger.actions import Decision, GovernanceMode, ModelRequest, Outcome, Resumed, Usage
from tealtiger.governor import Governor

Holds = list[tuple[Governor, Decision]]


class _Resumed(Exception):
    def __init__(self, resumed: Resumed) -> None:
        self.resumed = resumed


def create(original: Original, wrapper: Any, **config: Any) -> Any:
    """Takes the place of `OpenAIWrapper.create`."""
    caller = config.get("agent")
    turn = None if isinstance(wrapper, _Overlay) else _turn_for(wrapper, caller)
    if turn is None or not turn.chat.guards:
        return original(wrapper, **config)
    call = _ModelCall(turn, caller)
    while True:
        try:
            return call.attempt(original, wrapper, config)
        except answers.Refused as refused:
            if call.sends_history:
                turn.refusal = str(refused)
            return answers.denied(wrapper, str(refused))
        except _Resumed as resumption:
            for notice in resumption.resumed.notices:
                turn.add_notice(notice)
                config["messages"] = [*config["messages"], {"role": "user", "content": notice}]
            if completion := answers.approved(turn, resumption.resumed):
                return completion


def _turn_for(wrapper: Any, caller: object) -> Turn | None:
    turn = current_turn.get()
    if turn is not None and (turn.internal or turn.summarising):
        return turn
    if isinstance(caller, ConversableAgent) and guard_of(caller):
        return turn_of(caller)
    if turn is None and (owner := attached_owner_of(wrapper)):
        return turn_of(owner)
    return turn


class _ModelCall:
    """One `create`, which may ask several providers in turn, or none if its cache answers."""

    def __init__(self, turn: Turn, caller: object) -> None:
        self.turn = turn
        is_hidden = turn.internal or turn.summarising
        self.is_own_turn = caller in (turn.agent, turn.agent.name) and not is_hidden
        self.sends_history = self.is_own_turn or turn.summarising
        self.parties = turn.chat.parties(turn.agent if self.is_own_turn else turn.payer or turn.agent)
        self.was_sent = False

    def attempt(self, original: Original, wrapper: Any, config: Params) -> Any:
        if config.get("messages"):
            config = {**config, "messages": self._readable(config["messages"])}
        clients = [
            client if isinstance(client, PlaceHolderClient) else self._metered(client, entry)
            for client, entry in zip(wrapper._clients, wrapper._config_list, strict=False)
        ]
        try:
            response = original(_Overlay(wrapper, _clients=clients), **config)
        finally:
            for client in clients:  # AG2 keeps recent clients, which must not keep their chats
                vars(client).pop("create", None)
        if not self.was_sent:
            free = ModelRequest(str(getattr(response, "model", "unknown")), tuple, 1, price_per_1k=(0, 0))
            _settle(self._admit(free), None, "cached")
        return response

    def _readable(self, messages: Any) -> Any:
        turn = self.turn
        for party in self.parties if self.sends_history else ():
            messages = within_limits(turn, party, messages)
            if isinstance(messages, str):
                raise answers.Refused(messages)
        # The agent that chooses a speaker has a chat of its own, but reads the group's messages.
        chat = turn.chat.parent.chat if turn.internal and turn.chat.parent else turn.chat
        return hidden_from(turn.agent, chat, messages)

    def _metered(self, client: Any, entry: Params) -> "_Overlay":
        return _Overlay(client, create=partial(self._send, client, entry))

    def _send(self, client: Any, entry: Params, params: Params) -> Any:
        self.was_sent = True
        for party in self.parties:
            hosted.refuse_unless_safe(party, params)
        if params.get("stream") and self._may_be_withheld():
            params = {key: value for key, value in params.items() if key not in ("stream", "stream_options")}
        request = request_for(entry, params)
        holds, meter = self._admit(request), Meter(client)
        usage = None
        outcome: Outcome = "cancelled"
        try:
            if self.turn.cancelled:  # an async caller gave up while this thread waited
                raise answers.Refused("The turn was cancelled.")
            outcome = "failed"
            response = meter.create(params)
            outcome = "executed"
            usage = meter.usage(response, request.model)
        finally:
            _settle(holds, usage, outcome)
        for party in self.parties:
            hosted.record_use(party, params, response)
        return response

    def _may_be_withheld(self) -> bool:
        """Streamed chunks would be shown before the message is judged."""
        parties = [self.turn.chat.party(guard, self.turn.agent) for guard in self.turn.chat.guards]
        return any(
            party.guard.mode is GovernanceMode.ENFORCE and party.guard.engine.may_withhold("message", name)
            for party in parties
            for name in party.bound_names
        )

    def _admit(self, request: ModelRequest) -> Holds:
        is_on_loop = self.turn.chat.is_async and not self.is_own_turn
        holds: Holds = []
        for party in self.parties:
            action = party.action("model_call")
            action.request, action.resumable = request, self.is_own_turn
            decision = party.guard.decide(action, wait_for_review=not is_on_loop)
            if decision.resumed is not None or not decision.allowed:
                _settle(holds, None, "cancelled")
                self.was_sent = False
                if decision.resumed is not None:
                    raise _Resumed(decision.resumed)
                raise answers.Refused(decision.denial)
            holds.append((party.guard, decision))
        return holds


def _settle(holds: Holds, usage: Usage | None, outcome: Outcome) -> None:
    for guard, decision in holds:
        guard.settle(decision, usage, outcome)


class _Overlay:
    """An object with some attributes replaced for one call. All its state stays in the real one."""

    def __init__(self, real: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)
