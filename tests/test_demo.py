import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing.model import Call, ScriptedModel

pytestmark = pytest.mark.skipif(find_spec("ag2") is None, reason="needs AG2 1.x")
needs_openai = pytest.mark.skipif(find_spec("openai") is None, reason="needs OpenAI's client")

DEMO = [sys.executable, "-m", "ag2_tealtiger.demo"]
STORY = [
    r"analyst +ALLOWED +search_logs",
    r"coder +DENIED +drop_table.*TOOL_NOT_ALLOWED",
    r"support +DENIED +send_email.*PII_DETECTED",
    r"tealtiger freeze coder",
    r"coder +SKIPPED .*AGENT_FROZEN",
    r"tealtiger unfreeze coder",
    r"coder +ALLOWED +run_tests",
    r"BUDGET_EXCEEDED",
    r"CLOSED +ALL_SPEAKERS_DENIED",
    r"Spent +(\$[\d.]+) of \$0.03; the model billed \1",
    r"\d+ entries, hash chain verified",
]


@pytest.fixture(autouse=True)
def files_go_to_tmp_path(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def demo(*arguments):
    return subprocess.run([*DEMO, *arguments], capture_output=True, text=True, timeout=150)


def assert_tells_the_story(run):
    assert (run.returncode, run.stderr) == (0, "")
    assert re.search("(?s:.*)".join(STORY), run.stdout), run.stdout
    assert "\x1b" not in run.stdout


def process_ids(output):
    return {int(pid) for pid in re.findall(r"(?:hub|analyst|coder|support|\(process) (\d+)", output)}


def assert_nothing_is_left(output, folder):
    for pid in process_ids(output):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    assert list(folder.iterdir()) == []


def test_the_demo_tells_its_story_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TEALTIGER_BACKEND", f"sqlite:///{tmp_path}/the-users-own.db")
    monkeypatch.setenv("TEALTIGER_MODE", "OBSERVE")
    run = demo()

    assert_tells_the_story(run)
    assert len(process_ids(run.stdout)) == 6
    assert_nothing_is_left(run.stdout, tmp_path)


def test_on_another_backend_each_run_keeps_to_a_namespace_of_its_own(redis_url):
    theirs = TealTigerGuard(backend=redis_url)
    theirs.freeze("*")
    for _ in range(2):
        run = demo("--backend", redis_url)
        assert_tells_the_story(run)
        demos = TealTigerGuard(backend=redis_url, namespace=re.search(r"namespace (\S+)", run.stdout)[1])
        assert f"{len(demos.audit_trail)} entries" in run.stdout
        assert f"Spent      ${demos.session_spend('demo'):.4f}" in run.stdout
    assert len(theirs.audit_trail) == 1


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(DEMO, start_new_session=True, **pipes) as run:
        cast = next(line for line in run.stdout if "Processes" in line)
        os.killpg(run.pid, signal.SIGINT)
        output, errors = run.communicate(timeout=60)

    assert (run.returncode, errors) == (130, "")
    assert_nothing_is_left(cast + output, tmp_path)


CTRL_C_AS_THE_CHANNEL_OPENS = """
import asyncio, signal, sys
from ag2_tealtiger.demo.__main__ import main

def wait_for(future, timeout, usual=asyncio.wait_for):
    if isinstance(future, asyncio.Future):
        future.add_done_callback(lambda _: signal.raise_signal(signal.SIGINT))
        asyncio.wait_for = usual
    return usual(future, timeout)

asyncio.wait_for = wait_for
sys.exit(main())
"""


def test_ctrl_c_that_comes_together_with_an_answer_is_not_lost():
    run = subprocess.run([sys.executable, "-c", CTRL_C_AS_THE_CHANNEL_OPENS], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--backend", "memory://"], "Processes cannot share"),
        (["--backend", "rediz://:hunter2@localhost"], "Did you mean 'redis'"),
        (["--model", "gpt-4o"], "OPENAI_API_KEY" if find_spec("openai") else "ag2[openai]"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, message, tmp_path):
    run = demo(*arguments)

    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr and run.stderr.count("\n") == 1 and "hunter2" not in run.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def serve(model_server, monkeypatch):
    def use(model):
        monkeypatch.setenv("OPENAI_BASE_URL", model_server.serve(model))
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
        return model

    return use


@needs_openai
def test_a_real_client_is_governed_and_its_words_stay_text(serve):
    model = serve(ScriptedModel(["[red]Hi\x1b[2J", Call("drop_table", {"name": "x"})], output_tokens=150))
    run = demo("--model", "gpt-4o")

    assert (run.returncode, run.stderr) == (0, "")
    assert r"[red]Hi\u001b[2J" in run.stdout
    assert re.search(r"TOOL_NOT_ALLOWED.*AGENT_FROZEN.*BUDGET_EXCEEDED", run.stdout, re.DOTALL)
    assert f"Spent      ${model.bill:.4f} of" in run.stdout


@needs_openai
def test_a_providers_error_ends_the_demo(serve, tmp_path):
    serve(ScriptedModel(lambda request: RuntimeError("Wrong key.")))
    run = demo("--model", "gpt-4o")

    assert run.returncode == 1
    assert "Wrong key." in run.stderr and "Traceback" not in run.stderr
    assert_nothing_is_left(run.stdout, tmp_path)


@needs_openai
def test_an_unpriced_model_is_refused_with_a_way_to_price_it(serve):
    serve(ScriptedModel())
    run = demo("--model", "home-made")
    assert run.returncode == 1 and "TEALTIGER_PRICES" in run.stderr
