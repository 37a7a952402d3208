"""What a request learns of its own denials and referrals."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from autogen import GroupChat
from autogen.agents.experimental.reasoning import ReasoningAgent
from pydantic import BaseModel

from ag2_tealtiger import ReplyRefused
from tests.classic.lab import LOOKUP, NO_SSN, ONLY_LOOKUP, PAY, both_paces, chat, entries, manager_of, served
from tests.classic.paths import PATHS, Scene
from tests.support.core import SSN, guard_with

GO = [{"role": "user", "content": "go"}]


class Answer(BaseModel):
    total: int


def denied_ids(guard):
    return sorted(entry.decision_id for entry in guard.audit_trail if entry.action == "DENY")


@pytest.mark.parametrize("name", PATHS)
def test_a_scope_learns_of_a_denial_on_every_path(lab, name):
    guard, (start, arguments) = guard_with({"type": "tool_blocklist", "blocked": ["*"]}), PATHS[name]
    with guard.scope() as run:
        start(Scene(lab, guard), *arguments)
    assert run.denied and sorted(each.decision_id for each in run.denied) == denied_ids(guard)


def test_a_run_that_is_read_later_reports_to_the_scope_that_started_it(lab):
    guard, (assistant, user) = guard_with(ONLY_LOOKUP, NO_SSN), lab.pair([PAY])
    guard.attach(assistant)
    with guard.scope() as run:
        response = user.run(assistant, message=SSN)
    with guard.scope() as other:
        response.process()
    assert ([each.subject.kind for each in run.denied], other.denied) == (["message", "tool_call"], [])


def test_threads_each_get_their_own(lab):
    guard = guard_with({**ONLY_LOOKUP, "action": "refer"})
    pairs = [lab.pair([call]) for call in (PAY, LOOKUP) * 2]

    def serve(pair):
        guard.attach(pair[0])
        with guard.scope() as run:
            chat(*reversed(pair))
        return len(run.pending), len(run.denied)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, pairs)) == [(1, 0), (0, 0)] * 2


def test_a_request_with_no_scope_gets_nothing_of_the_one_before(lab):
    guard, (assistant, user) = guard_with(), lab.pair()
    guard.attach(assistant)
    with guard.scope(labels={"user": "ann"}) as run:
        chat(user, assistant)
    guard.freeze("assistant")
    assistant.generate_reply(GO, sender=user)
    assert (guard.audit_trail[-1].action, guard.audit_trail[-1].labels, run.denied) == ("DENY", {}, [])


@both_paces
@pytest.mark.parametrize("action", ["deny", "refer"])
def test_a_refused_structured_reply_raises(lab, pace, action):
    guard = guard_with({"type": "cost_limit", "max_per_session": 1e-9, "action": action})
    guard.attach(assistant := lab.agent("assistant", settings={"response_format": Answer}))
    with pytest.raises(ReplyRefused) as raised:
        chat(lab.user(), assistant, pace=pace)
    assert raised.value.decision.action == action.upper() and len(entries(guard, "model_call")) == 1
    with pytest.raises(ReplyRefused):
        assistant.client.create(messages=GO)


def test_a_manager_that_parses_a_denial_raises_it(lab):
    def choose(last, group):
        return members[1] if last is members[0] else Answer.model_validate_json(group.messages[-1]["content"])

    guard, members = guard_with(NO_SSN), [lab.user(), lab.agent("assistant", [SSN]), lab.agent("other")]
    guard.attach(members[1])
    with pytest.raises(ReplyRefused, match="PII_DETECTED"):
        chat(members[0], manager_of(GroupChat(members, speaker_selection_method=choose)))


@pytest.mark.parametrize("method", ["beam_search", "dfs", "mcts", "lats"])
@pytest.mark.parametrize("calls", [0, 1, 2])
def test_a_reasoning_agent_answers_with_the_denial_when_its_budget_ends(lab, method, calls):
    def think(request):
        if len(lab.requests("thinker")) >= calls:
            guard.set_budget("thinker", 0)
        return "REFLECTION:\nFine.\n\n**Possible Options:**\nOption 1: Add.\nOption 2: Count."

    guard = guard_with(mode="ENFORCE", denial_text="Sorry.")
    agent = lab.agent("thinker", think, ReasoningAgent, reason_config={"method": method, "max_depth": 3})
    guard.attach(agent)
    guard.set_budget("thinker", 100 if calls else 0)
    assert chat(lab.user(), agent, max_turns=1).summary == "Sorry."
    assert len(lab.requests("thinker")) == calls


def test_an_agents_own_error_is_not_hidden(lab):
    guard, (assistant, user) = guard_with(), lab.pair()
    assistant.register_reply([user], lambda *_, **__: int("x"))
    guard.attach(assistant)
    with pytest.raises(ValueError, match="invalid literal"):
        chat(user, assistant)


def test_a_customer_reads_the_configured_text_and_it_is_never_judged(lab):
    guard, user = guard_with({**NO_SSN, "action": "refer"}, pending_text=f"{SSN} {{decision_id}}"), lab.user()
    guard.attach(assistant := lab.agent("assistant", [SSN]))
    with guard.scope() as run:
        assert chat(user, assistant, max_turns=1).summary == f"{SSN} {run.pending[0].decision_id}"
    guard.mode = "MONITOR"
    guard.mode = "ENFORCE"
    chat(user, assistant, max_turns=1, clear_history=False)
    assert len(guard.pending_referrals()) == 1


@pytest.mark.parametrize("settings", [{}, {"response_format": Answer}])
def test_a_served_agent_answers_with_the_configured_text(lab, settings):
    guard = guard_with(denial_text="Sorry.")
    guard.attach(assistant := lab.agent("assistant", settings=settings))
    guard.freeze("assistant")
    assert chat(lab.user(), served(assistant), pace="async", max_turns=1).summary == "Sorry."
