"""Numbers and times at and past the ends of their ranges."""

import pytest

from tests.cli.support import refer, tealtiger

HUGE = "9" * 20
TIME_OPTIONS = [
    "audit tail --since",
    "audit tail --until",
    "audit export out.jsonl --force --since",
    "audit export out.jsonl --force --until",
    "audit prune --yes --before",
    "budget prune --yes --before",
    "policy report --since",
]


@pytest.mark.parametrize(
    "command", ["status --limit", "budget show --limit", "audit tail -n", "spending --per session --days"]
)
def test_a_count_beyond_all_that_there_is_gives_everything(local_guard, command):
    refer(local_guard, {})
    everything = tealtiger(*command.split(), 1000)
    assert everything.code == 0
    assert tealtiger(*command.split(), HUGE) == everything


@pytest.mark.parametrize(
    "command",
    [
        *(f"{each} {HUGE}" for each in ("referrals list --limit", "spending --limit", "console --port")),
        *(f"{each} -1" for each in ("status --limit", "audit tail --lines", "audit prune --keep")),
        *(f"{each} {HUGE}d" for each in (*TIME_OPTIONS, "policy suggest --since")),
    ],
)
def test_an_error_names_its_option(local_guard, command):
    ran = tealtiger(*command.split())
    assert ran.code == 2
    assert ran.err.startswith(f"Error: Invalid value for '{command.split()[-2]}'")
    assert ran.err.endswith(". Try --help.\n")


@pytest.mark.parametrize("command", TIME_OPTIONS)
def test_the_first_and_last_times_work_in_any_zone(local_guard, command):
    refer(local_guard, {})
    first = tealtiger(*command.split(), "0001-01-01T00:00+05:00")
    assert first.code == 0 and first == tealtiger(*command.split(), "2000-01-01")
    assert tealtiger(*command.split(), "9999-12-31T23:59-05:00").code == 0
