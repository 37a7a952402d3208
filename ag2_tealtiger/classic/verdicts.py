"""Remembers what a chat's guards have decided, so that no text is judged or recorded twice."""

from collections.abc import Iterable

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.messages import Message, text_in
from ag2_tealtiger.standing import Standing, standings_in
from tealtiger.actions import Resumed
from tealtiger.cache import BoundedCache
from tealtiger.enforcer import Enforcer

MAX_STANDINGS = 10_000


class Verdicts:
    """What a chat's guards have decided. It is dropped when one of them gets a new engine or mode."""

    def __init__(self, guards: Iterable[Enforcer], earlier: "Verdicts | None" = None) -> None:
        self.policy_sets = {guard: guard.policy_set for guard in guards}
        self.guards = distinct(self.policy_sets)
        self.follow_a_change = earlier is not None
        self.standings: BoundedCache[int, Standing] = (
            earlier.standings if earlier else BoundedCache(MAX_STANDINGS)
        )
        """By its hash: each text that a reviewer approved or the guard wrote. It outlasts such a change."""
        self.known: dict[str, str] = {"": "", "None": "None"}
        """Each text that has been judged, and what stands for it. A group turns no content into "None"."""
        self.checked: dict[object, list[Message]] = {}
        """By the owner of a history: its start, as far as it has been checked."""
        self.private_to: dict[tuple[str | None, str], Agent] = {}
        """By a call's id and arguments: the only agent whose model may read them, or None if any may."""
        self.judged_elsewhere = False
        """The chat is served to a caller whose guard judges the messages by the same rules."""

    def know(self, text: str) -> None:
        """It has been judged, or the guard wrote it."""
        self.known[text] = text

    def forget_replacements(self) -> None:
        """For a chat that goes on under other names, where its placeholders stand for nothing."""
        self.known = {text: text for text, judged in self.known.items() if text == judged}

    def know_results(self, reply: Message) -> None:
        """These were judged as results, so they are not judged again in either form that AG2 gives them."""
        for part in reply.get("tool_responses") or [reply]:
            self.know(text_in(part))
            self.know(str(part.get("content")))

    def keep(self, text: str, standing: Standing | None) -> None:
        if standing is not None:
            self.standings.put(hash(text), standing)

    def keep_resumed(self, resumed: Resumed) -> None:
        for text, standing in standings_in(resumed):
            self.keep(text, standing)

    def standing_of(self, text: str) -> Standing | None:
        return self.standings.get(hash(text))

    def is_known(self, text: str) -> bool:
        return self.known.get(text) == text


def distinct(guards: Iterable[Enforcer | None]) -> list[Enforcer]:
    """Guards with the same store, mode and policies would record and charge everything twice."""
    kept: list[Enforcer] = []
    for guard in guards:
        if guard is not None and not any(other is guard or _are_twins(other, guard) for other in kept):
            kept.append(guard)
    return kept


def _are_twins(one: Enforcer, other: Enforcer) -> bool:
    is_shared_by_url = one.settings.backend != "memory://" and not one.store.backend.in_process
    same_store = is_shared_by_url or one.store.backend is other.store.backend
    rules = [(guard.settings, guard.mode, guard.engine.digest) for guard in (one, other)]
    return same_store and rules[0] == rules[1]
