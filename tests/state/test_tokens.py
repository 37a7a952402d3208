"""Token counts, each in a new process, since an encoding loads once."""

import json
import os
import socket
import subprocess
import sys

import pytest

TEXTS = [
    "Customer account balance: $4,521.00",
    "<|endoftext|>",
    "会议改到下周举行。",
    "plain words " * 50,
    "0x9f3A;" * 40,
]
COUNT = """
import asyncio, json, sys
from tealtiger import TealState, tokens

tokens._LOAD_SECONDS = float(sys.argv[2])

async def main():
    state = TealState()
    for text in json.loads(sys.argv[1]):
        await state.evaluate_mutation({"type": "add", "entry": {"content": text}}, {"agent_id": "bot"})
    print([entry.tokens for entry in await state.get_entries("bot")])

asyncio.run(main())
"""
WARNING = "tokens are estimated high"
O200K_COUNTS = [10, 7, 7, 101, 280]


def count_in_a_new_process(patience, **environment):
    command = [sys.executable, "-c", COUNT, json.dumps(TEXTS), str(patience)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60, check=True
    )
    return json.loads(done.stdout), done.stderr


def test_tokens_are_counted_with_the_real_encoding():
    counts, log = count_in_a_new_process(30)
    if WARNING in log:
        pytest.skip(
            "The o200k_base encoding is out of reach. Set TIKTOKEN_CACHE_DIR to a folder that has it."
        )
    assert counts == O200K_COUNTS


STALLED = """
import os, threading, requests, tiktoken, tiktoken.registry
from tealtiger import tokens

stalled = threading.Event()
requests.get = lambda url: (stalled.set(), threading.Event().wait())
tokens._LOAD_SECONDS = 0.1
tokens.count_tokens("first")
assert stalled.wait(20)

def use_both():
    ranks = {bytes([n]): n for n in range(256)}
    own = dict(name="own", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    tiktoken.list_encoding_names()
    tiktoken.registry.ENCODING_CONSTRUCTORS["own"] = lambda: own
    print(tiktoken.get_encoding("own").encode("a"), tokens.count_tokens("12345"), flush=True)

if os.fork():
    os.wait()
use_both()
"""


def test_a_stalled_download_holds_up_no_other_encoding_no_fork_and_no_exit(tmp_path):
    environment = os.environ | {"TIKTOKEN_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", STALLED], env=environment, capture_output=True, timeout=30)

    assert (done.returncode, done.stdout) == (0, b"[97] 5\n" * 2)


@pytest.mark.parametrize("network", ["silent", "refusing"])
def test_offline_the_estimate_is_high_and_is_announced_once(tmp_path, network):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        if network == "silent":
            proxy.listen()
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = {"https_proxy": url, "HTTPS_PROXY": url, "no_proxy": "", "NO_PROXY": ""}
        counts, log = count_in_a_new_process(1, TIKTOKEN_CACHE_DIR=str(tmp_path), **proxies)

    assert all(estimate >= real for estimate, real in zip(counts, O200K_COUNTS, strict=True))
    assert log.count(WARNING) == 1 and "Traceback" not in log
