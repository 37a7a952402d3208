"""On the memory backend, an async caller leaves its loop only for work that is slow."""

import threading

from tealtiger.actions import Action, ModelRequest
from tests.support.core import guard_with

BUDGET = {"type": "cost_limit", "max_per_session": 100}


async def decided_in_a_thread(guard, text):
    threads = []

    def input_parts():
        threads.append(threading.current_thread())
        return [text]

    request = ModelRequest("metered", input_parts, 10)
    decision = await guard.a_decide(Action("model_call", guard.actor("coder"), request=request))
    assert decision.allowed and decision.charge.held
    return threads[-1] is not threading.current_thread()


async def test_a_model_call_hops_only_to_load_libraries_or_to_count_much_new_text():
    guard, long_text = guard_with(BUDGET), "A page that no other test counts. " * 1000
    hops = [await decided_in_a_thread(guard, text) for text in ("first", "second", long_text, long_text)]
    assert hops == [True, False, True, False]
    assert len(guard.audit_trail) == 4


async def test_a_resolution_is_delivered_in_a_thread(monkeypatch):
    guard = guard_with({"type": "pii_block", "action": "refer"})
    message = Action("message", guard.actor("user"), payload="a@example.com", recipient="coder")
    guard.resolve_refer(guard.decide(message).decision_id, "ALLOW", "ticket-1")
    threads, evaluate = set(), guard.engine.evaluate

    def watched(action):
        threads.add((action.kind, threading.current_thread() is threading.main_thread()))
        return evaluate(action)

    monkeypatch.setattr(guard.engine, "evaluate", watched)
    request = ModelRequest("metered", list, 10)
    turn = await guard.a_decide(Action("model_call", guard.actor("coder"), request=request, resumable=True))
    assert "a@example.com" in turn.resumed.notices[0]
    assert threads == {("model_call", True), ("message", False)}
