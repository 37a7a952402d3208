"""How long a person on call waits: `freeze` beside `import ag2`, and a short trail beside a long one.

    python -m benchmarks.on_call [--entries N] [REDIS_URL]

Without a URL it starts a private Redis server. It leaves its entries in a server that you name.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import nullcontext
from copy import copy
from functools import partial
from pathlib import Path

from starlette.testclient import TestClient

from tealtiger import Governor
from tealtiger.console.access import Secrets
from tealtiger.console.app import build_app
from tests.support.redis_server import running_redis

TEALTIGER = Path(sys.executable).with_name("tealtiger")
SHORT_TRAIL = 1000
AGENTS = [f"agent-{number}" for number in range(20)]
COMMANDS = ("status", "audit tail", "audit tail --agent nobody")
PAGES = ("/agents", "/referrals", "/chart", "/audit", "/audit?agent=nobody")


def best_times(jobs, rounds):
    """Wall time in ms. The jobs take turns, so that a busy spell slows them all."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            times[name].append((time.perf_counter() - started) * 1000)
    return {name: min(runs) for name, runs in times.items()}


def process(*command):
    return partial(subprocess.run, command, check=True, capture_output=True)


def command_on(guard, words):
    settings = guard.settings
    return process(
        TEALTIGER, *words.split(), "--backend", settings.backend, "--namespace", settings.namespace
    )


def store_with(url, entries):
    """A new namespace, filled with copies of the entries of real calls."""
    guard = Governor(backend=url, namespace=uuid.uuid4().hex, tool_costs={"search": 0.01})
    rows = [guard.check_tool(agent, "search", {"query": "tigers"}).row for agent in AGENTS]

    def log_copies(count, tx):
        for number in range(count):
            tx.log(copy(rows[number % len(rows)]))

    while missing := max(0, entries - len(guard.audit_trail)):
        guard.store.transact(partial(log_copies, min(missing, 2000)))
    return guard


def time_freeze(url):
    with store_with(url, SHORT_TRAIL) as guard:
        jobs = {
            "tealtiger freeze": command_on(guard, f"freeze {AGENTS[0]} --reason runaway"),
            "import ag2": process(sys.executable, "-c", "import ag2"),
        }
        return best_times(jobs, rounds=7)


def time_reading(url, entries):
    with store_with(url, entries) as guard:
        secrets = Secrets()
        browser = TestClient(build_app(guard, "benchmark", secrets), "http://127.0.0.1")
        browser.get("/", params={"token": secrets.token})
        jobs = {f"tealtiger {words}": command_on(guard, words) for words in COMMANDS}
        jobs |= {f"console {page}": lambda page=page: browser.get(page).raise_for_status() for page in PAGES}
        return best_times(jobs, rounds=3)


def measure(url, entries=1_000_000):
    """Milliseconds, on one store: `freeze` and its yardstick, and each way to read both lengths of trail."""
    return {
        "freeze": time_freeze(url),
        "short": time_reading(url, SHORT_TRAIL),
        "long": time_reading(url, entries),
    }


def report(redis_url=None, entries=1_000_000):
    """Measure on SQLite and on Redis, print the figures, and return them by store."""
    redis = nullcontext(redis_url) if redis_url else running_redis()
    with tempfile.TemporaryDirectory() as folder, redis as url:
        results = {"SQLite": measure(f"sqlite:///{folder}/store.db", entries), "Redis": measure(url, entries)}
    for store, result in results.items():
        freeze, ag2 = result["freeze"].values()
        print(f"\n{store}: freeze {freeze:.0f} ms, import ag2 {ag2:.0f} ms: {freeze / ag2:.2f} (target 0.50)")
        print(f"{'ms, with this many entries':38} {SHORT_TRAIL:10,} {entries:10,}")
        for name, short in result["short"].items():
            print(f"{name:38} {short:10.1f} {result['long'][name]:10.1f}")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("redis_url", nargs="?")
    parser.add_argument("--entries", type=int, default=1_000_000)
    report(**vars(parser.parse_args()))
