"""Runs the command in this process, in a child, or in a child on a terminal."""

import io
import json
import os
import pty
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple

from ag2 import Agent

from ag2_tealtiger.testing import ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger.actions import Actor, event
from tealtiger.checks.accounts import DAY_MS
from tealtiger.cli.app import run

COMMAND = [sys.executable, "-m", "tealtiger"]
REFER_PAYMENTS = {"type": "tool_blocklist", "id": "payments", "blocked": ["pay*"], "action": "refer"}
HOSTILE = "[bold red]x[/] <img src=x onerror=alert(1)>\x1b[2J\x9b1m\r\nFORGED\u202e\u2028\U000e0041\ufe0f"
HOSTILE_AS_SHOWN = r"[bold red]x[/] <img src=x onerror=alert(1)>\u001b[2J\u009b1m\r\nFORGED\u202e\u2028"


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def tealtiger(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = run([str(argument) for argument in arguments])
    return Ran(code, out.getvalue(), err.getvalue())


def start(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.Popen([*COMMAND, *arguments], text=True, env=buffered, **(pipes | options))


def in_child(*arguments):
    with start(*arguments) as child:
        out, err = child.communicate()
    return Ran(child.returncode, out, err)


def on_terminal(*arguments, typed=""):
    """Both streams come back as `out`, from a terminal 80 columns wide."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "80", "TERM": "xterm"}
    child = subprocess.Popen(
        [*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    os.write(ours, typed.encode())
    shown = b""
    with suppress(OSError):  # how Linux says that the terminal has closed
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    return Ran(child.wait(), shown.decode().replace("\r\n", "\n"), "")


def refer(guard, arguments, *, agent="clerk", tool="pay"):
    decision = guard.check_tool(agent, tool, arguments)
    assert decision.action == "REFER"
    return decision.decision_id


def clerk(guard, script, paid):
    """A real agent and its model. Its one tool appends to `paid`."""

    def pay(amount: int) -> str:
        paid.append(amount)
        return f"Paid {amount}."

    model = ScriptedModel(script)
    agent = Agent("clerk", config=ScriptedConfig(model), tools=[pay])
    guard.attach(agent)
    return agent, model


def log_events(guard, count, agent="filler", days_ago=0):
    when = guard.store.now() - days_ago * DAY_MS

    def step(tx):
        for _ in range(count):
            tx.log(event("audit", Actor(agent), "FILLER", "", timestamp_ms=when))

    guard.store.transact(step)
