"""One agent's process. It reads its setup from standard input, and lives until that is closed."""

import asyncio
import json
import logging
import sys
from itertools import chain, repeat

from ag2 import Agent
from ag2.config import ModelConfig, OpenAIConfig
from ag2.network import HubClient, WsLink

from ag2_tealtiger.demo.team import OUTPUT_TOKENS, TEAM, Setup
from ag2_tealtiger.testing.model import ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig


async def take_part(name: str, hub_url: str, setup: Setup) -> None:
    role = TEAM[name]
    scripted = ScriptedModel(chain(role.script, repeat(role.script[-1])), output_tokens=OUTPUT_TOKENS)
    config: ModelConfig = ScriptedConfig(scripted)
    if setup.model is not None:
        config = OpenAIConfig(setup.model, max_completion_tokens=OUTPUT_TOKENS)
    prompt = f"You are the {name} of a team. {role.brief} Answer in one short sentence."
    agent = Agent(name, prompt, config=config, tools=role.tools)
    with setup.guard() as guard:
        guard.attach(agent)
        async with HubClient(WsLink(hub_url)) as hub:  # type: ignore[arg-type]
            await hub.register(agent, attach_plugin=False)
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.read)
    print(scripted.bill)


if __name__ == "__main__":
    logging.disable()  # the hub hears of a failed turn, and tells of it
    asyncio.run(take_part(sys.argv[1], sys.argv[2], Setup(**json.loads(input()))))
