import pytest

from tests.faults.harness.broken import BROKEN
from tests.faults.harness.run import run
from tests.support.redis_server import needs_real_redis

MUST_BE_REACHED = [
    "AGENT_FROZEN",
    "BUDGET_EXCEEDED",
    "BACKEND_UNAVAILABLE",
    "CONTEXT_EVICTED",
    "PII_DETECTED",
]


@pytest.mark.parametrize(
    ("store", "kinds"), [("sqlite", 10), pytest.param("redis", 13, marks=needs_real_redis)]
)
def test_a_brief_run_with_every_kind_of_fault_breaks_no_promise(store, kinds, tmp_path):
    report = run(store, tmp_path, operations=1500, faults=kinds)

    assert report.violations == {}
    assert report.operations["converse"] and report.figures["approved calls run"]
    assert [code for code in MUST_BE_REACHED if not report.figures[code]] == []


@pytest.mark.parametrize("backend", BROKEN)
def test_the_checker_catches_a_broken_backend(backend, tmp_path_factory):
    def violated_checks(seed):
        folder = tmp_path_factory.mktemp("run")
        report = run(
            "sqlite", folder, operations=500, faults=0, seed=seed, backend=backend, with_agents=False
        )
        return set(report.violations)

    # A run this short does not always give a backend the chance to do harm.
    assert any(backend.caught_by <= violated_checks(seed) for seed in range(1, 7))
