"""Pruning beside readers, dead writers, lost entries and a full store."""

import json
import os
import threading
from hashlib import blake2b

import pytest

from tealtiger import verify_export
from tealtiger.cli.app import run
from tealtiger.governor import Governor
from tealtiger.store.tables import NAMESPACE
from tests.faults.support import Wrapped, codes
from tests.support.core import SSN, guard_with
from tests.support.redis_server import RedisServer, needs_real_redis


def fill(guard, count):
    for _ in range(count):
        guard.check_tool("coder", "search")


class PrunedWhileRead(Wrapped):
    """Another guard prunes after the first page of each of the next `times` readings."""

    def __init__(self, url, times=0):
        super().__init__(url)
        self.other, self.times = guard_with(backend=url), times

    def read_log(self, start, limit):
        page = self.real.read_log(start, min(limit, 3))
        if self.times and start == self.real.log_span().start:
            self.times -= 1
            self.other.prune_audit_trail(keep=len(self.other.audit_trail) - 5)
        return page


def test_a_verification_and_an_export_that_a_pruning_overlaps_are_whole(shared_url):
    guard = guard_with(backend=(store := PrunedWhileRead(shared_url)))
    fill(guard, 30)

    store.times = 1
    assert guard.verify_audit_trail().entries == len(guard.audit_trail) == 26
    store.times = 1
    assert guard.export_audit_trail("all.jsonl") == verify_export("all.jsonl").entries == 22


def test_readings_that_are_always_overlapped_give_a_clear_error(shared_url):
    guard = guard_with(backend=(store := PrunedWhileRead(shared_url)))
    fill(guard, 60)

    store.times = 100
    for read in (guard.verify_audit_trail, lambda: guard.export_audit_trail("all.jsonl")):
        with pytest.raises(ValueError, match="pruned each time"):
            read()
    assert not os.path.exists("all.jsonl")


def test_an_export_to_a_pipe_that_a_pruning_overlaps_is_an_error():
    guard = guard_with(backend=(store := PrunedWhileRead("sqlite:///store.db")))
    fill(guard, 30)
    os.mkfifo("pipe")
    threading.Thread(target=lambda: open("pipe").read(), daemon=True).start()  # noqa: SIM115

    store.times = 1
    with pytest.raises(ValueError, match="therefore short"):
        guard.export_audit_trail("pipe")


def test_a_pruning_carries_no_dead_writer_and_an_idle_one_goes_on(shared_url):
    idle, busy = (guard_with(backend=shared_url) for _ in range(2))
    fill(idle, 2)
    for _ in range(10):
        with guard_with(backend=shared_url) as short_lived:
            fill(short_lived, 1)
    fill(busy, 4)

    busy.prune_audit_trail(keep=2)
    assert len(busy.audit_trail[-1].metadata["heads"]) == 1
    fill(idle, 2)

    assert busy.verify_audit_trail().entries == 5
    assert busy.export_audit_trail("all.jsonl") == verify_export("all.jsonl").entries


def test_the_end_of_a_chain_cannot_be_removed_from_behind_a_pruning():
    guard = guard_with()
    fill(guard, 6)
    guard.prune_audit_trail(keep=3)
    guard.export_audit_trail("all.jsonl")
    with open("all.jsonl") as file:
        *kept, _removed, pruning = map(json.loads, file)
    with open("cut.jsonl", "w") as file:
        file.writelines(json.dumps(each) + "\n" for each in [*kept, {**pruning, "position": 6}])

    assert verify_export("all.jsonl").ok and not verify_export("cut.jsonl").ok


@needs_real_redis
@pytest.mark.parametrize("later", [0, 2])
def test_a_deleted_log_is_reported_with_its_range_and_can_be_pruned_past(later):
    with RedisServer() as server, server.client() as client, guard_with(backend=server.url) as guard:
        fill(guard, 5)
        client.delete(*client.keys("*:log"))
        fill(guard, later)

        result = guard.verify_audit_trail()
        assert (result.ok, result.position) == (False, 1) and "Entries 1 to 5 are missing" in result.problem
        with pytest.raises(ValueError, match="Entries 1 to 5 are missing"):
            guard.export_audit_trail("all.jsonl")
        with pytest.raises(ValueError, match="would hide a break"):
            guard.prune_audit_trail(keep=0)

        guard.prune_audit_trail(keep=0, past_break=True)
        assert guard.verify_audit_trail().ok and "Entries 1 to 5 are missing" in guard.audit_trail[-1].reason


@needs_real_redis
def test_a_full_redis_is_pruned_by_the_command_and_the_pruning_is_recorded(monkeypatch):
    with RedisServer() as server, server.client() as client:
        with guard_with(backend=server.url, mode="OBSERVE") as guard:
            fill(guard, 3000)
            client.config_set("maxmemory", client.info()["used_memory"] - 200_000)
            fill(guard, 3)
        monkeypatch.setenv("TEALTIGER_BACKEND", server.url)

        assert [run(words.split()) for words in ("status", "audit prune --keep 10 --yes")] == [0, 0]

        with guard_with(backend=server.url) as guard:
            assert guard.verify_audit_trail().entries == 14 and codes(guard) == ["AUDIT_PRUNED"]


def test_a_copy_of_the_store_does_not_give_the_hashes_away_without_the_audit_key(shared_url):
    def can_be_guessed(**options):
        with Governor(backend=shared_url, **options) as guard:
            guard.check_tool("coder", "send", {"to": SSN})
            [stored] = guard.store.read(NAMESPACE, ["self"])
            guess = json.dumps({"to": SSN}, separators=(",", ":")).encode()
            hashes = {
                blake2b(guess, key=key, digest_size=16).hexdigest() for key in (stored.secret, stored.salt)
            }
            return guard.audit_trail[-1].teec.params_hash in hashes

    assert can_be_guessed()
    assert not can_be_guessed(audit_key="kept elsewhere", namespace=os.environ["TEALTIGER_NAMESPACE"] + "2")
