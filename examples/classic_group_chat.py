"""An AG2 Classic group chat whose three agents run in their own processes, under one budget.

A fourth process freezes one of them for a while. It needs no key, but it does need A2A:

    pip install 'ag2-tealtiger[classic]' 'autogen[a2a]' 'a2a-sdk[http-server]' uvicorn
    python examples/classic_group_chat.py
    TEALTIGER_BACKEND=redis://localhost python examples/classic_group_chat.py
"""

import asyncio
import logging
import os
import socket
import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Process

import uvicorn
from autogen import ConversableAgent, GroupChatManager, UserProxyAgent
from autogen.a2a import A2aAgentServer, A2aRemoteAgent

from ag2_tealtiger import GovernedGroupChat, TealTigerGuard
from ag2_tealtiger.testing import ScriptedModel
from ag2_tealtiger.testing.classic import scripted_config
from tealtiger import TealEngine

POLICIES = [{"type": "cost_limit", "max_per_session": 0.025}, {"type": "pii_block"}]
LINES = {"planner": "Here is the next step.", "coder": "I have written it.", "reviewer": "It reads well."}


def new_guard():
    """Each process makes its own. They share whichever store is configured."""
    return TealTigerGuard(TealEngine(POLICIES))


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def serve(name, listener):
    model = ScriptedModel(lambda request: LINES[name], output_tokens=200)
    agent = ConversableAgent(name, llm_config=scripted_config(model), human_input_mode="NEVER")
    new_guard().attach(agent)
    app = A2aAgentServer(agent, url=url_of(listener)).build()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def set_frozen(name, frozen):
    guard = new_guard()
    (guard.freeze if frozen else guard.unfreeze)(name)
    print(f"  another process {'freezes' if frozen else 'unfreezes'} {name}", flush=True)


async def host(urls, operator):
    guard = new_guard()

    async def narrate(entry):
        if entry.action_kind == "speaker" and entry.action == "DENY":
            print(f"  {entry.agent_id} is skipped: {entry.reason_codes[0]}", flush=True)
        elif entry.action_kind == "message" and entry.agent_id in LINES:
            print(f"turn {entry.teec.turn_id}: {entry.agent_id} speaks", flush=True)
            if entry.teec.turn_id in (3, 6):
                await asyncio.wrap_future(operator.submit(set_frozen, "coder", entry.teec.turn_id == 3))

    guard.on_decision(narrate, wait=True)  # so that a freeze lands before the next turn
    members = [A2aRemoteAgent(url, name) for name, url in urls.items()]
    for member in members:
        member.human_input_mode = "NEVER"
    group = GovernedGroupChat(members, guard=guard, speaker_selection_method="round_robin", max_round=50)
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    session = str(uuid.uuid4())
    with guard.scope(session=session):
        await user.a_initiate_chat(GroupChatManager(group, silent=True), message="Build it.", silent=True)
    print(
        f"Spent ${guard.session_spend(session):.4f} of $0.025. Trail intact: {guard.verify_audit_trail().ok}"
    )


def main():
    logging.getLogger("a2a").setLevel(logging.ERROR)
    listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in LINES}
    servers = [Process(target=serve, args=item, daemon=True) for item in listeners.items()]
    for server in servers:
        server.start()
    with ProcessPoolExecutor(1) as operator:
        operator.submit(os.getpid).result()  # start it before this process has threads
        asyncio.run(host({name: url_of(listener) for name, listener in listeners.items()}, operator))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if not os.path.exists("tealtiger.toml"):
            os.environ.setdefault("TEALTIGER_BACKEND", f"sqlite:///{folder}/store.db")
        main()
