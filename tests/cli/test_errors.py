import gc
import io
import json
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from itertools import count

import pytest

from tealtiger.cli.app import run
from tests.cli.support import start, tealtiger
from tests.support.core import guard_with
from tests.support.redis_server import RedisServer, free_port, needs_real_redis

STORE_COMMANDS = [
    "status",
    "freeze coder",
    "unfreeze coder",
    "budget show",
    "budget set coder 1",
    "budget reset coder",
    "referrals list",
    "referrals deny x --by me",
    "context show",
    "audit tail",
    "audit export out.jsonl",
    "audit verify",
    "audit prune --keep 1 --yes",
    "policy suggest",
    "console",
]


@pytest.mark.parametrize("command", STORE_COMMANDS)
def test_no_command_works_on_a_store_that_no_agent_reads(command):
    ran = tealtiger(*command.split(), "--json")
    assert (ran.code, ran.out) == (3, "")
    assert "No shared backend" in ran.err


def test_a_missing_file_is_not_created(tmp_path):
    ran = tealtiger("freeze", "coder", "--backend", "sqlite:///typo.db")
    assert (ran.code, ran.out) == (3, "")
    assert "typo.db" in ran.err
    assert list(tmp_path.iterdir()) == []


def test_a_mistyped_namespace_is_refused(guard):
    ran = tealtiger("freeze", "coder", "--namespace", "typo")
    assert ran.code == 3
    assert "'typo'" in ran.err


def test_options_go_before_or_after_the_command_and_beat_the_environment(local_guard):
    other = guard_with(backend="sqlite:///other.db", namespace="shop")
    options = ["--backend", "sqlite:///other.db", "--namespace", "shop", "--json"]
    assert tealtiger(*options, "freeze", "a").json["frozen"]
    assert tealtiger("freeze", "b", *options).json["frozen"]
    assert [agent.agent_id for agent in other.agents()] == ["a", "b"]
    assert local_guard.agents() == []


def test_postgres_errors_have_their_exit_codes_and_no_password(postgres):
    url = postgres.new_database()
    empty = tealtiger("status", "--backend", url)
    refused = tealtiger("status", "--backend", url.replace("postgres@", "nobody:hunter2@"))
    down = tealtiger("freeze", "coder", "--backend", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db")
    assert (empty.code, refused.code, down.code) == (3, 3, 4)
    assert "no store" in empty.err and "refused the login" in refused.err
    assert "hunter2" not in refused.err + down.err


@needs_real_redis
def test_a_password_is_never_printed():
    with RedisServer("requirepass right") as server:
        url = server.url.replace("//", "//:hunter2@")
        refused = tealtiger("status", "--backend", url)
    down = tealtiger("freeze", "coder", "--backend", url)
    assert (refused.code, down.code, down.out) == (3, 4, "")
    mistakes = [
        tealtiger("status", url),
        tealtiger(url, "status"),
        tealtiger("status", f"--backnd={url}"),
        tealtiger("status", "--backend", url.replace("redis", "reddis")),
        tealtiger("status", f"{server.url}?password=hunter2"),
        tealtiger("audit", "verify", url),
        tealtiger("policy", "check", url),
    ]
    for ran in [refused, down, *mistakes]:
        assert ran.err.startswith("Error: ")
        assert "hunter2" not in ran.out + ran.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("freeze", "agent"),
        ("freeze " + "x" * 300, "limit is 256"),
        ("budget set coder 1,50", "2.50"),
        ("budget set coder nan", "nan"),
        ("budget set * 1", "only freezes"),
        ("budget reset", "agent or a session"),
        ("budget show a --session b", "not both"),
        ("referrals deny x --all", "either ids"),
        ("freeze a --tool pay", "either an agent"),
        ("freeze --label user", "NAME=VALUE"),
        ("limit set nope 1", "no limit with the id"),
        ("policy rollback", "No policies have been pushed"),
        ("spending --per usr", "No entry has a label"),
        ("referrals approve x --by me --arguments [1]", "JSON object"),
        ('referrals approve x --by me --arguments {"a":1,"a":2}', "repeated"),
        ("referrals approve x --by me --arguments " + "[" * 5000, "not valid JSON"),
        ("audit tail --since yesterday", "neither a time"),
        ("audit tail --since 99999999d", "neither a time"),
        ("audit tail --action block", "block"),
        ("audit verify missing.jsonl", "missing.jsonl"),
        ("audit verify --checkpoint soon", "checkpoint"),
        ("audit export nowhere/out.jsonl", "no folder"),
        ("audit prune --yes", "--before"),
        ("audit prune --before 0 --yes", "neither a time"),
        ("audit prune --before= --yes", "neither a time"),
        ("context show nobody", "no context"),
        ("policy check missing.yaml", "missing.yaml"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_gets_one_line_that_names_the_cause_and_changes_nothing(local_guard, command, cause):
    ran = tealtiger(*command.split())
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert cause.lower() in ran.err.lower()
    assert len(local_guard.audit_trail) == 0


def test_help_names_every_command():
    shown = tealtiger("--help").out
    assert all(command.split()[0] in shown for command in STORE_COMMANDS)


@pytest.mark.parametrize("command", ["audit tail -n 500", "audit tail --json", "status"])
def test_a_closed_pipe_is_quiet(local_guard, command):
    for _ in range(200):
        local_guard.check_tool("coder", "read")
    with start(*command.split()) as child:
        child.stdout.close()
        assert (child.wait(), child.stderr.read()) == (141, "")


def test_follow_shows_new_matches_and_ends_quietly_on_ctrl_c(guard):
    guard.check_tool("coder", "earlier")
    with start("audit", "tail", "--follow", "--agent", "coder") as child:
        try:
            assert "earlier" in child.stdout.readline()
            guard.check_tool("other", "unwanted")
            guard.check_tool("coder", "later")
            assert "later" in child.stdout.readline()
        finally:
            child.send_signal(signal.SIGINT)
        assert (child.communicate(), child.returncode) == (("", ""), 130)


def test_follow_ends_quietly_wherever_ctrl_c_lands(local_guard, caplog, monkeypatch, request):
    def ctrl_c_at(point):
        points = count()

        def profile(frame, event, _):
            # Counting starts when the earlier entry has been shown.
            if event == "c_return" and "earlier" in sys.stdout.getvalue() and next(points) == point:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        return profile

    monkeypatch.setattr("tealtiger.audit.follow._POLL_SECONDS", 0.0001)
    gc.disable()  # Python drops an interrupt that lands in a finaliser.
    request.addfinalizer(gc.enable)
    local_guard.check_tool("coder", "earlier")
    for point in range(200):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            sys.setprofile(ctrl_c_at(point))
            code = run(["audit", "tail", "--follow"])
        assert (point, code, errors.getvalue(), caplog.text) == (point, 130, "", "")


def test_freeze_loads_nothing_slow(guard):
    script = "import sys, tealtiger.cli.app as cli; assert not cli.run(['freeze', 'a']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    slow = {"ag2", "autogen", "tealtiger.engine", "rich", "starlette", "tiktoken", "yaml"}
    assert slow.isdisjoint(loaded.stdout.split())
    assert guard.is_frozen("a")


def test_the_console_names_its_extra_when_that_is_missing(local_guard, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    ran = tealtiger("console")
    assert ran.code == 2
    assert "ag2-tealtiger[console]" in ran.err


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("budget set coder", 2),
        ("policy check missing.yaml", 2),
        ("status redis://user:hunter2@localhost", 2),
        ("status --namespace unused", 3),
        ("referrals show unknown", 5),
    ],
)
def test_with_json_an_error_is_json(local_guard, command, code):
    ran = tealtiger(*command.split(), "--json")
    error = json.loads(ran.err)
    assert (ran.code, ran.out, error["exit_code"]) == (code, "", code)
    assert tealtiger(*command.split()).err == f"Error: {error['error']}\n"
    assert "hunter2" not in ran.err


def test_the_version():
    assert tealtiger("--version") == (0, f"{version('ag2-tealtiger')}\n", "")
