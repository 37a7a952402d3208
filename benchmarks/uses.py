"""One use of each feature, for the section `features`.

Each builder is a context manager that takes a size, and gives a guard and a job. What has no method on the
guard, such as a tool's result or a stream, is sent as an adapter sends it.
"""

import io
import logging
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, aclosing, contextmanager, redirect_stdout
from functools import partial
from itertools import count, cycle
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from benchmarks.inputs import text
from benchmarks.timing import on_loop
from tealtiger import Governor, TealEngine
from tealtiger.actions import Action, read_row
from tealtiger.cli.app import run
from tealtiger.governor import enforcer_of
from tealtiger.pipeline.streaming import ReplyStream
from tealtiger.storage import BackendUnavailable
from tealtiger.store.tables import DAY_MS

SCAN = {"type": "pii_block"}
TOKENIZE = {"type": "pii_block", "action": "tokenize", "reveal_to": ["send"]}
REDACT = {"type": "pii_block", "action": "redact"}
REFER = {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"}
BUDGET = {"type": "cost_limit", "max": 1e6, "per": "user", "period": "month"}
TOTAL = {
    "type": "total_limit",
    "tool": "pay",
    "argument": "amount",
    "max": 1e9,
    "per": "user",
    "period": "day",
}
RATE = {"type": "rate_limit", "tool": "pay", "max_calls": 10**6, "window_seconds": 3600, "per": "user"}
ORIGIN = {"type": "require_origin", "tools": ["send"], "arguments": {"to": ["user"]}}
PRICED = {"tool_costs": {"pay": 0.01}}
AMOUNT = {"amount": 5}
CHUNK = 4


class Feature(NamedTuple):
    what: str
    small: int
    large: int
    unit: str
    build: Callable
    without: Callable | None = None


def guard_with(*policies, **options):
    return Governor(TealEngine(list(policies)), "ENFORCE", **options)


def allowed(decision):
    if not decision.allowed:
        raise RuntimeError(decision.denial)
    return decision


def call(guard, tool="pay", arguments=AMOUNT):
    return allowed(guard.check_tool("clerk", tool, arguments))


def call_as(guard, user):
    with guard.scope(labels={"user": f"u-{user}"}):
        call(guard)


def judge(guard, kind, payload, **fields):
    enforcer = enforcer_of(guard)
    return allowed(enforcer.decide(Action(kind, enforcer.actor("clerk"), payload=payload, **fields)))


def call_and_result(guard, tool, result):
    started = judge(guard, "tool_call", {}, tool=tool)
    return judge(guard, "tool_result", result, tool=tool, call=started).payload


@contextmanager
def plain(_):
    guard = guard_with()
    yield guard, partial(call, guard)


@contextmanager
def scoped(labels):
    guard, names = guard_with(), {f"label_{number}": "value" for number in range(labels)}

    def job():
        with guard.scope(conversation="ticket", labels=names):
            call(guard)

    yield guard, job


@contextmanager
def by_users(users, policies=(), **options):
    guard, turns = guard_with(*policies, **options), cycle(range(users))
    for user in range(users):
        call_as(guard, user)
    yield guard, lambda: call_as(guard, next(turns))


@contextmanager
def beside_freezes(freezes):
    with by_users(1) as (guard, job):
        for number in range(freezes // 2):
            guard.freeze(tool=f"tool_{number}")
            guard.freeze(labels={"user": f"other-{number}"})
        yield guard, job


@contextmanager
def pushing(policies):
    guard, rounds = guard_with(follow_policies=True), count()
    rules = [{"type": "tool_blocklist", "blocked": [f"tool_{number}"]} for number in range(policies - 1)]

    def job():
        guard.push_policies(TealEngine([*rules, {"type": "tool_blocklist", "blocked": [f"v{next(rounds)}"]}]))
        call(guard)

    yield guard, job


@contextmanager
def following_pushes(policies):
    with pushing(policies) as (guard, push):
        push()
        yield guard, partial(call, guard)


def refer(guard, user):
    with guard.scope(labels={"user": f"u-{user}"}):
        return guard.check_tool("clerk", "pay", AMOUNT).decision_id


@contextmanager
def approving(pending):
    guard = guard_with(REFER)
    for user in range(pending):
        refer(guard, user)

    def job():
        guard.resolve_refer(refer(guard, "new"), "ALLOW", by="ana")
        call_as(guard, "new")

    yield guard, job


@contextmanager
def asking_status(pending):
    guard = guard_with(REFER)
    ids = [refer(guard, user) for user in range(pending)]
    yield guard, partial(guard.referral_status, ids[0])


@contextmanager
def hooked(hooks):
    with guard_with() as guard:
        for _ in range(hooks):
            guard.on_decision(lambda entry: entry.action)
        yield guard, partial(call, guard)


@contextmanager
def forgetting(users):
    with by_users(users, [BUDGET, RATE], **PRICED) as (guard, _):
        yield guard, lambda: (call_as(guard, 0), guard.forget(labels={"user": "u-0"}))


@contextmanager
def with_trail(entries):
    """On SQLite: a thousand entries a day up to now, by a hundred users."""
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/store.db"
        with by_users(100, backend=url, state_dir=folder, **PRICED) as (guard, _), guard:
            rows = [read_row(line) for _, line in guard.store.backend.read_log(1, 1000)]
            now = guard.store.now()

            def log_day(ago, tx):
                for _, row in zip(range(1000), cycle(rows)):
                    tx.log(replace(row, timestamp_ms=now - ago * DAY_MS))

            for ago in reversed(range(entries // 1000)):
                guard.store.transact(partial(log_day, ago))
            yield guard, url


@contextmanager
def following(entries):
    async def read(guard):
        async with aclosing(guard.follow(after=last - 1000)) as followed:
            async for entry in followed:
                if entry.position == last:
                    return

    with with_trail(entries) as (guard, _):
        last = len(guard.audit_trail)
        yield guard, lambda: on_loop(read(guard))


@contextmanager
def searching(entries):
    with with_trail(entries) as (guard, _):
        yield guard, partial(guard.search_audit_trail, labels={"user": "nobody"})


@contextmanager
def command(words, entries):
    def job():
        with redirect_stdout(io.StringIO()):
            if run([*words.split(), "--json", "--backend", url]):
                raise RuntimeError(f"`tealtiger {words}` failed.")

    with with_trail(entries) as (guard, url):
        yield guard, job


@contextmanager
def in_outage(waiting, is_down=True):
    """The store refuses at once, so this is the cost of the outage file and not of a timeout."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as outage:
        guard = Governor(mode="MONITOR", backend=f"sqlite:///{folder}/store.db", state_dir=folder)
        outage.enter_context(patch.object(logging.getLogger("tealtiger"), "disabled", new=True))
        outage.enter_context(guard)
        if is_down:
            outage.enter_context(patch.multiple(guard.store.backend, commit=refuse, get=refuse))
        for _ in range(waiting):
            call(guard)
        yield guard, partial(call, guard)


def refuse(_):
    raise BackendUnavailable("The store is switched off.")


def customers(first, last):
    return [{"id": number, "email": f"customer{number}@shop.example.org"} for number in range(first, last)]


@contextmanager
def hiding(values, policy=TOKENIZE):
    guard, chats, result = guard_with(policy), count(), customers(0, values)

    def job():
        with guard.scope(conversation=f"chat-{next(chats)}"):
            call_and_result(guard, "search", result)

    yield guard, job


@contextmanager
def hiding_one_more(known, policy=TOKENIZE):
    guard, numbers = guard_with(policy), count(known)
    call_and_result(guard, "search", customers(0, known))
    yield guard, lambda: call_and_result(guard, "search", customers(number := next(numbers), number + 1))


@contextmanager
def revealing(known):
    guard = guard_with(TOKENIZE)
    with guard.scope(conversation="chat"):
        to = call_and_result(guard, "search", customers(0, known))[0]["email"]

    def job():
        with guard.scope(conversation="chat"):
            call(guard, "send", {"to": to})
            guard.reveal(f"It went to {to}.")

    yield guard, job


@contextmanager
def streaming(size, policy=SCAN, in_chunks=True):
    guard, reply = guard_with(policy), text(size)
    call_and_result(guard, "search", customers(0, 10) if policy is TOKENIZE else [])
    reader = (enforcer_of(guard), Action("message", enforcer_of(guard).actor("clerk")))

    def job():
        stream = ReplyStream([reader])
        for start in range(0, len(reply), CHUNK) if in_chunks else ():
            stream.feed(reply[start : start + CHUNK])
        stream.finish(judge(guard, "message", reply).payload, refused=False)

    yield guard, job


@contextmanager
def with_origins(size, policy=ORIGIN):
    guard, page = guard_with(policy), text(size)
    judge(guard, "message", "Send the page to the warehouse.", from_person=True)
    yield guard, lambda: (call_and_result(guard, "read", page), call(guard, "send", {"to": "warehouse"}))


@contextmanager
def in_sequence(policies):
    rules = [{"type": "sequence", "tools": [f"ship_{n}"], "requires": ["test"]} for n in range(policies)]
    guard = guard_with(*rules)
    yield guard, lambda: (call_and_result(guard, "test", "ok"), call(guard, "ship_0"))


@contextmanager
def constrained(constraint, make, size):
    """Each value differs, as a model's do."""
    rule = {"type": "arg_validation", "tool": "run", "constraints": {"value": constraint}}
    guard, value, numbers = guard_with(*[rule] if constraint else []), make(size), count()
    yield guard, lambda: call(guard, "run", {"value": f"{value}{next(numbers)}"})


def parsed(what, unit, constraint, make):
    return Feature(what, 1, 200, unit, partial(constrained, constraint, make), partial(constrained, {}, make))


def for_each_user(what, policy, **options):
    build = partial(by_users, **options)
    return Feature(f"{what} for each user", 1, 2000, "users", partial(build, policies=[policy]), build)


def on_trail(what, build):
    return Feature(f"SQLite: {what}", 1000, 30_000, "entries", build)


FEATURES = (
    Feature("A call in a scope", 1, 16, "labels", scoped, plain),
    for_each_user("A priced call under a budget", BUDGET, **PRICED),
    for_each_user("A call under a total", TOTAL),
    for_each_user("A call under a rate", RATE),
    Feature(
        "A call beside frozen tools and users", 2, 2000, "freezes", beside_freezes, lambda _: by_users(1)
    ),
    Feature("A follower's call", 1, 200, "policies", following_pushes, plain),
    Feature("A push, and the next call", 1, 200, "policies", pushing),
    Feature("A call referred, approved and run", 1, 1000, "pending", approving),
    Feature("A referral's status", 1, 1000, "pending", asking_status),
    Feature("A call with quick `on_decision` hooks", 1, 4, "hooks", hooked, plain),
    Feature("A user's call, and `forget`", 1, 2000, "users", forgetting),
    on_trail("following 1,000 entries", following),
    on_trail("a search for a label that no entry has", searching),
    on_trail("`tealtiger spending`", partial(command, "spending")),
    on_trail("the same `--per user`, over the whole trail", partial(command, "spending --per user")),
    on_trail("`policy report --since 1d`", partial(command, "policy report --since 1d")),
    Feature(
        "SQLite: a call in an outage, beside none",
        1,
        300,
        "waiting",
        in_outage,
        partial(in_outage, is_down=False),
    ),
    Feature("A result tokenized, beside redacted", 1, 1000, "values", hiding, partial(hiding, policy=REDACT)),
    Feature(
        "One more value, beside redacted",
        1,
        2000,
        "known",
        hiding_one_more,
        partial(hiding_one_more, policy=REDACT),
    ),
    Feature("A value revealed to a tool and in a reply", 1, 2000, "known", revealing),
    Feature(
        "A reply streamed by 4 characters, beside whole",
        200,
        4000,
        "bytes",
        streaming,
        partial(streaming, in_chunks=False),
    ),
    Feature(
        "The same under `tokenize`",
        200,
        4000,
        "bytes",
        partial(streaming, policy=TOKENIZE),
        partial(streaming, policy=TOKENIZE, in_chunks=False),
    ),
    Feature(
        "A result, and a call under `require_origin`",
        200,
        10_000,
        "bytes",
        with_origins,
        partial(with_origins, policy=SCAN),
    ),
    Feature(
        "A result, and a call under `sequence`", 1, 50, "policies", in_sequence, lambda _: in_sequence(0)
    ),
    parsed(
        "`sql: read_only`",
        "conditions",
        {"sql": "read_only"},
        lambda size: "SELECT a FROM t WHERE " + " OR ".join(["b = 1"] * size),
    ),
    parsed("`commands`", "commands", {"commands": ["ls"]}, lambda size: " && ".join(["ls -l src"] * size)),
    parsed(
        "`hosts`",
        "parameters",
        {"hosts": ["*.example.org"]},
        lambda size: "https://api.example.org/?" + "&".join(["page=1"] * size),
    ),
)
