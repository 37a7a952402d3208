"""Chooses a group's next speaker as AG2 would, passing over those who may not speak."""

import random
from collections.abc import Awaitable, Callable
from copy import copy
from functools import partial
from typing import Any

from autogen import GroupChat
from autogen.agentchat.group.group_tool_executor import GroupToolExecutor
from autogen.agentchat.group.targets.transition_utils import __AGENT_WRAPPER_PREFIX__
from autogen.exception_utils import NoEligibleSpeakerError

from ag2_tealtiger.classic.agents import Agent, name_of
from ag2_tealtiger.classic.call_style import CallStyle
from ag2_tealtiger.classic.chats import Chat, ClassicTurn, current_turn, during, guard_of
from ag2_tealtiger.classic.messages import calls_in, text_in
from ag2_tealtiger.patching import Original
from tealtiger.actions import Decision

_PATTERN_USER = "_User"


class Selection:
    """One choice of a speaker. `selector` is the manager, if there is one."""

    def __init__(self, style: CallStyle, group: Any, chat: Chat, last: Agent, selector: Agent) -> None:
        self.style, self.group, self.chat, self.last, self.selector = style, group, chat, last, selector
        self.denied: dict[Agent, Decision] = {}
        self.last_message = group.messages[-1] if group.messages else None
        self.open_calls = [call.get("name", "") for call in calls_in(self.last_message)]

    async def choose(self) -> Agent:
        """Raises NoEligibleSpeakerError when nobody is left."""
        group = self.group
        if self.selector is None and group.speaker_selection_method == "auto":
            group = copy(group)
            group.speaker_selection_method = "round_robin"
        choice, candidates, messages = group._prepare_and_select_agents(self.last)
        if choice is None and messages is not None and self.selector is not None:
            speaker = await self._ask_model(candidates, messages)
        else:
            speaker = await self._first_allowed(choice or group.next_agent(self.last, candidates), candidates)
        return speaker or await self._with_nobody_left()

    async def review(self, choose: Callable[[], Awaitable[Agent]]) -> Agent:
        """For a group that overrides `select_speaker`: its choice stands, if that agent may speak."""
        with during(ClassicTurn(self.selector, self.chat, internal=True)):
            choice = await choose()
        return choice and (await self._first_allowed(choice, None) or await self._with_nobody_left())

    async def _may_speak(self, agent: Agent) -> bool:
        if _is_plumbing(agent):
            return True
        if self.denied and agent is self.last and self.last_message and not text_in(self.last_message):
            return False  # a user's proxy would go on saying nothing to itself until the last round
        for identity in self.chat.identities(agent):
            action = identity.action("speaker")
            action.recipient = self.last and name_of(self.last)
            decision = await self.style.decide(identity.guard, action)
            if not decision.allowed:
                self.denied[agent] = decision
                return False
        return True

    async def _first_allowed(self, choice: Agent, candidates: list[Agent] | None) -> Agent:
        if await self._may_speak(choice):
            return choice
        for agent in self._stand_ins(choice, candidates):
            if await self._may_speak(agent):
                return agent
        return None

    def _stand_ins(self, choice: Agent, candidates: list[Agent] | None) -> list[Agent]:
        group = self.group
        # AG2 applies none of its rules to the choice of a function or an override.
        if candidates is None or callable(group.speaker_selection_method):
            candidates = group.allowed_speaker_transitions_dict.get(self.last, candidates or group.agents)
            candidates = [agent for agent in candidates if self._can_stand_in(agent)]
            if candidates:
                candidates = group._apply_eligibility_policies(candidates, self.last, len(group.messages))
        start = group.agents.index(choice) if choice in group.agents else 0
        eligible = set(candidates) - {choice}
        others = [agent for agent in group.agents[start:] + group.agents[:start] if agent in eligible]
        if group.speaker_selection_method == "random":
            random.shuffle(others)
        return others

    def _can_stand_in(self, agent: Agent) -> bool:
        is_pattern = isinstance(self.group.agents[0], GroupToolExecutor)
        if is_pattern and agent is self.last and not hasattr(agent, "_group_is_established"):
            return False  # a pattern's user cannot follow itself
        return not _is_plumbing(agent) and agent.can_execute_function(self.open_calls)

    async def _ask_model(self, candidates: list[Agent], messages: list[Any]) -> Agent:
        """Only those who may speak are offered, so no model call is wasted on the rest."""
        allowed = [a for a in sorted(candidates, key=lambda a: a is self.last) if await self._may_speak(a)]
        offered = [agent for agent in candidates if agent in allowed]
        if self.denied and len(real := [agent for agent in offered if not _is_plumbing(agent)]) < 2:
            return real[0] if real else None
        ask = self.group._auto_select_speaker if self.style.blocking else self.group.a_auto_select_speaker
        with during(ClassicTurn(self.selector, self.chat, internal=True)):
            return await self.style.result_of(ask(self.last, self.selector, messages, offered))

    async def _with_nobody_left(self) -> Agent:
        if self.selector is not None and self.open_calls and self.denied:
            # A call must not be left open, so its executor gets a turn in which it can only deny.
            executor, decision = next(iter(self.denied.items()))
            if not decision.actor_is_frozen:
                self.chat.barred[executor] = decision.reason_codes[0]
            return executor
        guard = self.chat.guards[0]
        actor = self.chat.actor(guard, self.selector or self.last or self.group.agents[0])
        reason = "Every candidate is frozen, over budget or denied by a policy."
        note = partial(guard.note, denied=True)
        await self.style.use_store(guard, note, actor, "speaker", "ALL_SPEAKERS_DENIED", reason)
        raise NoEligibleSpeakerError(reason)


def _is_plumbing(agent: Agent) -> bool:
    """One of the agents that a pattern adds. What they do on behalf of others is judged as such."""
    is_named_so = agent.name == _PATTERN_USER or name_of(agent).startswith(__AGENT_WRAPPER_PREFIX__)
    return isinstance(agent, GroupToolExecutor) or (is_named_so and guard_of(agent) is None)


async def select(
    style: CallStyle, original: Original, group: Any, last_speaker: Agent, selector: Agent
) -> Agent:
    """Takes the place of `select_speaker` on any group that has a governed member."""
    turn = current_turn.get()
    if turn is None or turn.agent is not selector:
        return await style.result_of(original(last_speaker, selector))
    selection = Selection(style, group, turn.chat, last_speaker, selector)
    if getattr(original, "__func__", None) in (GroupChat.select_speaker, GroupChat.a_select_speaker):
        return await selection.choose()
    return await selection.review(lambda: style.result_of(original(last_speaker, selector)))
