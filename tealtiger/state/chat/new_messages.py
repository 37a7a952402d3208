"""Turns the new messages of a history into entries, each with its provenance and taint."""

from tealtiger.actions import Actor
from tealtiger.state.config import AGENT_SOURCE, Rules
from tealtiger.state.items import Item, tokens_of
from tealtiger.state.records import MEDIUM, Entry, Taint, worst
from tealtiger.state.tables import ContextEditor, context_id
from tealtiger.state.taint.conversations import from_others, is_in_chat_nearby, reading_of
from tealtiger.state.taint.messages import recognise


class NewMessages:
    """Takes one turn's messages, in order."""

    def __init__(self, rules: Rules, editor: ContextEditor, actor: Actor, *, rewritten: bool) -> None:
        self._rules, self._editor, self._actor = rules, editor, actor
        # A rewritten history may hold a summary of anything that was in it.
        self._rewritten = rewritten
        reading = reading_of(editor.tx, actor)
        self.arrived = worst([reading.unseen, from_others(editor.tx, actor)])
        """What has reached the agent from tools and from others."""
        self.read = reading.held
        """What the agent had read when it wrote the next message."""

    def entry(self, item: Item, digest: str, written_at: int) -> Entry:
        editor, rules, actor = self._editor, self._rules, self._actor
        number = editor.take_number()
        entry_id = f"msg-{context_id(editor.name)[:12]}-{number}"
        source = self._source(item)
        trust, tool = rules.trust_of(source), item.tool and rules.clean(item.tool)
        author = rules.clean(item.author) if item.author else actor.agent
        # What an agent writes is as good as what it read. Its label alone would taint every conversation.
        own = None if source == AGENT_SOURCE else Taint(trust, entry_id, source, author, tool)
        derived = self.read if item.role != "user" or self._rewritten else None
        taint = worst([own, derived, self.arrived, self._recognised(item)])
        self.read = worst([self.read, taint])
        return Entry(
            id=entry_id,
            context=editor.name,
            number=number,
            source=source,
            trust=trust,
            priority=MEDIUM,
            tokens=tokens_of(item),
            added_at=written_at,
            added_by=author,
            correlation_id=actor.conversation,
            content_hash=digest,
            expires_at=rules.expiry(source, written_at),
            tool=tool,
            taint=taint,
        )

    def _source(self, item: Item) -> str:
        if item.tool is not None or item.role == "tool":
            return self._rules.tool_source(item.tool or "")
        if item.author is not None:
            return self._rules.agent_source(item.author)
        return "user" if item.role == "user" else AGENT_SOURCE

    def _recognised(self, item: Item) -> Taint | None:
        """A nearby author's taint is known, and a clean one may say what a tainted one once said."""
        tx = self._editor.tx
        author = item.author or (self._actor.agent if item.role == "assistant" else None)
        if author and is_in_chat_nearby(tx, self._actor, author):
            return None
        return recognise(tx, author, item.text)
