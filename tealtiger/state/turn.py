"""The step before a model request: take in new messages, drop what must go, and say what is sent."""

from collections.abc import Callable, Sequence
from itertools import compress, count

from msgspec.structs import replace

from tealtiger.actions import Actor, GovernanceMode, Violation
from tealtiger.ledger.control import freeze_of
from tealtiger.ledger.store import Transaction
from tealtiger.state import notes, trail
from tealtiger.state.config import Rules
from tealtiger.state.exposure import record_standing, standing_of
from tealtiger.state.intake import Intake, tokens_of
from tealtiger.state.items import Item, View
from tealtiger.state.records import Entry, Standing, Taint, worst
from tealtiger.state.tables import CONTEXTS, Book, conversation_context
from tealtiger.state.transcript import Transcript
from tealtiger.state.window import Window, parted, pinned_places


class Turn:
    """One attempt at the step."""

    def __init__(
        self,
        rules: Rules,
        clean: Callable[[str], str],
        actor: Actor,
        items: Sequence[Item],
        known: Transcript | None,
        tx: Transaction,
    ) -> None:
        self._rules, self._clean, self._actor, self._tx = rules, clean, actor, tx
        name = conversation_context(actor)
        if known is None:
            tx.fetch(CONTEXTS, name)
        self._book = Book(tx, name)
        self.transcript = (known or Transcript()).caught_up(self._book)
        """After `run`, what to remember for the next turn."""
        self._prompt = {place: item for place, item in enumerate(items) if item.role == "system"}
        self._history = [item for item in items if item.role != "system"]
        self._pinned = pinned_places(self._history)
        self._live = dict(self.transcript.live)
        self._numbers: list[int] = []
        self._new: dict[int, Entry] = {}

    def run(self) -> View:
        if freeze_of(self._tx, self._actor.agent):
            return self._refuse(trail.frozen(self._actor.agent), binding=True)
        intake = self._take_in()
        pinned = {self._numbers[place] for place in self._pinned}
        self._drop_expired(pinned)
        shared = notes.shared_with(self._tx, self._actor)
        own = notes.with_text(self._tx.store, self._live.values())
        window = Window(self._rules, self._history, self._numbers, pinned, shared, notes.understated(own))
        fixed = self._fixed_tokens() + (notes.heading_tokens() if shared or own else 0)
        leaving = window.fit(self._live, fixed)
        if isinstance(leaving, Violation):
            self._refuse_newcomers(window, fixed)
            self._save(min(fixed, self._book.header.untracked), worst([intake.read, intake.arrived]))
            return self._refuse(leaving, binding=self._enforcing)
        self._evict(leaving)
        left_out = set(map(id, leaving))
        shared = [entry for entry in shared if id(entry) not in left_out]
        own = [entry for entry in own if entry.number in self._live]
        fixed += sum(entry.tokens for entry in shared) + sum(notes.understated(own).values())
        self._save(fixed, self._held(intake, pinned, shared))
        return View(None, self._kept(pinned), notes.message(shared + own)) if self._enforcing else View()

    @property
    def _enforcing(self) -> bool:
        return self._tx.store.mode is GovernanceMode.ENFORCE

    def _take_in(self) -> Intake:
        transcript, book = self.transcript, self._book
        digests = transcript.digests_of(book, self._history)
        continued = transcript.continues_with(digests)
        if continued:
            known = len(transcript.numbers)
            numbers = transcript.numbers + [0] * (len(digests) - known)
        else:
            known, numbers = 0, transcript.align(digests)
        intake = Intake(self._rules, self._clean, book, self._actor, rewritten=not continued)
        for place in range(known, len(numbers)):
            if not numbers[place]:
                entry = intake.entry(self._history[place], digests[place], self._written_at(place))
                numbers[place] = entry.number
                self._new[entry.number] = self._live[entry.number] = entry
        self._numbers = numbers
        return intake

    def _written_at(self, place: int) -> int:
        """The agent's last reply is first seen now, but it is as old as the request that it answered."""
        item = self._history[place]
        is_reply = item.role == "assistant" and item.author is None and not self._new
        last_request = self._book.header.last_request
        return last_request if is_reply and last_request and place not in self._pinned else self._tx.now

    def _drop_expired(self, pinned: set[int]) -> None:
        now = self._tx.now
        self._evict([entry for entry in self._live.values() if entry.expires_at <= now])
        for number in parted(self._history, self._numbers, self._live) - pinned:
            del self._live[number]

    def _evict(self, entries: list[Entry]) -> None:
        for entry in entries:
            if self._live.get(entry.number) is entry:
                del self._live[entry.number]

    def _fixed_tokens(self) -> int:
        """What is sent although no entry accounts for it."""
        lapsed = [self._history[place] for place in self._pinned if self._numbers[place] not in self._live]
        return sum(map(tokens_of, [*self._prompt.values(), *lapsed]))

    def _refuse_newcomers(self, window: Window, fixed: int) -> None:
        """Pinned ones never enter, so the chat can go on with something smaller. Others do if they fit."""
        self._evict([entry for number, entry in self._new.items() if number in window.pinned])
        leaving = replace(window, shared=[]).fit(self._live, fixed)
        self._evict(list(self._new.values()) if isinstance(leaving, Violation) else leaving)

    def _held(self, intake: Intake, pinned: set[int], shared: list[Entry]) -> Taint | None:
        taints = [entry.taint for entry in (*self._live.values(), *shared)]
        if not self._enforcing or not all(number in self._live for number in pinned):
            # The request holds more than the live entries.
            taints += [intake.read, standing_of(self._tx, self._actor).ever]
        return worst([*taints, intake.arrived])

    def _save(self, untracked: int, held: Taint | None) -> None:
        book, rules, before = self._book, self._rules, self.transcript.live
        added = [entry for number, entry in self._new.items() if number in self._live]
        dropped = [before[number] for number in sorted(before.keys() - self._live.keys())]
        for entry in dropped:
            book.drop(entry)
        for entry in added:
            book.put(entry)
        book.change(
            untracked=untracked,
            max_tokens=rules.max_tokens,
            warning_threshold=rules.warning_threshold,
            last_request=self._tx.now,
        )
        book.keep_conversation()
        book.save()
        seen = {number: entry.content_hash for number, entry in self._new.items()}
        self.transcript = self.transcript.extended(book, seen, self._live)
        ever = standing_of(self._tx, self._actor).ever
        record_standing(self._tx, self._actor, Standing(held, None, ever, wired=True))
        if added or dropped:
            self._log(added, dropped)

    def _log(self, added: list[Entry], dropped: list[Entry]) -> None:
        sources = {entry.id: entry.source for entry in added[: trail.MAX_IDS_LOGGED]}
        details = {"context": self._book.name, "added": sources, "added_count": len(added)}
        evicted = [entry.id if entry.content is None else self._clean(entry.id) for entry in dropped]
        self._tx.log(trail.change_row(self._actor, "CONTEXT_TURN", self._book.header, evicted, details))

    def _kept(self, pinned: set[int]) -> list[int] | None:
        sent = list(map(pinned.union(self._live).__contains__, self._numbers))
        for place in self._prompt:
            sent.insert(place, True)
        return None if all(sent) else list(compress(count(), sent))

    def _refuse(self, why: Violation, *, binding: bool) -> View:
        row = trail.refusal_row(self._actor, why, {"context": self._book.name}, binding=binding)
        self._tx.log(row)
        return View(trail.refused(row, why)) if binding else View()
