"""The approval queue. The page says which cards it has, and gets those that are new or have changed."""

from collections import Counter
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tealtiger.actions import Row
from tealtiger.audit.filter import Filter
from tealtiger.audit.index import TrailIndex
from tealtiger.checks.referrals import ReferralError
from tealtiger.console.rendering import render
from tealtiger.operations.controls import Controls
from tealtiger.operations.queue import Queue, Story, matching, search_text, stories
from tealtiger.operations.referrals import PAGE
from tealtiger.operations.reviewing import review

AGENTS_OFFERED = 8
_PENDING = "pending"


class CardsRequest(Struct, forbid_unknown_fields=True):
    shown: dict[str, str] = {}
    """The version of each card on the page."""
    state: Literal["open", "pending", "approved", "ended"] = "open"
    agent: str | None = None
    search: str = ""
    size: Annotated[int, Meta(ge=1, le=PAGE)] = 20


class Cards:
    def __init__(self, controls: Controls, index: TrailIndex) -> None:
        self._store, self._index, self._queue = controls.store, index, Queue(controls)

    def read(self, asked: CardsRequest) -> dict[str, object]:
        found = self._queue.read()
        pending, approved = (
            matching(each, asked.agent, asked.search) if asked.state in ("open", state) else []
            for state, each in (("pending", found.pending), ("approved", found.approved))
        )
        listed = [each.id for each in (*pending[: asked.size], *approved[: asked.size])]
        if asked.state == "ended":
            listed = self._ended(asked, {each.id for each in (*found.pending, *found.approved)})
        # A pending card has nothing new to say, and its arguments may be large.
        unchanged = {each.id for each in found.pending if asked.shown.get(each.id) == _PENDING}
        wanted = [each for each in dict.fromkeys([*asked.shown, *listed]) if each not in unchanged]
        latest = self._index.latest() if found.approved else {}
        cards = (self._card(story, asked.shown, latest) for story in stories(self._store, wanted))
        shown = {*asked.shown, *listed}
        return {
            "cards": [card for card in cards if card],
            "rejectable": [each.id for each in pending[:PAGE]],
            "summary": render(
                "queue.html",
                asked=asked,
                found=found,
                agents=Counter(each.agent for each in found.pending).most_common(),
                offered=AGENTS_OFFERED,
            ),
            "unshown": sum(each.id not in shown for each in (*pending, *approved)) + found.unread,
        }

    def _ended(self, asked: CardsRequest, still_open: set[str]) -> list[str]:
        """Of the latest referrals in the trail."""
        hits = self._index.search(Filter(action="REFER", agent=asked.agent), PAGE).hits
        words, ids = asked.search.casefold().split(), []
        for _, entry in hits:
            names = (entry.correlation_id, entry.agent_id, entry.tool_name or "", entry.teec.conversation_id)
            text = search_text([*names, *entry.policy_ids], entry.labels.items())
            if entry.teec.execution_outcome == _PENDING and all(word in text for word in words):
                ids.append(entry.correlation_id)
        return [each for each in dict.fromkeys(ids) if each not in still_open][: asked.size]

    def _card(self, story: Story, shown: dict[str, str], latest: dict[str, Row]) -> str | None:
        status, blocks = story.status, []
        if status.state == "approved":
            with suppress(ReferralError):  # It has just run.
                blocks = review(self._store, status.decision_id, latest, state="approved").blocks
        version = blake2b(repr((status, blocks)).encode(), digest_size=6).hexdigest()
        version = _PENDING if status.state == _PENDING else version
        if shown.get(status.decision_id) == version:
            return None
        return render("referral.html", status=status, receipt=story.receipt, blocks=blocks, version=version)
