"""Starts the demo's other processes, and sees to it that none outlives the demo."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from contextlib import suppress
from dataclasses import asdict
from typing import Self

from ag2_tealtiger.demo.team import TEAM, DemoError, Setup


class Processes:
    def __init__(self, setup: Setup) -> None:
        self.agents: dict[str, Process] = {}
        self._setup = setup
        self._started: list[Process] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for process in self._started:
            with suppress(ProcessLookupError):
                process.kill()
        for process in self._started:
            await process.wait()

    async def start_agents(self, hub_url: str) -> None:
        for name in TEAM:
            agent = self.agents[name] = await self._start("ag2_tealtiger.demo.agent", name, hub_url)
            assert agent.stdin is not None
            # Not as an argument, which others can see: a backend's URL may hold a password.
            agent.stdin.write(json.dumps(asdict(self._setup)).encode() + b"\n")
        for name, agent in self.agents.items():
            assert agent.stdout is not None
            output = b""
            while (line := await agent.stdout.readline()).strip() != b"ready":
                if not line:
                    raise DemoError(f"The process of {name!r} did not start:\n{output.decode()}")
                output += line

    async def stop_agents(self) -> float:
        """What their scripted models have billed."""
        outputs = await asyncio.gather(*(_finish(agent) for agent in self.agents.values()))
        return sum(float(output.split()[-1]) for output in outputs)

    async def command(self, *arguments: str) -> int:
        """Run `tealtiger` as a person on call would, and return its process id."""
        process = await self._start("tealtiger", *arguments)
        await _finish(process)
        return process.pid

    async def _start(self, module: str, *arguments: str) -> Process:
        environment = {
            "TIKTOKEN_CACHE_DIR": "",  # leave no download behind
            **os.environ,
            "TEALTIGER_BACKEND": self._setup.backend,
            "TEALTIGER_NAMESPACE": self._setup.namespace,
            "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}",
        }
        # In a session of its own, so that Ctrl-C reaches only the demo, which ends it quietly.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", module, *arguments),
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            env=environment,
            start_new_session=True,
        )
        self._started.append(process)
        return process


async def _finish(process: Process) -> str:
    assert process.stdin is not None
    process.stdin.close()
    output = (await process.communicate())[0].decode()
    if process.returncode:
        raise DemoError(f"Process {process.pid} ended with status {process.returncode}:\n{output}")
    return output
