"""The checks that parse, met through real agents whose tools and executors only record their calls."""

import subprocess
import sys
from pathlib import Path

import pytest

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger import TealEngine
from tests.support.core import guard_with

EXAMPLES = Path(__file__).parents[2] / "examples"
POLICIES = EXAMPLES / "coding_agent.yaml"


def test_the_coding_agents_cases_pass():
    command = ["-m", "tealtiger", "policy", "test", POLICIES, EXAMPLES / "coding_agent_cases.yaml"]
    run = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


async def test_a_link_out_of_the_workspace_is_not_read(desk, tmp_path):
    (tmp_path / "out").symlink_to(tmp_path.parent)
    read = []

    def read_file(path: Path) -> str:
        read.append(path.name)
        return "text"

    guard = guard_with({"type": "arg_validation", "constraints": {"path": {"within": [str(tmp_path)]}}})
    model = ScriptedModel([Call("read_file", {"path": f"{tmp_path}/{name}"}) for name in ("a", "out/b")])
    await desk(guard, model, read_file).ask("Read both.")
    assert read == ["a"]
    assert "leads outside" in str(model.requests[-1])


@pytest.mark.parametrize("path", ["blocks.*.code", "blocks"])
def test_classics_code_blocks(path):
    autogen = pytest.importorskip("autogen")
    from autogen.coding import CodeResult, MarkdownCodeExtractor

    ran = []

    class Recorder:
        code_extractor = MarkdownCodeExtractor()

        def execute_code_blocks(self, code_blocks):
            ran.extend(block.code for block in code_blocks)
            return CodeResult(exit_code=0, output="")

        def restart(self):
            pass

    runner = autogen.ConversableAgent(
        "runner", code_execution_config={"executor": Recorder()}, human_input_mode="NEVER"
    )
    constraints = {path: {"commands": ["ls"]}}
    guard_with({"type": "arg_validation", "tool": "execute_code", "constraints": constraints}).attach(runner)
    good = ["sh\nls -l", "bash\n# List the files\nls"]
    for block in [*good, "sh\nls; rm a", "python\nls", "sh\n# filename: a\nls", "sh\n# conftest.py\nls"]:
        runner.generate_reply([{"role": "user", "content": f"```{block}\n```"}])
    assert ran == [block.partition("\n")[2] for block in good]


async def test_the_shell_and_code_tools_of_1x(tmp_path):
    ag2 = pytest.importorskip("ag2")
    from ag2.tools import LocalEnvironment, SandboxCodeTool, SandboxShellTool

    from ag2_tealtiger.testing.v1 import ScriptedConfig

    # These tools are real, so even the calls that must be denied only print.
    calls = [Call("run_shell_command", {"command": command}) for command in ("pwd", "pwd; echo a")]
    calls += [Call("run_code", {"code": "pwd", "language": language}) for language in ("bash", "python")]
    model, place = ScriptedModel(calls), LocalEnvironment(tmp_path)
    tools = [SandboxShellTool(place), SandboxCodeTool(place)]
    agent = ag2.Agent("coder", config=ScriptedConfig(model), tools=tools)
    TealTigerGuard(TealEngine.from_file(POLICIES)).attach(agent)
    await agent.ask("Where are we?")
    results = [said["content"] for said in model.requests[-1]["messages"] if said["role"] == "tool"]
    assert [tmp_path.name in result for result in results] == [True, False, True, False]
    assert ["ARG_VALIDATION" in result for result in results] == [False, True, False, True]
