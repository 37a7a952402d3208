"""The step before a model request: take in new messages, drop what must go, and say what is sent."""

from collections.abc import Sequence
from itertools import compress, count

from msgspec.structs import replace

from tealtiger.actions import Actor, Violation
from tealtiger.checks.context import audit_rows
from tealtiger.checks.context.fitting import (
    Contents,
    context_message,
    entries_with_text,
    heading_tokens,
    outside_entries,
    parted,
    pinned_places,
    tokens_sent,
)
from tealtiger.checks.context.records import Entry, Reading, Taint, worst
from tealtiger.checks.context.tables import (
    CONTEXTS,
    LATEST,
    ContextEditor,
    conversation_context,
    labels_id,
    session_path,
    standing_contexts,
)
from tealtiger.checks.context.taint import join_other_users, reading_of, record_reading
from tealtiger.checks.context.transcript import NewMessages, Transcript
from tealtiger.checks.freezes import frozen_objection
from tealtiger.items import Item, View, tokens_of
from tealtiger.policies.context import Rules
from tealtiger.store.transaction import Transaction


class RequestFilter:
    """Made for one run of the step."""

    def __init__(
        self,
        rules: Rules,
        actor: Actor,
        items: Sequence[Item],
        known: Transcript | None,
        tx: Transaction,
        enforcing: bool,
    ) -> None:
        self._enforcing = enforcing
        self._rules, self._actor, self._tx = rules, actor, tx
        name = conversation_context(actor)
        if known is None:
            tx.fetch(CONTEXTS, name)
        self._editor = ContextEditor(tx, name)
        self.transcript = (known or Transcript()).caught_up(self._editor)
        """After `run`, what to remember for the next turn."""
        self._prompt = {place: item for place, item in enumerate(items) if item.role == "system"}
        self._history = [item for item in items if item.role != "system"]
        self._pinned = pinned_places(self._history)
        self._live = dict(self.transcript.live)
        self._numbers: list[int] = []
        self._new: dict[int, Entry] = {}

    def run(self) -> View:
        if frozen := frozen_objection(self._tx, self._actor):
            return self._refuse(frozen, binding=True)
        arrivals = self._take_in()
        pinned = {self._numbers[place] for place in self._pinned}
        self._drop_expired(pinned)
        outside = outside_entries(self._tx, self._actor)
        own = entries_with_text(self._tx.store, self._live.values())
        request = Contents(self._rules, self._history, self._numbers, pinned, outside, own)
        fixed = self._fixed_tokens() + (heading_tokens() if outside or own else 0)
        leaving = request.fit(self._live, fixed)
        if isinstance(leaving, Violation):
            self._refuse_newcomers(request, fixed)
            self._editor.change(untracked=min(fixed, self._editor.header.untracked), borrowed=0)
            self._save(worst([arrivals.read, arrivals.arrived]))
            return self._refuse(leaving, binding=self._enforcing)
        self._evict(leaving)
        left_out = set(map(id, leaving))
        outside = [entry for entry in outside if id(entry) not in left_out]
        own = [entry for entry in own if entry.number in self._live]
        self._count_untracked(fixed, outside, own)
        self._save(self._held(arrivals, pinned, outside))
        if not self._enforcing:
            return View()
        return View(None, self._kept(pinned), context_message(outside + own))

    def _take_in(self) -> NewMessages:
        transcript, editor = self.transcript, self._editor
        digests = transcript.digests_of(editor, self._history)
        continued = transcript.continues_with(digests)
        if continued:
            known = len(transcript.numbers)
            numbers = transcript.numbers + [0] * (len(digests) - known)
        else:
            known, numbers = 0, transcript.align(digests)
        if self._brings_history(numbers, known):
            join_other_users(self._tx, self._actor)
        arrivals = NewMessages(self._rules, editor, self._actor, rewritten=not continued)
        if (last := reading_of(self._tx, self._actor)).labels_id != labels_id(self._actor):
            # What it read under those labels is in another context, and may still be in this history.
            arrivals.arrived = worst([arrivals.arrived, last.held])
        for place in range(known, len(numbers)):
            if not numbers[place]:
                entry = arrivals.entry(self._history[place], digests[place], self._written_at(place))
                numbers[place] = entry.number
                self._new[entry.number] = self._live[entry.number] = entry
        self._numbers = numbers
        return arrivals

    def _brings_history(self, numbers: list[int], known: int) -> bool:
        """Whether the request has more that is new to us than one message and the agent's own work."""
        new = [self._history[place] for place in range(known, len(numbers)) if not numbers[place]]
        return len(new) > 1 and (not numbers[0] or sum(item.role == "user" for item in new) > 1)

    def _written_at(self, place: int) -> int:
        """The agent's last reply is first seen now, but it is as old as the request that it answered."""
        item = self._history[place]
        is_reply = item.role == "assistant" and item.author is None and not self._new
        last_request = self._editor.header.last_request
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

    def _refuse_newcomers(self, request: Contents, fixed: int) -> None:
        """Pinned ones never enter, so the chat can go on with something smaller. Others do if they fit."""
        self._evict([entry for number, entry in self._new.items() if number in request.pinned])
        leaving = replace(request, outside=[]).fit(self._live, fixed)
        self._evict(list(self._new.values()) if isinstance(leaving, Violation) else leaving)

    def _held(self, arrivals: NewMessages, pinned: set[int], outside: list[Entry]) -> Taint | None:
        taints = [entry.taint for entry in (*self._live.values(), *outside)]
        if not self._enforcing or not all(number in self._live for number in pinned):
            # The request holds more than the live entries.
            taints += [arrivals.read, reading_of(self._tx, self._actor).ever]
        return worst([*taints, arrivals.arrived])

    def _count_untracked(self, fixed: int, outside: list[Entry], own: list[Entry]) -> None:
        """So that the conversation's total is the size of its last request."""
        sent = sum(map(tokens_sent, [*outside, *own]))
        standing = standing_contexts(self._actor.agent, self._actor.session)
        self._editor.change(
            untracked=fixed + sent - sum(entry.tokens for entry in own),
            borrowed=sum(entry.tokens for entry in outside if entry.context in standing),
        )

    def _save(self, held: Taint | None) -> None:
        editor, rules, before = self._editor, self._rules, self.transcript.live
        added = [entry for number, entry in self._new.items() if number in self._live]
        dropped = [before[number] for number in sorted(before.keys() - self._live.keys())]
        for entry in dropped:
            editor.drop(entry)
        for entry in added:
            editor.put(entry)
        for number in self._new.keys() - self._live.keys():
            editor.keep_provenance(self._new[number])
        editor.change(
            max_tokens=rules.max_tokens,
            warning_threshold=rules.warning_threshold,
            last_request=self._tx.now,
        )
        editor.keep_conversation(self._actor.labels)
        editor.save()
        self._tx.put(LATEST, session_path(editor.name), editor.name)
        seen = {number: entry.content_hash for number, entry in self._new.items()}
        self.transcript = self.transcript.extended(editor, seen, self._live)
        ever = reading_of(self._tx, self._actor).ever
        record_reading(self._tx, self._actor, Reading(held, None, ever, True, labels_id(self._actor)))
        if added or dropped:
            self._log(added, dropped)

    def _log(self, added: list[Entry], dropped: list[Entry]) -> None:
        sources = {entry.id: entry.source for entry in added[: audit_rows.MAX_IDS_LOGGED]}
        details = {"context": self._editor.name, "added": sources, "added_count": len(added)}
        evicted = [entry.id if entry.content is None else self._rules.clean(entry.id) for entry in dropped]
        header = self._editor.header
        self._tx.log(audit_rows.change_row(self._actor, "CONTEXT_TURN", header, evicted, details))

    def _kept(self, pinned: set[int]) -> list[int] | None:
        sent = list(map(pinned.union(self._live).__contains__, self._numbers))
        for place in self._prompt:
            sent.insert(place, True)
        return None if all(sent) else list(compress(count(), sent))

    def _refuse(self, why: Violation, *, binding: bool) -> View:
        row = audit_rows.refusal_row(self._actor, [why], {"context": self._editor.name})
        if not binding:
            row.outcome = "allowed"
        self._tx.log(row)
        return View(audit_rows.decision_of(row, [why])) if binding else View()
