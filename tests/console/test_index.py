"""The index must give what a reading of the whole trail gives."""

import random
from datetime import UTC, datetime

import pytest

from tealtiger.actions import Actor, event
from tealtiger.audit.filter import Filter
from tealtiger.audit.index import TrailIndex
from tests.cli.support import log_events
from tests.support.core import spend


def write(guard, count, first=0):
    chance = random.Random(first)

    def step(tx):
        for number in range(first, first + count):
            labels = (("user", f"Émile-{number // 700}"),)
            actor = Actor(chance.choice("ab"), conversation=f"Chat-{number // 90}", labels=labels)
            tx.log(event("audit", actor, "FILLER", "", cost=number, timestamp_ms=10**12 + number * 1000))

    guard.store.transact(step)


def at(number):
    return datetime.fromtimestamp(10**9 + number, UTC)


@pytest.mark.parametrize("seconds", [0, 60], ids=["partly read", "read"])
def test_a_search_finds_what_a_full_one_finds(local_guard, seconds):
    write(local_guard, 3500)
    index = TrailIndex(local_guard.store)
    index.catch_up(seconds)
    write(local_guard, 700, 3500)
    for question in [
        {"labels": {"USER": "émile-1"}, "agent": "A"},
        {"conversation": "chat-38", "agent": "B", "code": "filler", "action": "allow"},
        {"decision": local_guard.audit_trail[999].decision_id.upper()},
        {"since": at(998), "until": at(1000)},
        {"conversation": "chat-46"},
    ]:
        found = index.search(Filter(**question), 5000, seconds=60)
        assert [hit.entry for hit in found.hits[::-1]] == local_guard.search_audit_trail(**question) != []


def test_a_search_reads_only_the_pages_that_may_match(local_guard, entries_read):
    local_guard.check_tool("rare", "needle")
    log_events(local_guard, 5000)
    index = TrailIndex(local_guard.store)
    index.catch_up()
    entries_read.clear()
    assert [hit.position for hit in index.search(Filter(tool="NEEDLE"), 50).hits] == [1]
    assert not index.search(Filter(agent="rare", code="filler"), 50).hits
    assert len(entries_read) <= 1002


def test_a_search_that_runs_out_of_time_says_where_to_go_on(local_guard):
    local_guard.check_tool("rare", "needle")
    log_events(local_guard, 5000)
    index, steps = TrailIndex(local_guard.store), []
    while not steps or (steps[-1].has_older and not steps[-1].hits):
        steps.append(index.search(Filter(agent="rare"), 1, steps[-1].searched.start if steps else None, 0))
    assert len(steps) > 1 and steps[-1].hits[0].position == 1


def test_totals_count_each_entry_once_and_follow_a_pruning(local_guard):
    write(local_guard, 2500)
    index = TrailIndex(local_guard.store)
    index.catch_up(0)
    assert 0 < index.share_read < 1
    write(local_guard, 600, 2500)
    index.catch_up()
    with index.totals() as totals:
        assert totals.spend["user"].total() == totals.spend["agent"].total() == sum(range(3100))
        assert not totals.daily
    spend(local_guard, 2)
    index.catch_up()
    local_guard.prune_audit_trail(keep=2)
    with index.totals() as totals:
        assert totals.spend["agent"] == {"coder": 2 * 10**9}
