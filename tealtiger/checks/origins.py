"""The check behind `require_origin`, and the recording of where a conversation's values came from."""

import json
from collections.abc import Iterable
from functools import cache, cached_property

from tealtiger.actions import Action, Decision, Violation
from tealtiger.checks.context.records import IDLE_MS, VERIFIED
from tealtiger.checks.context.taint import recognise, taint_below
from tealtiger.checks.conversations import keep, note_nesting, outermost_key
from tealtiger.checks.origin_records import FOUND, SAID, SIGHTED, SIGHTINGS, Count, Hashes, Sighting
from tealtiger.policies.arguments import texts_in
from tealtiger.policies.context import Rules
from tealtiger.policies.origins import MAX_WORDS, USER, Demand, Origin, RequireOrigin
from tealtiger.policies.result_text import as_data
from tealtiger.policies.terms import is_mark, terms_of
from tealtiger.store.tables import DAY_MS, Table
from tealtiger.store.transaction import Transaction

MAX_TERMS = 20_000
"""Of a conversation's user, and again of its origins. The oldest give way."""
MAX_CHARACTERS = 40_000
"""Of one message or result. Of a longer one, the start and the end are read."""
MAX_SIGHTINGS = 128
_MAX_SIGHTED = 2000
_MAX_REPORTED = 5
_WIDTH = 13
"""Of a hash: twelve digits and a full stop, so that a search for a run of them cannot start inside one."""
_BREAK = "." * _WIDTH


class _Conversation:
    def __init__(self, tx: Transaction, action: Action) -> None:
        self._tx, self._actor = tx, action.actor
        self._key = key = outermost_key(tx, action.actor)
        self._hash = cache(lambda text: f"{tx.keyed_hash(f'{key}{text!a}'.encode())[: _WIDTH - 1]}.")

    def _stored(self, table: Table[Hashes]) -> str:
        record = self._tx.get(table, self._key)
        return record.hashes if record else ""

    def _append(self, table: Table[Hashes], hashes: str) -> None:
        if hashes := (self._stored(table) + hashes)[-MAX_TERMS * _WIDTH :]:
            keep(self._tx, table, self._key, Hashes(hashes), self._actor)

    def add_said(self, texts: Iterable[str]) -> None:
        said = ("".join(map(self._hash, terms_of(part))) for text in texts for part in _ends_of(text))
        self._append(SAID, "".join(hashes + _BREAK for hashes in said))
        self._append(FOUND, "")  # A conversation that goes on must not outlive it.

    def user_said(self, terms: list[str]) -> bool:
        return not all(map(is_mark, terms)) and "".join(map(self._hash, terms)) in self._stored(SAID)

    @cached_property
    def _found(self) -> set[str]:
        hashes = self._stored(FOUND)
        return {hashes[start : start + _WIDTH] for start in range(0, len(hashes), _WIDTH)}

    def _found_hash(self, origin: Origin, is_word: bool, terms: list[str]) -> str:
        return self._hash(f" {origin.id} {is_word} {' '.join(terms)}")

    def add_found(self, origin: Origin, values: Iterable[object]) -> None:
        hashes = []
        for terms in filter(None, map(terms_of, values)):
            hashes.append(self._found_hash(origin, False, terms))
            if origin.gives_words:
                hashes += [self._found_hash(origin, True, [term]) for term in terms]
        if news := [each for each in dict.fromkeys(hashes) if each not in self._found]:
            self._append(FOUND, "".join(news))

    def has_found(self, origin: Origin, demand: Demand) -> bool:
        return self._found_hash(origin, demand.kind == "word", demand.terms) in self._found

    def add_sighting(self, place: str, texts: Iterable[str]) -> None:
        terms = {term: None for part in _ends_of("\n".join(dict.fromkeys(texts))) for term in terms_of(part)}
        # Plain words give way first, since a destination is seldom one.
        if hashes := "".join(map(self._hash, sorted(terms, key=str.isalpha)[:_MAX_SIGHTED])):
            number = (self._tx.get(SIGHTED, self._key) or Count()).count
            keep(self._tx, SIGHTED, self._key, Count(number + 1), self._actor)
            # The slot is overwritten unread. The writes of one day share their reminder.
            key, due = f"{self._key}{number % MAX_SIGHTINGS}", self._tx.now // DAY_MS * DAY_MS + 2 * IDLE_MS
            self._tx.put(
                SIGHTINGS, key, Sighting(number, place, hashes, expires_at=due, labels=self._actor.labels)
            )
            self._tx.expire(SIGHTINGS, key, due)

    @cached_property
    def _sightings(self) -> list[Sighting]:
        count = min((self._tx.get(SIGHTED, self._key) or Count()).count, MAX_SIGHTINGS)
        stored = self._tx.store.read(SIGHTINGS, [f"{self._key}{slot}" for slot in range(count)])
        return sorted(stored, key=lambda sighting: sighting.number)

    def first_seen(self, terms: list[str]) -> str | None:
        hashes = set(map(self._hash, terms))
        holding = (seen for seen in self._sightings if all(each in seen.hashes for each in hashes))
        return next((seen.place for seen in holding), None)


def _ends_of(text: str) -> list[str]:
    """Cut at a line's end or after a word, so that no part of a value comes to look whole."""
    if len(text) <= MAX_CHARACTERS:
        return [text]
    head, tail = text[: MAX_CHARACTERS // 2], text[-MAX_CHARACTERS // 2 :]
    head_words, tail_words = head.split(), tail.split()
    while head_words and not head_words.pop().isalpha():
        pass
    start = next((place for place, word in enumerate(tail_words) if word.isalpha()), len(tail_words))
    return [" ".join(head_words), " ".join(tail_words[start + 1 :])]


class OriginCheck:
    def __init__(self, policy: RequireOrigin, rules: Rules) -> None:
        self.id = policy.id
        self._policy, self._origins, self._clean = policy, rules.origins, rules.clean

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> list[Violation]:
        # With no fingerprint, the arguments could not be read, and the engine has objected.
        if not fingerprint or taint_below(tx, action.actor, VERIFIED) is None:
            return []
        policy, conversation = self._policy, _Conversation(tx, action)
        violations = []
        if policy.user_said and not any(conversation.user_said(terms_of(each)) for each in policy.user_said):
            reason = f"The user has not asked for this, by any of the words: {', '.join(policy.user_said)}."
            violations.append(policy.violation("NOT_REQUESTED", reason, 85))
        lacking: dict[tuple[str, str], Demand] = {}
        for demand in policy.demands(action.payload):
            if (demand.argument, demand.kind) not in lacking and not self._is_met(demand, conversation):
                lacking[demand.argument, demand.kind] = demand
        for demand in list(lacking.values())[:_MAX_REPORTED]:
            violations.append(policy.violation("ORIGIN_UNKNOWN", self._reason(demand, conversation), 85))
        return violations

    def _is_met(self, demand: Demand, conversation: _Conversation) -> bool:
        return any(
            conversation.user_said(demand.terms)
            if name == USER
            else conversation.has_found(self._origins[name], demand)
            for name in demand.origins
        )

    def _reason(self, demand: Demand, conversation: _Conversation) -> str:
        argument = f"Argument {self._clean(demand.argument)!r}"
        if demand.kind == "word" and not demand.terms:
            return f"{argument} must be a text of 1 to {MAX_WORDS} words."
        place = conversation.first_seen(demand.terms) if demand.terms else None
        seen = f"It first appeared in {place}." if place else "No result or message on record holds it."
        return f"{argument} has a {demand.kind} that is not from {' or '.join(demand.origins)}. {seen}"

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        """`OriginRecorder` does that, for every message and result."""


class OriginRecorder:
    """Made for one decision. It reads the text as it was before any redaction or placeholder."""

    id = "origins"

    def __init__(self, rules: Rules, encoded: bytes, decision: Decision) -> None:
        self._origins, self._clean = rules.origins, rules.clean
        self._encoded, self._decision = encoded, decision

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> None:
        return None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        action = self._decision.subject
        note_nesting(tx, action.actor)
        if not (self._decision.allowed and self._encoded and action.kind in ("message", "tool_result")):
            return
        payload = json.loads(self._encoded)  # The program's own objects may not bear a second reading.
        if action.kind == "tool_result":
            payload = as_data(payload)
        conversation, texts = _Conversation(tx, action), list(texts_in(payload))
        own = [] if action.kind == "tool_result" else _persons_words(tx, action, texts)
        if own and self._decision.modified and _repeats_an_agent(tx, self._decision.payload):
            own = []
        if own:
            conversation.add_said(own)
        if own != texts:
            conversation.add_sighting(self._place(action), texts)
        # A result with no call came with a history, where anyone may have written it.
        if action.call is not None and action.outcome == "executed":
            for origin in self._origins.values():
                conversation.add_found(origin, origin.values(action.tool, action.call.payload, payload))

    def _place(self, action: Action) -> str:
        agent = self._clean(action.actor.agent)
        if action.kind == "tool_result":
            place = f"a result of {self._clean(action.tool or '')!r}, read by {agent!r}"
        elif action.actor.role == "user" or action.from_person:
            place = f"a message of {agent!r} that a person is not known to have written"
        else:
            place = f"a message of {agent!r}"
        return (
            f"{place}, in an earlier history" if action.recalled else f"{place}, in turn {action.actor.turn}"
        )


def _repeats_an_agent(tx: Transaction, hidden: object) -> bool:
    """A reply is marked with its placeholders, and may have been revealed before it was passed on."""
    return any(recognise(tx, None, text) for text in texts_in(hidden))


def _persons_words(tx: Transaction, action: Action, texts: list[str]) -> list[str]:
    if action.persons_words is not None:
        texts = [action.persons_words]
    elif not action.from_person:
        return []
    # A program may hand one agent's reply to the next as if a user had written it.
    return [text for text in texts if text and recognise(tx, None, text) is None]
