"""Input past a stated limit, through a guard, in a process with little time and memory to spare."""

import asyncio
import resource
import sys
from functools import reduce
from pathlib import Path

import pytest

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tests.faults.support import REFER_PAY, exit_code_of
from tests.support.core import DrivenGuard, guard_with

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")

SPARE_BYTES = 400 * 2**20
CPU_SECONDS = 10
NO_PII = {"type": "pii_block"}


def passes_under_the_caps(work):
    def capped():
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        work()

    return exit_code_of(capped) == 0


def nested(levels, width=1):
    return reduce(lambda inner, _: [inner] * width, range(levels), "leaf")


def holding_itself():
    items = []
    items.append(items)
    return items


PAST_A_LIMIT = {
    "33 MiB of text": (lambda: "x" * 33 * 2**20, "PAYLOAD_TOO_LARGE"),
    "33 MiB of bytes": (lambda: b"x" * 33 * 2**20, "PAYLOAD_TOO_LARGE"),
    "one text, many times": (lambda: ["x" * 2**20] * 100_000, "PAYLOAD_TOO_LARGE"),
    "too many values": (lambda: [0] * 2_000_001, "PAYLOAD_TOO_LARGE"),
    "a list that doubles 100 times": (lambda: nested(100, width=2), "PAYLOAD_TOO_LARGE"),
    "129 levels": (lambda: nested(128), "PAYLOAD_TOO_DEEP"),
    "100,000 levels": (lambda: nested(100_000), "PAYLOAD_TOO_DEEP"),
    "a cycle": (holding_itself, "PAYLOAD_TOO_DEEP"),
}


def test_the_caps_bite():
    assert not passes_under_the_caps(lambda: bytearray(SPARE_BYTES + 2**27))


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_payload_past_a_limit_is_refused_and_recorded(case):
    build, code = PAST_A_LIMIT[case]
    guard = guard_with(NO_PII, REFER_PAY)
    guard.check_tool("coder", "search", {"loads": "the scanner"})

    def refuse():
        decision = guard.check_tool("coder", "pay", {"value": build()})
        assert (decision.allowed, decision.reason_codes[0]) == (False, code)
        assert guard.audit_trail[-1].reason_codes[0] == code and not guard.pending_referrals()

    assert passes_under_the_caps(refuse)


def test_a_payload_at_the_limits_passes():
    guard = guard_with(NO_PII)

    def allow():
        assert guard.check_tool("coder", "search", {"value": nested(127)}).allowed
        assert guard.check_tool("coder", "search", {"value": "x" * (32 * 2**20 - 20)}).allowed

    assert passes_under_the_caps(allow)


@pytest.mark.parametrize("mode", ["MONITOR", "OBSERVE"])
def test_the_other_modes_let_such_a_payload_through_untouched(mode):
    guard, result = guard_with(NO_PII, mode=mode), nested(100_000)

    def allow():
        decision = guard.decide(Action("message", guard.actor("coder"), payload=result))
        assert decision.allowed and decision.payload is result

    assert passes_under_the_caps(allow)


def test_a_long_name_or_note_is_refused_and_a_models_own_is_cut():
    guard, state = guard_with(NO_PII), TealState()
    DrivenGuard(TealEngine(modules=[state]))

    def refuse():
        long = "n" * 50_000_000
        for act in [
            lambda: guard.check_tool(long, "search"),
            lambda: guard.freeze(long),
            lambda: guard.freeze("coder", long),
            lambda: guard.set_budget(long, 1),
            lambda: guard.scope(conversation=long).__enter__(),
            lambda: guard.resolve_refer("any", "ALLOW", long),
            lambda: guard_with(session=long),
            lambda: asyncio.run(
                state.evaluate_mutation({"type": "remove", "entry_id": long}, {"agent_id": "a"})
            ),
        ]:
            with pytest.raises(ValueError, match=r"256|2000") as refusal:
                act()
            assert len(str(refusal.value)) < 300
        assert guard.check_tool("n" * 256, long, {long[:1_000_000]: 1}).allowed
        assert len(guard.store.backend.read_log(1, 10)[0][1]) < 2000

    assert passes_under_the_caps(refuse)


def test_the_referral_after_the_thousandth_is_refused_until_one_is_resolved(store_url):
    guard = guard_with(
        REFER_PAY, backend=store_url + ("?synchronous=normal" if "sqlite" in store_url else "")
    )

    def fill():
        decisions = [guard.check_tool("coder", "pay", {"number": number}) for number in range(1100)]
        assert [decision.action for decision in decisions] == ["REFER"] * 1000 + ["DENY"] * 100
        assert decisions[-1].reason_codes == ["REFERRAL_LIMIT"] and len(guard.pending_referrals()) == 1000
        guard.resolve_refer(decisions[0].decision_id, "DENY", "ticket-1")
        assert guard.check_tool("coder", "pay", {"number": -1}).action == "REFER"

    assert passes_under_the_caps(fill)
