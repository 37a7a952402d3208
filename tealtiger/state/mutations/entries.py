"""Builds the entry that an add or an update stores: its trust, lifetime, hash, history and taint."""

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.ledger.control import join_namespace
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.ledger.store import Transaction
from tealtiger.state.config import AGENT_SOURCE, Rules
from tealtiger.state.mutations.arguments import EntryFields
from tealtiger.state.records import NEVER, PRIORITIES, Entry, Taint, worst
from tealtiger.state.reports import iso_time
from tealtiger.state.tables import ContextEditor
from tealtiger.state.taint.conversations import exposure_of
from tealtiger.state.taint.messages import recognise
from tealtiger.tokens import count_tokens

MAX_MODIFICATIONS = 100
_NO_SOURCE = "unknown"


class Draft(Struct, frozen=True):
    rules: Rules
    given: EntryFields
    writer: Actor
    correlation_id: str
    from_chat: bool
    """The guard saw all that the writer read, so `agent_generated` alone is no taint."""

    def added(self, editor: ContextEditor, entry_id: str) -> Entry:
        tx, given = editor.tx, self.given
        source = given.source or _NO_SOURCE
        entry = Entry(
            id=entry_id,
            context=editor.name,
            number=editor.take_number(),
            source=source,
            trust=self.rules.trust_of(source),
            priority=PRIORITIES.index(given.priority or "medium"),
            tokens=self.tokens() or 0,
            added_at=tx.now,
            added_by=self.writer.agent,
            correlation_id=self.correlation_id,
            content_hash=_hash(tx, given.content or ""),
            expires_at=self.rules.expiry(source, tx.now, given.ttl),
            tool=given.tool,
            content=given.content,
        )
        return self._tainted(tx, entry)

    def updated(self, tx: Transaction, old: Entry, justification: str) -> Entry:
        given, tokens = self.given, self.tokens()
        source = given.source or old.source
        by_source = self.rules.expiry(source, tx.now) if source != old.source else NEVER
        modification = {
            "modified_at": iso_time(tx.now),
            "modified_by": self.writer.agent,
            "correlation_id": self.correlation_id,
            "fields": given.given,
            "justification": justification or None,
            "previous_hash": old.content_hash,
            "previous_source": old.source,
        }
        entry = replace(
            old,
            source=source,
            trust=self.rules.trust_of(source) if given.source else old.trust,
            priority=PRIORITIES.index(given.priority) if given.priority else old.priority,
            tokens=old.tokens if tokens is None else tokens,
            expires_at=tx.now + given.ttl if given.ttl else min(old.expires_at, by_source),
            tool=given.tool or old.tool,
            modifications=(*old.modifications, modification)[-MAX_MODIFICATIONS:],
        )
        if given.content is not None:
            entry = replace(entry, content=given.content, content_hash=_hash(tx, given.content))
        return self._tainted(tx, entry) if given.source or given.content is not None else entry

    def tokens(self) -> int | None:
        """None when the mutation leaves the size alone."""
        if self.given.tokens is None and self.given.content is not None:
            return count_tokens(self.given.content)
        return self.given.tokens

    def _tainted(self, tx: Transaction, entry: Entry) -> Entry:
        """Whatever its source, it may come from what its writer has read, or repeat a tainted message."""
        clean = self.rules.clean
        tool = entry.tool and clean(entry.tool)
        own = Taint(entry.trust, clean(entry.id), clean(entry.source), entry.added_by, tool)
        labelled = None if self.from_chat and entry.source == AGENT_SOURCE else own
        repeated = None if self.from_chat else recognise(tx, None, self.given.content or "")
        return replace(entry, taint=worst([labelled, entry.taint, exposure_of(tx, self.writer), repeated]))


def _hash(tx: Transaction, content: str) -> str:
    return keyed_hash(join_namespace(tx).secret, content.encode())
