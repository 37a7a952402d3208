"""The panels. Each turns a query into a question for the operations, and their answer into HTML."""

from time import monotonic
from typing import cast, get_args

from tealtiger.actions import EVERYONE
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.filter import Filter, Question
from tealtiger.audit.index import TrailIndex
from tealtiger.audit.trail import entry_of
from tealtiger.console.chart import spend_chart
from tealtiger.console.rendering import render
from tealtiger.display import printable, read_labels, read_time
from tealtiger.operations import fleet
from tealtiger.operations.controls import Controls
from tealtiger.operations.freezing import freezes_in
from tealtiger.operations.queue import stories
from tealtiger.operations.referrals import referral_ids
from tealtiger.operations.spenders import Order, limit_overview, spenders
from tealtiger.store.tables import DAY_MS

Query = dict[str, str]

ROWS = 50
TIMELINE_ROWS = 200
_RELATED_SECONDS = 0.5
_FILTERS = ("decision", "policy", "agent", "tool", "action", "kind", "code", "conversation", "session")


class Views:
    def __init__(self, controls: Controls, index: TrailIndex, namespace: str) -> None:
        self._controls, self._store, self._index = controls, controls.store, index
        self._namespace = namespace

    def pulse(self, _: Query) -> dict[str, object]:
        return {
            "namespace": printable(self._namespace),
            "allFrozen": self._controls.is_frozen(EVERYONE),
            "waiting": sum(1 for _ in referral_ids(self._controls.store, "pending")),
            "shareRead": self._index.share_read,
        }

    def spenders(self, query: Query) -> str:
        kind, order = query.get("per", "agent"), query.get("sort", "today")
        if order not in get_args(Order):
            raise ValueError(f"Sort by one of: {', '.join(get_args(Order))}.")
        start, size = _number(query, "start", 0), min(_number(query, "size", 25), ROWS)
        page = slice(start, start + size)
        found = spenders(self._controls, self._index, kind, query.get("search", ""), cast(Order, order), page)
        today = self._controls.day_spend()
        return render("spenders.html", found=found, kind=kind, order=order, page=page, today=today)

    def chart(self, query: Query) -> str:
        with self._index.totals() as totals:
            chart = spend_chart(totals, self._store.now(), query.get("span"))
        return render("chart.html", chart=chart)

    def trail(self, query: Query) -> str:
        now = self._store.now()
        times = {name: read_time(query[name].strip(), now) for name in ("since", "until") if name in query}
        values = {name: query[name].strip() or None for name in _FILTERS if name in query}
        labels = read_labels([query["label"].strip()] if "label" in query else None)
        wanted = Filter(**cast(Question, {**values, **times, "labels": labels}))
        before = _number(query, "before", 0) or None
        found = self._index.search(wanted, min(_number(query, "size", ROWS), ROWS), before)
        return render("trail.html", found=found, live=before is None, brief="size" in query)

    def conversation(self, query: Query) -> str:
        name, session = query.get("name", "default"), query.get("session")
        before = _number(query, "before", 0) or None
        wanted = Filter(exact_ids=True, conversation=name, session=session)
        found = self._index.search(wanted, TIMELINE_ROWS, before)
        return render("conversation.html", found=found, name=name, live=before is None)

    def entry(self, query: Query) -> str:
        position = _number(query, "position", 0)
        lines = self._store.backend.read_log(position, 1)
        if not lines or lines[0][0] != position:
            raise ValueError(f"The trail has no entry {position}. It may have been pruned.")
        entry = entry_of(*lines[0])
        stored = fleet.stored_set(self._store, entry.teec.policy_digest) if entry.policy_ids else None
        related = self._related(entry)
        asked = [each.correlation_id for each in (entry, *related) if each.action == "REFER"]
        return render(
            "entry.html",
            entry=entry,
            rules={rule.id: rule for rule in stored.rules} if stored else {},
            related=related,
            stories=stories(self._store, asked[:1]),
        )

    def _related(self, entry: AuditEntry) -> list[AuditEntry]:
        """A referral leads to its answer and its call, and a call to its result. Oldest first."""
        found, deadline = {entry.position or 0: entry}, monotonic() + _RELATED_SECONDS
        ids = list(dict.fromkeys([entry.correlation_id, entry.decision_id]))
        for decision in ids:
            if (seconds := deadline - monotonic()) < 0 or len(found) > ROWS:
                break
            for position, other in self._index.search(Filter(decision=decision), ROWS, seconds=seconds).hits:
                found[position] = other
                ids += {other.correlation_id, other.decision_id}.difference(ids)
        return [found[position] for position in sorted(found)]

    def limits(self, query: Query) -> str:
        asked = read_labels(each.strip() for each in query.get("label", "").split(",") if each.strip())
        return render(
            "limits.html",
            overviews=limit_overview(self._store, self._index.latest(), asked or {}),
            asked=asked,
        )

    def freezes(self, query: Query) -> str:
        part = query.get("search", "").strip().casefold()
        found = [each for each in freezes_in(self._store) if part in str(each.subject).casefold()]
        return render("freezes.html", freezes=found[:ROWS], matching=len(found))

    def policies(self, query: Query) -> str:
        days, history = _number(query, "days", 0), self._controls.policy_history()
        sets = fleet.running_sets(self._store, history)
        return render(
            "policies.html",
            report=fleet.policy_report(
                self._store, self._index, days and self._store.now() // DAY_MS - days + 1
            ),
            sets=[(each, fleet.stored_set(self._store, each.digest)) for each in sets[:ROWS]],
            history=history[::-1],
            most=ROWS,
        )

    def tools(self, _: Query) -> str:
        changes = self._controls.changed_tools()
        return render("tools.html", changes=changes[:ROWS], matching=len(changes))


def _number(query: Query, name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not (text.isascii() and text.isdecimal() and len(text) < 13):
        raise ValueError(f"{name} must be a whole number, not {text!r:.40}.")
    return int(text)
