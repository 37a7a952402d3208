"""Code blocks, which are judged as one call of the tool `execute_code`."""

from collections.abc import Callable
from typing import Any

from autogen.coding import CodeBlock, CodeResult

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.finding import turn_of
from ag2_tealtiger.classic.pace import run_now
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.texts import text_in
from ag2_tealtiger.classic.tools import author_of, convene, run_judged
from ag2_tealtiger.classic.turn import Turn, current_turn

CODE_TOOL = "execute_code"

Blocks = list[tuple[str, str]]
"""The language and the code of each."""


def execute_legacy(original: Original, agent: Agent, code_blocks: Blocks) -> Any:
    turn = turn_of(agent)
    return original(code_blocks) if turn is None else _judged(turn, code_blocks, original)


def execute(original: Original, agent: Agent, code_blocks: list[CodeBlock]) -> Any:
    turn = current_turn.get()
    if turn is None or turn.agent is not agent:  # agents can share an executor
        return original(code_blocks)
    results: list[CodeResult] = []

    def run(blocks: Blocks) -> tuple[int, str]:
        results.append(original([CodeBlock(language=language, code=code) for language, code in blocks]))
        return results[0].exit_code, results[0].output

    exit_code, output = _judged(turn, [(block.language, block.code) for block in code_blocks], run)
    if results and output == results[0].output:
        return results[0]
    return CodeResult(exit_code=exit_code, output=output)


def _judged(
    turn: Turn, blocks: Blocks, execute_blocks: Callable[[Blocks], tuple[int, str]]
) -> tuple[int, str]:
    exit_code = 1

    async def run(changed: Any) -> tuple[bool, str]:
        nonlocal exit_code
        exit_code, output = execute_blocks(blocks if changed is None else _blocks_in(changed))
        return exit_code == 0, output

    # AG2 also runs code from earlier messages, so the last speaker need not be its author.
    source = next((m for m in reversed(turn.messages) if blocks and blocks[0][1] in text_in(m)), {})
    panel = convene(turn, author_of(turn, source), turn.chat)
    arguments = {"blocks": [{"language": language, "code": code} for language, code in blocks]}
    action = panel.call(CODE_TOOL, arguments)
    succeeded, turn.code_output = run_now(run_judged(turn.chat.blocking_pace, turn, panel, action, run))
    return (0 if succeeded else exit_code or 1), str(turn.code_output)


def _blocks_in(arguments: Any) -> Blocks:
    return [(block["language"], block["code"]) for block in arguments["blocks"]]


def as_markdown(arguments: Any) -> str | None:
    """Approved code as its author wrote it. None for the arguments of an ordinary tool with the same name."""
    try:
        return "\n".join(f"```{language}\n{code}\n```" for language, code in _blocks_in(arguments))
    except (KeyError, TypeError):
        return None
