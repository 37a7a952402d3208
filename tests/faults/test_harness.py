import pytest

from tests.faults.harness.broken import BROKEN, FLAWS
from tests.faults.harness.run import run
from tests.support.postgres_server import needs_postgres
from tests.support.redis_server import needs_real_redis

MUST_BE_REACHED = [
    "AGENT_FROZEN",
    "BUDGET_EXCEEDED",
    "BACKEND_UNAVAILABLE",
    "CONTEXT_EVICTED",
    "PII_DETECTED",
    "HOLD_EXPIRED",
    "interrupts",
    "model calls of real agents",
    "calls with no cap, capped by the guard",
    "calls with no cap, left alone",
    "calls cancelled with output seen and a late figure",
    "calls cancelled with output seen and no figure",
    "calls cancelled with nothing seen and a late figure",
    "calls cancelled with nothing seen and no figure",
]


@pytest.mark.parametrize(
    "store",
    ["sqlite", pytest.param("redis", marks=needs_real_redis), pytest.param("postgres", marks=needs_postgres)],
)
def test_a_brief_run_with_every_kind_of_fault_breaks_no_promise(store, tmp_path):
    report = run(store, tmp_path, operations=1500)

    assert report.violations == {}
    assert report.operations["converse"] and report.figures["approved calls run"]
    assert [code for code in MUST_BE_REACHED if not report.figures[code]] == []


@pytest.fixture
def is_caught(tmp_path_factory):
    def violated_checks(seed, **options):
        folder = tmp_path_factory.mktemp("run")
        return set(run("sqlite", folder, operations=200, seed=seed, with_agents=False, **options).violations)

    # A run this short does not always give a flaw the chance to do harm.
    return lambda checks, **options: any(checks <= violated_checks(seed, **options) for seed in range(1, 31))


@pytest.mark.parametrize("backend", BROKEN)
def test_the_checker_catches_a_broken_backend(backend, is_caught):
    assert is_caught(backend.caught_by, backend=backend, faults=0)


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_checker_catches_a_broken_guard(flaw, is_caught):
    assert is_caught(flaw.caught_by, flaw=flaw, faults=flaw.deaths, only=flaw.faults)
