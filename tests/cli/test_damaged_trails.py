"""What the audit commands say and record when the store is not as it should be."""

import sqlite3
from contextlib import closing

import pytest

from tests.cli.support import log_events, tealtiger
from tests.support.core import entries_with, guard_with
from tests.support.postgres_server import needs_postgres


@pytest.mark.parametrize("later", [0, 200])
def test_an_emptied_sqlite_log_is_reported_with_its_range(local_guard, tmp_path, later):
    log_events(local_guard, 300)
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript("DELETE FROM log; DELETE FROM packs")
    with guard_with() as guard:
        log_events(guard, later)

    ran = tealtiger("audit", "verify")

    assert ran.code == 1 and "Entries 1 to 300 are missing" in ran.out
    assert tealtiger("audit", "prune", "--keep", 0, "--yes", "--past-break").code == 0
    assert tealtiger("audit", "verify").code == 0


@needs_postgres
def test_a_pruning_that_the_store_refuses_is_not_recorded_later(postgres_url):
    with guard_with(backend=postgres_url) as guard:
        log_events(guard, 5)
    read_only = f"{postgres_url}?options=-cdefault_transaction_read_only=on"

    assert tealtiger("audit", "prune", "--keep", 1, "--yes", "--backend", read_only).code == 4

    with guard_with(backend=postgres_url) as guard:
        assert not entries_with(guard, "AUDIT_PRUNED") and len(guard.audit_trail) == 5
