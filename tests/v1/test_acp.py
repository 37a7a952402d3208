"""A scripted coding agent at the far end of a real ACP connection."""

import sys
from contextlib import AsyncExitStack

import pytest
from ag2 import Agent

from ag2_tealtiger import TealTigerGuard
from tealtiger import TealEngine
from tests.support.core import SSN, entries_with, guard_with
from tests.v1.support import NO_PII, entries, verdicts

acp = pytest.importorskip("acp")

SESSION = {"session_id": "s"}
ONLY_READING = {"type": "tool_allowlist", "allowed": ["acp_tool", "read_text_file"]}


class Coder:
    """Takes its steps in answer to each prompt, and keeps what came of each."""

    def __init__(self, *steps):
        self.steps, self.sessions, self.answers = steps, [], []

    def connected(self, client):
        self.client = client
        return self

    async def initialize(self, **_):
        return acp.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)

    async def new_session(self, **_):
        self.sessions.append([])
        return acp.NewSessionResponse(**SESSION)

    async def prompt(self, prompt, **_):
        self.sessions[-1].append("\n".join(block.text for block in prompt))
        for step in self.steps:
            try:
                self.answers.append(await step(self.client))
            except acp.RequestError as error:
                self.answers.append(str(error))
        await self.client.session_update(update=acp.update_agent_message_text("done"), **SESSION)
        return acp.PromptResponse(stop_reason="end_turn")


def write(path, content="text"):
    return lambda client: client.write_text_file(path=path, content=content, **SESSION)


def read(path):
    async def step(client):
        return (await client.read_text_file(path=path, **SESSION)).content

    return step


def run(code):
    async def step(client):
        started = await client.create_terminal(command=sys.executable, args=["-Sc", code], **SESSION)
        await client.wait_for_terminal_exit(terminal_id=started.terminal_id, **SESSION)
        return (await client.terminal_output(terminal_id=started.terminal_id, **SESSION)).output

    return step


def ask_leave(kind, title):
    async def step(client):
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [acp.schema.PermissionOption(option_id=each, name=each, kind=each) for each in kinds]
        call = acp.schema.ToolCallUpdate(tool_call_id="c", kind=kind, title=title)
        answer = await client.request_permission(options=options, tool_call=call, **SESSION)
        return answer.outcome.option_id

    return step


@pytest.fixture
async def hire(tmp_path):
    from ag2.acp.testing import duplex_acp_config

    def agent_of(coder, guard):
        config = duplex_acp_config(coder.connected, cwd=str(tmp_path), permission_policy="auto")
        stack.push_async_callback(config.aclose)
        agent = Agent("coder", config=config)
        if guard:
            guard.attach(agent)
        return agent

    async with AsyncExitStack() as stack:
        yield agent_of


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
async def test_files_and_commands_are_tool_calls(hire, tmp_path, mode):
    (tmp_path / "notes").write_text("tigers")
    coder, guard = (
        Coder(read("notes"), write("a"), run("open('b', 'w')")),
        guard_with(ONLY_READING, mode=mode),
    )
    assert (await hire(coder, guard).ask("go")).body == "done"

    assert coder.answers[0] == "tigers"
    assert {path.name for path in tmp_path.glob("[ab]")} == (set() if mode == "ENFORCE" else {"a", "b"})
    assert ["TOOL_NOT_ALLOWED" in str(each) for each in coder.answers[1:]] == [mode == "ENFORCE"] * 2
    assert verdicts(guard) == [
        ("coder", "read_text_file", "ALLOW"),
        ("coder", "terminal", "DENY"),
        ("coder", "write_text_file", "DENY"),
    ]


async def test_arguments_and_results_are_redacted(hire, tmp_path):
    (tmp_path / "notes").write_text(f"ssn {SSN}")
    coder = Coder(
        read("notes"), run("print(open('notes').read())"), run(f"print('a {SSN}')"), write("a", SSN)
    )
    await hire(coder, guard_with({**NO_PII, "action": "redact"})).ask("go")

    assert [answer[:3] for answer in coder.answers[:3]] == ["ssn", "ssn", "a ["]
    assert ["GOVERNANCE NOTICE" in answer for answer in coder.answers] == [False, False, True, True]
    assert SSN not in f"{coder.answers} {(tmp_path / 'a').read_text()}"


async def test_a_path_is_judged_as_it_will_be_opened_and_errors_reach_the_agent(hire, tmp_path):
    within = {"path": {"within": [str(tmp_path / "src")]}}
    guard = guard_with({"type": "arg_validation", "tools": ["*_text_file"], "constraints": within})
    coder = Coder(write("src/a"), write("src/../b"), read("src/missing"))
    await hire(coder, guard).ask("go")

    assert (tmp_path / "src/a").exists() and not (tmp_path / "b").exists()
    assert (
        "GOVERNANCE" not in coder.answers[2]
        and entries(guard, "tool_result")[-1].teec.execution_outcome == "failed"
    )


async def test_a_freeze_stops_an_agent_in_the_middle_of_its_work(hire, tmp_path):
    async def freeze(_):
        guard.freeze("coder")

    guard, coder = guard_with(), Coder(freeze, write("a"))
    await hire(coder, guard).ask("go")
    assert "AGENT_FROZEN" in coder.answers[1] and not (tmp_path / "a").exists()


async def test_an_approved_write_passes_when_it_is_asked_for_again(hire, tmp_path):
    guard = guard_with({"type": "tool_blocklist", "blocked": ["write_text_file"], "action": "refer"})
    coder = Coder(write("a"))
    reply = await hire(coder, guard).ask("go")
    assert not (tmp_path / "a").exists()
    guard.resolve_refer(guard.pending_referrals()[0].decision_id, "ALLOW", by="bo")
    await reply.ask("go on")
    assert (tmp_path / "a").exists() and "go on" in coder.sessions[0][1]


async def test_an_allowlist_must_accept_the_agents_own_tools(hire):
    coder, only_search = Coder(), {"type": "tool_allowlist", "allowed": ["search"]}
    assert "'acp_tool'" in (await hire(coder, guard_with(only_search)).ask("go")).body
    assert coder.sessions == []
    assert (await hire(coder, guard_with(only_search, mode="MONITOR")).ask("go")).body == "done"


@pytest.mark.parametrize(
    ("mode", "answers"),
    [("ENFORCE", ["allow_once", "reject_once", "reject_once"]), ("MONITOR", ["allow_always"] * 3)],
)
async def test_a_request_for_permission_is_judged(hire, mode, answers):
    coder = Coder(ask_leave("read", "Read a"), ask_leave("execute", "ls"), ask_leave("read", f"Find {SSN}"))
    await hire(coder, guard_with(ONLY_READING, NO_PII, mode=mode)).ask("go")
    assert coder.answers == answers


async def test_the_title_of_a_call_stays_out_of_the_trail(hire):
    def report(client):
        return client.session_update(update=acp.start_tool_call("c", "mysql -pswordfish"), **SESSION)

    guard = guard_with(NO_PII)
    await (await hire(Coder(report), guard).ask("go")).ask("again")
    assert [entry.tool_name for entry in entries_with(guard, "PROVIDER_TOOL_USED")] == ["acp_tool"] * 2
    assert "swordfish" not in repr(list(guard.audit_trail))


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
async def test_a_session_forgets_what_tealstate_evicts(hire, mode):
    size = {"max_tokens": 100, "on_exceeded": "truncate_oldest"}
    guard, coder = TealTigerGuard(TealEngine(policy={"state": {"size_governance": size}}), mode), Coder()
    messages = ["apple " * 60, "pear", "plum " * 40, "fig"]
    reply = hire(coder, guard)
    for message in messages:
        reply = await reply.ask(message)

    if mode == "MONITOR":
        assert coder.sessions == [messages]
    else:
        first, (recap, last) = coder.sessions
        assert (first, last) == (messages[:2], "fig")
        assert "apple" not in recap and "user: pear" in recap and recap.endswith(messages[2])


async def test_a_session_from_before_the_guard_is_replaced(hire, tmp_path):
    agent = hire(coder := Coder(write("a")), None)
    reply = await agent.ask("first")
    (tmp_path / "a").unlink()
    guard_with(ONLY_READING).attach(agent)
    await reply.ask("second")
    assert not (tmp_path / "a").exists() and "user: first" in coder.sessions[1][0]
