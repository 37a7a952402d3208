"""A call with no cap, or too high a one, is given a cap that its limits cover."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tealtiger.actions import Action
from tealtiger.usage import Media, ModelRequest, Reply, Usage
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
    ("model", "dollars", "calls"), [(MODEL, 5, 60), ("gpt-5", 50, 84), ("gpt-5", 1.5, 12)]
)
def test_calls_that_could_be_long_share_what_is_left(shared_url, model, dollars, calls):
    guard, together = (
        guard_with(limit(max_per_day=dollars), backend=shared_url, budget_wait_seconds=0),
        Barrier(12, timeout=30),
    )

    def at_once(_):
        together.wait()
        return ask(guard, model)

    with ThreadPoolExecutor(12) as threads:
        decisions = list(threads.map(at_once, range(calls)))

    assert all(call.allowed and (call.charge.cap or LARGEST) >= 4096 for call in decisions)
    assert guard.get_budget_state("coder").held <= dollars


def test_a_lone_call_whose_worst_case_fits_gets_all_of_it():
    assert ask(guard_with(limit(max_per_session=0.17))).charge.cap == LARGEST


def test_calls_at_once_leave_a_thinking_model_room_to_think():
    guard = guard_with(limit(max_per_day=10), budget_wait_seconds=0)
    assert min(ask(guard, "gpt-5").charge.cap or 128_000 for _ in range(12)) >= 25_000


def test_generous_caps_of_the_callers_own_make_no_call_wait():
    guard = guard_with(limit(max_per_day=5), budget_wait_seconds=0)
    calls = [ask(guard, "claude-sonnet-4-5", 64_000) for _ in range(12)]
    assert all(call.allowed for call in calls) and calls[0].charge.cap is None


def test_a_denial_for_calls_in_flight_names_the_limit():
    guard = guard_with(limit(id="team", max_per_session=0.05), budget_wait_seconds=0)
    assert ask(guard).allowed
    assert "for session 'default' (policy 'team') is taken up by calls in flight" in ask(guard).reason


@pytest.mark.parametrize(
    ("mode", "action", "flagged"), [("MONITOR", "deny", 1), ("ENFORCE", "flag", 1), ("OBSERVE", "deny", 0)]
)
def test_an_uncapped_call_that_passes_a_limit_on_each_request_is_flagged(mode, action, flagged):
    guard = guard_with(limit(max_per_request=0.02, action=action), mode=mode)
    write_all(guard, ask(guard))
    guard.settle(ask(guard), Usage(MODEL, 9, 10))
    assert [entry.action_kind for entry in entries_with(guard, "BUDGET_EXCEEDED")] == [
        "model_result"
    ] * flagged


def test_a_local_proxys_alias_is_quoted_as_the_model_that_answered_it():
    guard, proxy = guard_with(limit(max_per_session=0.05)), "http://127.0.0.1:4000/v1"
    guard.settle(ask(guard, "smart", endpoint=proxy), Usage(MODEL, 9, 10))
    assert ask(guard, "smart", endpoint=proxy).charge.cap == 4096


@pytest.mark.parametrize(("stored", "allowed"), [(1000, True), (30_000, False), (None, False)])
def test_history_that_the_provider_keeps_is_quoted(stored, allowed):
    assert ask(guard_with(limit(max_per_session=0.05)), stored_tokens=stored).allowed is allowed


def test_old_figures_cut_no_reply_short(shared_url):
    guard, other = (guard_with(limit(max_per_session=0.22), backend=shared_url) for _ in range(2))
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


def test_many_short_messages_do_not_hide_added_text():
    guard, parts = guard_with(limit(max_per_session=5)), ["ok"] * 100
    request = ModelRequest(MODEL, lambda: parts, 100, can_cap=True)
    call = guard.decide(Action("model_call", guard.actor("coder"), request=request))
    assert guard.as_sent(call, replace(request, input_parts=lambda: [*parts, "字" * 12_000])) is None
