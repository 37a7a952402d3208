import asyncio
from pathlib import Path

import pytest
from autogen.coding import LocalCommandLineCodeExecutor

from ag2_tealtiger import GovernedGroupChat
from ag2_tealtiger.testing import Call
from tests.classic.lab import LOOKUP, NO_SSN, PAY, Lab, both_paces, chat, manager_of, served, verdicts
from tests.classic.test_arguments import Payee
from tests.faults.support import Clock, let_pass
from tests.support.core import SSN, entries_with, guard_with, race

ASK_FIRST = {"type": "tool_blocklist", "blocked": ["pay", "execute_code"], "action": "refer"}
ASK_ABOUT_SSN = {**NO_SSN, "action": "refer"}


def resolve(guard, resolution="ALLOW", **options):
    (receipt,) = guard.pending_referrals()
    guard.resolve_refer(receipt.decision_id, resolution, "reviewer-1", **options)


@pytest.fixture
def referred(lab):
    """Runs a chat up to its referral, and gives the guard and a way to go on."""

    def start(script=(PAY,), *tools, policy=ASK_FIRST, message="go", pace="sync", **options):
        assistant, user = lab.pair(script, *tools)
        guard = guard_with(policy, **options)
        guard.attach(assistant)
        chat(user, assistant, message, pace)
        return guard, lambda fresh=False, said="": chat(user, assistant, said, pace, clear_history=fresh)

    return start


@both_paces
def test_an_approved_call_runs_once_without_the_model_asking_again(lab, referred, pace):
    guard, go_on = referred([[LOOKUP, PAY], PAY], pace=pace)
    assert lab.ran == [("lookup", "weather")]
    assert lab.results()[1].startswith("[GOVERNANCE PENDING] Tool: pay")
    resolve(guard)

    go_on()
    go_on()

    assert lab.ran[1:] == [("pay", 13)]
    assert lab.results()[-1] == "paid 13 USD"
    assert len(lab.requests()) == 3 + 2


def test_an_approval_stays_in_its_conversation(lab, referred):
    guard, go_on = referred()
    resolve(guard)
    go_on(fresh=True)
    assert lab.ran == []


def test_a_reviewer_can_edit_the_arguments(lab, referred):
    guard, go_on = referred()
    resolve(guard, arguments={"amount": "5"})
    go_on()
    assert lab.ran == [("pay", 5)]


def test_an_approved_call_keeps_its_nested_arguments(lab, referred):
    def pay(payee: Payee) -> str:
        lab.ran.append((payee.tax_id.get_secret_value(), str(payee.share)))
        return "paid"

    guard, go_on = referred([Call("pay", {"payee": {"taxId": "7", "share": "0.25"}})], pay)
    resolve(guard)
    go_on()
    assert lab.ran == [("7", "0.25")]


@both_paces
def test_a_rejection_reaches_the_agent_with_its_note_and_stays(lab, referred, pace):
    guard, go_on = referred(pace=pace)
    resolve(guard, "DENY", note="Use the other account.")
    for _ in range(2):
        go_on()
        assert str(lab.requests()[-1]).count("Use the other account.") == 1
    assert lab.ran == []


def test_an_expired_approval_never_runs(lab, referred):
    guard, go_on = referred(backend=Clock("memory://"), referral_seconds=60)
    resolve(guard)
    let_pass(61, guard)
    go_on()
    assert lab.ran == []


@pytest.mark.parametrize("frozen", ["assistant", "user"])
def test_an_approved_call_does_not_run_after_a_freeze(lab, referred, frozen):
    guard, go_on = referred()
    resolve(guard)
    guard.freeze(frozen)
    go_on()
    assert lab.ran == []


def test_an_approved_call_that_is_changed_on_its_way_never_runs(lab):
    assistant, user = lab.pair([PAY])
    guard = guard_with(ASK_FIRST)
    guard.attach(assistant)
    chat(user, assistant)
    resolve(guard)
    user.register_hook("safeguard_tool_inputs", lambda call: {**call, "arguments": '{"amount": 999}'})
    chat(user, assistant, "", clear_history=False)
    assert (lab.ran, "REFER_EXPIRED" in lab.results()[-1]) == ([], True)


@both_paces
@pytest.mark.parametrize(
    ("answer", "ran"), [("ALLOW", [("pay", 5)]), ("DENY", []), ("freeze", []), (None, [])]
)
def test_a_call_can_wait_in_place(lab, pace, answer, ran):
    assistant, user = lab.pair([PAY])
    guard = guard_with(ASK_FIRST, referral_wait_seconds=30 if answer else 0.05)
    guard.attach(assistant)

    @guard.on_referral
    def review(receipt):
        if answer == "freeze":
            guard.freeze("assistant")
        elif answer:
            resolve(guard, answer, **({"arguments": {"amount": 5}} if ran else {}))

    result = chat(user, assistant, pace=pace).chat_history[2]["content"]
    assert lab.ran == ran
    assert {"ALLOW": "paid", "DENY": "REFER_DENIED", "freeze": "FROZEN", None: "PENDING"}[answer] in result


@pytest.mark.parametrize("waiting", ["call", "first message", "reply"])
async def test_waiting_in_place_leaves_the_event_loop_free(lab, waiting):
    assistant, user = lab.pair({"call": [PAY], "reply": [SSN]}.get(waiting, []))
    guard = guard_with(ASK_FIRST, ASK_ABOUT_SSN, referral_wait_seconds=5)
    guard.attach(assistant)
    running = asyncio.create_task(
        user.a_initiate_chat(assistant, message=SSN if waiting == "first message" else "go")
    )
    while not guard.pending_referrals():
        await asyncio.sleep(0.005)
    resolve(guard)
    assert "PENDING" not in str((await running).chat_history)


@pytest.mark.timeout(30)
@pytest.mark.parametrize("step", ["code", "legacy call", "served tool"])
def test_a_step_that_ag2_runs_on_the_event_loop_does_not_wait_there(lab, step):
    script = {"code": ["```sh\necho once\n```"], "served tool": [PAY]}.get(step, [])
    assistant = lab.agent("assistant", script, functions=lab.tools())
    user = lab.user(code_execution_config={"executor": LocalCommandLineCodeExecutor(work_dir="code")})
    guard = guard_with(ASK_FIRST, referral_wait_seconds=600)
    guard.attach(assistant)
    if step == "legacy call":
        lab.equip(assistant, user)
        chat(assistant, user, {"function_call": {"name": "pay", "arguments": '{"amount": 13}'}}, "async")
    else:
        chat(user, served(assistant) if step == "served tool" else assistant, pace="async")
    assert (len(guard.pending_referrals()), lab.ran) == (1, [])


@both_paces
def test_an_agents_approved_message_is_delivered(lab, referred, pace):
    guard, go_on = referred([f"it is {SSN}"], policy=ASK_ABOUT_SSN, pace=pace)
    assert SSN not in lab.received()
    resolve(guard)
    assert [m["content"] for m in go_on().chat_history].count(f"it is {SSN}") == 1
    assert guard.pending_referrals() == []


@pytest.mark.parametrize("source", ["user", "tool"])
def test_an_approved_message_or_result_reaches_the_model(lab, referred, source):
    def lookup(query: str) -> str:
        return SSN if source == "tool" else "nothing"

    guard, go_on = referred([LOOKUP], lookup, policy=ASK_ABOUT_SSN, message=SSN if source == "user" else "go")
    assert SSN not in lab.received()
    resolve(guard)
    go_on()
    go_on()
    assert str(lab.requests()[-1]).count(SSN) == 1
    assert guard.pending_referrals() == []


def test_approved_code_runs(lab):
    assistant, guard = lab.agent("assistant", ["```sh\necho once >> ../ran\n```"]), guard_with(ASK_FIRST)
    user = lab.user(code_execution_config={"executor": LocalCommandLineCodeExecutor(work_dir="code")})
    guard.attach(assistant)
    chat(user, assistant)
    assert not Path("ran").exists()
    resolve(guard)
    chat(user, assistant, "", clear_history=False)
    assert Path("ran").read_text() == "once\n"


@both_paces
def test_a_group_carries_on_and_the_call_runs_at_its_agents_next_turn(lab, pace):
    guard = guard_with(ASK_FIRST)
    assistant, user = lab.pair([PAY])
    other = lab.agent(
        "other", lambda _: resolve(guard) or "meanwhile" if guard.pending_referrals() else "done"
    )
    group = GovernedGroupChat([user, other, assistant], guard=guard, speaker_selection_method="round_robin")
    chat(other, manager_of(group), pace=pace)
    assert [message["content"] for message in group.messages[3::2]] == ["meanwhile", "paid 13 USD"]
    assert verdicts(guard) == [("assistant", "pay", "REFER"), ("assistant", "pay", "ALLOW")]


def test_a_served_agent_resumes_in_its_callers_conversation(lab):
    assistant, user, guard = (
        lab.agent("assistant", [PAY], functions=lab.tools()),
        lab.user(),
        guard_with(ASK_FIRST),
    )
    guard.attach(assistant)
    guard.attach(user)
    remote = served(assistant)
    chat(user, remote, pace="async")
    resolve(guard)
    chat(user, remote, "", pace="async", clear_history=False)
    assert lab.ran == [("pay", 13)]


def continue_ticket(url, script):
    lab, guard = Lab(None), guard_with(ASK_FIRST, backend=url)
    assistant, user = lab.pair(script)
    guard.attach(assistant)
    with guard.scope(conversation="ticket-7"):
        chat(user, assistant, "go" if script else "", silent=True)
    return lab.ran


def test_a_named_conversation_resumes_once_among_racing_processes(shared_url):
    assert race(1, continue_ticket, shared_url, [PAY]) == [[]]
    guard = guard_with(backend=shared_url)
    resolve(guard)
    assert sorted(race(8, continue_ticket, shared_url, [])) == [[]] * 7 + [[("pay", 13)]]
    assert entries_with(guard, "REFER_RESOLVED")[-1].teec.approval_id == "reviewer-1"
