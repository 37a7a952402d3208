"""Drives a guard as an adapter would, for tests of the core that need no agent."""

import multiprocessing
import os
import sqlite3
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from ag2_tealtiger import TealTigerGuard
from tealtiger import TealEngine
from tealtiger.actions import Action
from tealtiger.usage import ModelRequest, Usage

SSN = "536-90-4399"
# A dollar per thousand output tokens, and free input, keep the sums easy.
PRICES = {"metered": {"input": 0, "output": 1000}}


class DrivenGuard(TealTigerGuard):
    """A guard on which a test also makes an adapter's calls, such as `decide` and `settle`."""

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "_enforcer"), name)


def guard_with(*policies, **options):
    return DrivenGuard(TealEngine(list(policies)), **{"prices": PRICES} | options)


def model_call(guard, agent="coder", *, cap=1.0, model="metered", **fields):
    request = ModelRequest(model, lambda: ["hello"], round(cap * 1000))
    return Action("model_call", guard.actor(agent), request=request, resumable=True, **fields)


def usage_of(dollars):
    return Usage("metered", 1, round(dollars * 1000))


def spend(guard, dollars, agent="coder"):
    decision = guard.decide(model_call(guard, agent, cap=dollars))
    if decision.allowed:
        guard.settle(decision, usage_of(dollars))
    return decision


def entries_with(guard, code):
    return [entry for entry in guard.audit_trail if code in entry.reason_codes]


def _at_the_start(work, arguments):
    _barrier.wait()
    return work(*arguments)


def _keep(barrier):
    global _barrier
    _barrier = barrier


def race(count, work, *arguments, method="fork"):
    """The results of `work` in `count` processes that start it together."""
    context = multiprocessing.get_context(method)
    with ProcessPoolExecutor(count, context, _keep, (context.Barrier(count, timeout=120),)) as pool:
        return list(pool.map(_at_the_start, [work] * count, [arguments] * count))


def stored_bytes(url, folder):
    """Everything that a thief of the store would get."""
    if url.startswith("sqlite"):
        files = b"".join(path.read_bytes() for path in folder.glob("store.db*"))
        with closing(sqlite3.connect(f"{(folder / 'store.db').absolute().as_uri()}?mode=ro", uri=True)) as db:
            return files + b"".join(
                zlib.decompress(pack) for (pack,) in db.execute("SELECT entries FROM packs")
            )
    if url.startswith("postgres"):
        from tests.support.postgres_server import stored_rows

        return stored_rows(url, os.environ["TEALTIGER_NAMESPACE"])
    import redis

    with redis.Redis.from_url(url) as client:
        readers = {
            b"hash": client.hgetall,
            b"stream": client.xrange,
            b"string": client.get,
            b"zset": lambda key: client.zrange(key, 0, -1),
            b"list": lambda key: client.lrange(key, 0, -1),
        }
        keys = client.scan_iter(f"*{os.environ['TEALTIGER_NAMESPACE']}*")
        return repr([(key, readers[client.type(key)](key)) for key in keys]).encode()
