"""A call with no cap, or too high a one, is given a cap that its limits cover."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tealtiger.actions import Action, Media, ModelRequest, Reply, Usage
from tests.support.core import entries_with, guard_with

MODEL, LARGEST = "gpt-4o-2024-08-06", 16_384


def limit(**fields):
    return {"type": "cost_limit", **fields}


def ask(guard, model=MODEL, own_cap=None, agent="coder", **fields):
    request = ModelRequest(model, lambda: ["hello"], own_cap, can_cap=True, **fields)
    return guard.decide(Action("model_call", guard.actor(agent), request=request, resumable=True))


def write_all(guard, call):
    """Settle a call whose model wrote as much as it could."""
    tokens = call.charge.cap or call.subject.request.max_output_tokens or LARGEST
    guard.settle(call, Reply("answered", Usage(MODEL, 9, tokens), hit_cap=True))


@settings(max_examples=60)
@given(
    st.floats(0.001, 3),
    st.sampled_from(["max_per_session", "max_per_day", "max_per_agent"]),
    st.lists(st.sampled_from([None, None, 50, 4096, "settle"]), max_size=40),
)
def test_no_order_of_calls_passes_a_limit(dollars, field, steps):
    guard, in_flight = guard_with(limit(**{field: dollars}), budget_wait_seconds=0), []
    for step in steps:
        if step != "settle":
            in_flight += [call for call in [ask(guard, own_cap=step)] if call.allowed]
        elif in_flight:
            write_all(guard, in_flight.pop(0))
    for call in in_flight:
        write_all(guard, call)
    state = guard.get_budget_state("coder")
    assert state.current_spend <= dollars + 1e-9 and state.held == 0


@pytest.mark.parametrize(
    ("model", "dollars", "calls"), [(MODEL, 5, 12), (MODEL, 50, 150), ("gpt-5", 500, 150)]
)
def test_far_from_a_limit_no_call_is_capped_or_kept_waiting(store_url, model, dollars, calls):
    guard = guard_with(limit(max_per_day=dollars), backend=store_url, budget_wait_seconds=0)
    assert {(call.allowed, call.charge.cap) for call in (ask(guard, model) for _ in range(calls))} == {
        (True, None)
    }


@pytest.mark.parametrize(
    ("model", "dollars", "calls"), [(MODEL, 5, 60), ("gpt-5", 50, 120), ("gpt-5", 1, 12)]
)
def test_calls_that_could_be_long_share_what_is_left(shared_url, model, dollars, calls):
    guard, together = (
        guard_with(limit(max_per_day=dollars), backend=shared_url, budget_wait_seconds=0),
        Barrier(12),
    )

    def at_once(_):
        together.wait()
        return ask(guard, model)

    with ThreadPoolExecutor(12) as threads:
        decisions = list(threads.map(at_once, range(calls)))

    assert all(call.allowed and (call.charge.cap or LARGEST) >= 2048 for call in decisions)
    assert guard.get_budget_state("coder").held <= dollars


def test_a_lone_call_whose_worst_case_fits_gets_all_of_it():
    assert ask(guard_with(limit(max_per_session=0.17))).charge.cap == LARGEST


def test_old_figures_cut_no_reply_short(shared_url):
    guard, other = (guard_with(limit(max_per_session=0.2), backend=shared_url) for _ in range(2))
    first = ask(other)
    guard.settle(second := ask(guard), None, "cancelled")
    other.settle(first, None, "cancelled")

    assert second.charge.cap < ask(guard).charge.cap == LARGEST


@pytest.mark.parametrize("own_cap", [None, 8000])
def test_a_limit_on_each_request_caps_it_and_says_when_that_cut_the_reply(own_cap, caplog):
    guard = guard_with(limit(max_per_request=0.02))
    write_all(guard, ask(guard, own_cap=own_cap))
    guard.settle(ask(guard, own_cap=own_cap), Usage(MODEL, 9, 10))

    (entry,) = entries_with(guard, "OUTPUT_CAPPED")
    assert 0.0199 < entry.cost_tracked <= 0.02 and caplog.text.count("OUTPUT_CAPPED") == 1


def test_a_callers_own_cap_that_fits_stands_and_is_not_reported():
    guard = guard_with(limit(max_per_session=0.1))
    write_all(guard, call := ask(guard, own_cap=8000))
    assert call.charge.cap is None and not entries_with(guard, "OUTPUT_CAPPED")


def test_a_call_is_refused_rather_than_cut_to_a_few_words():
    assert [ask(guard_with(limit(max_per_day=most))).allowed for most in (0.001, 0.002)] == [False, True]


@pytest.mark.parametrize(("mode", "action"), [("MONITOR", "deny"), ("OBSERVE", "deny"), ("ENFORCE", "flag")])
def test_only_an_enforced_limit_caps(store_url, mode, action):
    call = ask(guard_with(limit(max_per_day=0.05, action=action), mode=mode, backend=store_url))
    assert (call.charge.cap, call.reason_codes) == (None, [])


def test_an_approved_call_passes_the_limit_that_referred_it_and_no_other():
    guard = guard_with(limit(max_per_session=0, action="refer"), limit(max_per_day=0.02))
    guard.resolve_refer(ask(guard).decision_id, "ALLOW", "ticket-1")
    assert 1900 < ask(guard).charge.cap < 2000


PDF = b"%PDF-1.7" + bytes(5_000_000)
WAVE = b"RIFF\0\0\0\0WAVE" + bytes(16) + (8000).to_bytes(4, "little") + bytes(8000 * 60)


@pytest.mark.parametrize(
    ("model", "media", "billed"),
    [
        (MODEL, Media("document", PDF), 0.32),
        (MODEL, Media("document", b"%PDF" + b"/Type /Page " * 20), 0.1),
        (MODEL, Media("document"), 0.32),
        (MODEL, Media("image", b"png"), 0.0036),
        ("gpt-4o-mini", Media("image"), 0.0072),
        ("gpt-audio", Media("audio", WAVE), 0.019),
        ("gemini-2.5-flash", Media("video", bytes(1_000_000)), 0.007),
    ],
)
def test_media_are_quoted_before_the_call_and_weigh_on_no_later_one(model, media, billed):
    guard = guard_with(limit(max_per_session=billed))
    assert ask(guard, model, media=[media]).reason_codes == ["BUDGET_EXCEEDED"]
    assert ask(guard, model).allowed
    assert ask(guard_with(limit(max_per_session=billed * 6)), model, media=[media]).allowed


def test_a_request_that_turns_out_dearer_is_not_covered():
    guard = guard_with(limit(max_per_session=5))
    call = ask(guard, own_cap=100)
    request = call.subject.request
    changes = [{}, {"max_output_tokens": 50}, {"max_output_tokens": None}, {"media": [Media("image")]}]
    changes += [{"model": "o1"}, {"model": "homemade"}, {"input_parts": lambda: ["hello " * 500]}]

    covered = [guard.as_sent(call, replace(request, **change)) is not None for change in changes]

    assert covered == [True, True, False, False, False, False, False]


def test_a_hold_covers_input_that_is_all_written_to_a_cache():
    guard, model = guard_with(limit(max_per_session=5)), "claude-sonnet-4-5"
    request = ModelRequest(model, lambda: [" the" * 10_000], 100, can_cap=True)
    call = guard.decide(Action("model_call", guard.actor("coder"), request=request))

    guard.settle(call, Usage(model, 14_000, 100, cache_write_tokens=14_000))

    assert guard.session_spend("default") <= call.charge.amount / 1e9
