"""Real agents of either AG2, in eight processes, on one budget."""

import asyncio
import contextlib
import io

import pytest

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import ScriptedModel
from tealtiger import TealEngine
from tests.support.core import entries_with, race


def guard_on(url):
    return TealTigerGuard(TealEngine([{"type": "cost_limit", "max_per_session": 0.25}]), backend=url)


def asker_on_classic(guard, model):
    from autogen import ConversableAgent

    from ag2_tealtiger.testing.classic import scripted_config

    worker = ConversableAgent("worker", llm_config=scripted_config(model), human_input_mode="NEVER")
    user = ConversableAgent("user", human_input_mode="NEVER")
    guard.attach(worker)
    return lambda: user.initiate_chat(worker, message="Work.", max_turns=1).chat_history[-1]["content"]


def asker_on_v1(guard, model):
    from ag2 import Agent

    from ag2_tealtiger.testing.v1 import ScriptedConfig

    worker = Agent("worker", config=ScriptedConfig(model), plugins=[guard.plugin()])
    return lambda: asyncio.run(worker.ask("Work.")).body


def work_until_denied(make_asker, url):
    model = ScriptedModel(output_tokens=500)
    ask = make_asker(guard_on(url), model)
    with contextlib.redirect_stdout(io.StringIO()):
        while (answer := ask()) == "done":
            pass
    assert "BUDGET_EXCEEDED" in answer
    return model.bill


@pytest.mark.parametrize(("package", "make_asker"), [("autogen", asker_on_classic), ("ag2", asker_on_v1)])
def test_eight_processes_use_a_budget_up_and_never_pass_it(shared_url, package, make_asker):
    pytest.importorskip(package)
    # Spawning is slow, so each AG2 is spawned on one store and forked on the others.
    spawn = shared_url.startswith("sqlite" if package == "ag2" else "redis")
    guard = guard_on(shared_url)

    bill = sum(race(8, work_until_denied, make_asker, shared_url, method="spawn" if spawn else "fork"))

    assert 0.22 <= bill <= 0.25
    assert guard.session_spend("default") == pytest.approx(bill, abs=1e-9)
    assert sum(entry.cost_tracked for entry in guard.audit_trail) == pytest.approx(bill, abs=1e-9)
    assert len(entries_with(guard, "BUDGET_WARNING")) == 1
    assert guard.verify_audit_trail().ok
