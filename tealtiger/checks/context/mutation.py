"""A mutation as its caller gives it, and the entry that it makes, with trust, lifetime and taint."""

from typing import Annotated, Self

from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tealtiger.actions import Actor
from tealtiger.checks.context.records import PRIORITIES, Entry, Priority, Taint, worst
from tealtiger.checks.context.reports import iso_time
from tealtiger.checks.context.tables import ContextEditor
from tealtiger.checks.context.taint import exposure_of, recognise
from tealtiger.names import MAX_NOTE_LENGTH
from tealtiger.payload import MAX_BYTES
from tealtiger.policies.context import AGENT_SOURCE, Duration, MutationType, Rules
from tealtiger.policies.fields import ANY_CASE, SETTINGS, Name
from tealtiger.store.tables import NEVER
from tealtiger.store.transaction import Transaction
from tealtiger.tokens import count_tokens


def _text(content: object) -> str:
    """Unlike pydantic's own errors, these never quote the content."""
    if not isinstance(content, str):
        raise ValueError(f"It must be text, not {type(content).__name__}.")
    try:
        size = len(content.encode())
    except UnicodeEncodeError:
        raise ValueError("It holds a lone surrogate, which is not valid text.") from None
    if size > MAX_BYTES:
        raise ValueError(f"It has {size} bytes; the limit is {MAX_BYTES}.")
    return content


Text = Annotated[str, BeforeValidator(_text)]
Tokens = Annotated[int, Field(strict=True, ge=0, le=10**9)]


class EntryFields(BaseModel):
    model_config = SETTINGS

    id: Name | None = None
    content: Text | None = None
    source: Name | None = None
    tool: Name | None = None
    tokens: Tokens | None = None
    priority: Annotated[Priority, ANY_CASE] | None = None
    ttl: Duration | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, value in self if value is not None and name != "id"]


class Mutation(BaseModel):
    model_config = SETTINGS

    type: Annotated[MutationType, ANY_CASE]
    entry: EntryFields = Field(default_factory=EntryFields)
    entry_id: Name | None = None
    """Another way to give `entry.id`."""
    justification: Annotated[str, Field(strict=True, max_length=MAX_NOTE_LENGTH)] | None = None

    @property
    def target(self) -> str | None:
        return self.entry_id or self.entry.id

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.entry.id not in (None, self.target):
            raise ValueError("Fields 'entry_id' and 'entry.id' name different entries.")
        if self.type == "add" and self.entry.content is None:
            raise ValueError("Field 'entry.content': An add requires it.")
        if self.type != "add" and self.target is None:
            raise ValueError(f"Field 'entry.id': It must name the entry to {self.type}.")
        if self.type == "update" and not self.entry.given:
            raise ValueError("Field 'entry': An update needs something to change.")
        return self


class Caller(BaseModel):
    model_config = SETTINGS

    agent_id: Name
    correlation_id: Name | None = None
    current_context_tokens: Tokens | None = None
    context: Name | None = None
    session: Name | None = None
    conversation: Name | None = None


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
            labels=self.writer.labels,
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
    return tx.keyed_hash(content.encode())
