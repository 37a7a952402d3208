"""A million entries.

The baseline is the same kind of store with 100,000 entries. Both hold copies of real ones. Export and verify
run once, in a fresh process whose CPU time and peak memory are reported; the rest is wall time. A search that
finds nothing reads the whole trail.
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from functools import partial

from benchmarks import bare
from benchmarks.figures import Figure, missing, within
from benchmarks.timing import CPU, WALL, best_times, for_each, process
from tealtiger import Governor
from tealtiger.audit.index import TrailIndex

AGENTS = [f"agent-{number}" for number in range(20)]
COMMANDS = ("status", "audit tail", "audit tail --agent nobody")
PAGES = ("pulse", "spenders", "chart", "trail", "trail?agent=nobody", "limits", "freezes", "policies")
THE_SAME = within(1.25)


def measure(run):
    lengths = (run.count(1_000_000, 500), run.count(100_000, 50))
    with bare.shared_stores() as long_urls, bare.shared_stores() as short_urls:
        for store in long_urls:
            urls = (long_urls[store], short_urls[store])
            with filled(urls[0], lengths[0]) as long, filled(urls[1], lengths[1]) as short:
                for what, *figure in compare(run, (long, short), urls):
                    yield Figure(f"{store}: {what}", *figure)
        yield from [*bare.notes(long_urls), *filter(None, [missing("starlette", "httpx")])]


def compare(run, guards, urls):
    calls = run.count(50)
    jobs = [partial(decide, guard, calls) for guard in guards]
    yield "a decision", *best_times(jobs, run.count(30), WALL, per=calls), THE_SAME
    exports, verifies, peaks = zip(*map(in_fresh_process, urls), strict=True)
    yield "export, an entry", *exports, THE_SAME
    yield "verify, an entry", *verifies, THE_SAME
    yield "peak memory", *peaks, THE_SAME, lambda size: f"{size / 1e6:.0f} MB"
    for words in COMMANDS[: run.count(len(COMMANDS), 0)]:
        jobs = [process("-m", "tealtiger", *words.split(), "--backend", url) for url in urls]
        yield f"`tealtiger {words}`", *best_times(jobs, 1, WALL)
    yield "the console's first reading", *best_times([indexing(guard) for guard in guards], 1, CPU)
    if not missing("starlette", "httpx"):
        yield "all the console's pages", *best_times([pages(guard) for guard in guards], run.count(3), WALL)


def filled(url, entries):
    guard = Governor(backend=url)
    rows = [guard.check_tool(agent, "search", {"query": "tigers"}).row for agent in AGENTS]

    def log_copies(count, tx):
        for number in range(count):
            tx.log(copy(rows[number % len(rows)]))

    while room := entries - len(guard.audit_trail):
        guard.store.transact(partial(log_copies, min(room, 2000)))
    return guard


def decide(guard, calls):
    for _ in range(calls):
        guard.check_tool(AGENTS[0], "search", {"query": "tigers"})


def in_fresh_process(url):
    # A spawned process would start with this one's peak memory as its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(export_and_verify, url).result()


def export_and_verify(url):
    """The seconds of each for one entry, and the process's peak memory in bytes."""
    with Governor(backend=url) as guard, tempfile.TemporaryDirectory() as folder:
        began = CPU()
        entries = guard.export_audit_trail(f"{folder}/trail.jsonl")
        exported = CPU()
        if not guard.verify_audit_trail().ok:
            raise RuntimeError("The trail does not verify.")
        verified = CPU()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (exported - began) / entries, (verified - exported) / entries, peak


def indexing(guard):
    return lambda: TrailIndex(guard.store).catch_up()


def pages(guard):
    """Once the console has read the trail."""
    from starlette.testclient import TestClient

    from tealtiger.console.app import build_app

    app = build_app(guard, "benchmark", "token")
    browser = TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer token"})
    while browser.get("/api/chart") and browser.get("/api/pulse").json()["shareRead"] < 1:
        pass
    return for_each(lambda page: browser.get(f"/api/{page}").raise_for_status(), PAGES)
