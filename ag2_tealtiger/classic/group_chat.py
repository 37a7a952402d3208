"""GovernedGroupChat."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

from autogen import Agent, ConversableAgent, GroupChat
from autogen.exception_utils import NoEligibleSpeakerError

from ag2_tealtiger.classic.call_style import ASYNC, SYNC, CallStyle, run_now
from ag2_tealtiger.classic.chats import Chat, current_turn
from ag2_tealtiger.classic.patches import install_for
from ag2_tealtiger.classic.speakers import Selection
from tealtiger.governor import Governor, enforcer_of


@dataclass
class GovernedGroupChat(GroupChat):
    """A Classic `GroupChat` that skips frozen, over-budget and denied speakers."""

    guard: Governor = field(kw_only=True)
    """The guard that governs every member during this chat. They need not be attached."""

    def __post_init__(self) -> None:
        if not isinstance(self.guard, Governor):
            raise TypeError(f"guard must be a TealTigerGuard, not a {type(self.guard).__name__}.")
        super().__post_init__()  # type: ignore[no-untyped-call]
        self._tealtiger_chat = Chat(self.agents, group_guard=enforcer_of(self.guard))
        # The group's copies share this chat, so the patches last as long as any of them does.
        install_for(self._tealtiger_chat)

    def select_speaker(self, last_speaker: Agent, selector: ConversableAgent | None = None) -> Any:
        """Choose the next speaker among those that may speak, or return None if nobody may.

        With no `selector` to ask, the method "auto" takes the next in order.
        """
        return run_now(self._select(SYNC, last_speaker, selector))

    async def a_select_speaker(self, last_speaker: Agent, selector: ConversableAgent | None = None) -> Any:
        """The async form of `select_speaker`."""
        return await self._select(ASYNC, last_speaker, selector)

    async def _select(self, style: CallStyle, last_speaker: Agent, selector: ConversableAgent | None) -> Any:
        turn = current_turn.get()
        if turn is not None and turn.agent is selector:
            return await Selection(style, self, turn.chat, last_speaker, selector).choose()
        chat = copy(self._tealtiger_chat)  # one caller's scope must not stay for the next
        chat.follow_scope()
        try:
            return await Selection(style, self, chat, last_speaker, selector).choose()
        except NoEligibleSpeakerError:
            return None
