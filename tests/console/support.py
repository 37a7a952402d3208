"""A console to look at, and real agents in another process that share its store."""

import asyncio
import json
import os
import signal
import threading
from contextlib import contextmanager

from ag2 import Agent

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger.console.server import listen, prepare
from tealtiger.operations.controls import Controls
from tealtiger.operations.opening import open_existing_store
from tealtiger.settings import load_settings
from tests.cli.support import start
from tests.support.core import guard_with

LARGE = {"type": "condition", "id": "large", "tools": ["pay"], "when": "args.amount > 100", "action": "refer"}
HUGE = {"type": "condition", "id": "huge", "tools": ["pay"], "when": "args.amount > 5000"}
MONTHLY = {"type": "cost_limit", "id": "monthly", "max": 5, "per": "user", "period": "month"}
UNLUCKY = 666
"""The tool fails for this amount."""


@contextmanager
def console_in_a_thread():
    """It has the store and nothing of any guard. Gives its address."""
    with Controls(open_existing_store(load_settings())) as controls, listen(0) as listener:
        server, address = prepare(controls, "shop", listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def console_process():
    """The real command, which must also stop quietly. Gives its address and its process."""
    with start("console", "--port", "0", "--json") as child:
        try:
            yield json.loads(child.stdout.readline())["url"], child
        finally:
            child.send_signal(signal.SIGCONT)
            child.send_signal(signal.SIGINT)
        assert (child.communicate(), child.returncode) == (("", ""), 130)


class Agents:
    """Each call is one turn of a new agent, under a new guard, in the worker process."""

    def __init__(self, worker):
        self._worker = worker
        self.policies, self.options = [LARGE, HUGE], {}
        self.pid = worker.submit(os.getpid).result()

    def turn(self, *amounts, name="clerk", conversation="ticket", labels=None, described="Pay."):
        """The model asks to pay each amount. With none, it only takes up answers. Gives what was paid."""
        settings = {key: value for key, value in os.environ.items() if key.startswith("TEALTIGER_")}
        scope = {"conversation": conversation, "labels": labels}
        job = (settings, self.policies, self.options, name, scope, amounts, described)
        paid, self.told = self._worker.submit(_turn, *job).result()
        return paid


def _turn(settings, policies, options, name, scope, amounts, described):
    os.environ.update(settings)
    paid = []

    def pay(amount: int, memo: str = "") -> str:
        if amount == UNLUCKY:
            raise RuntimeError("The bank is closed.")
        paid.append(amount)
        return f"Paid {amount}."

    pay.__doc__ = described
    model = ScriptedModel([[Call("pay", {"amount": amount}) for amount in amounts]] if amounts else [])
    agent = Agent(name, config=ScriptedConfig(model), tools=[pay])
    with guard_with(*policies, **options) as guard, guard.scope(**scope):
        guard.attach(agent)
        reply = asyncio.run(agent.ask("Please pay." if amounts else ""))
    return paid, f"{json.dumps(model.requests)} {reply.body}"


def card_of(page, referral):
    return page.locator(f'article[data-id="{referral}"]')


def press(within, name):
    within.get_by_role("button", name=name).first.click()


def choose(page, choice, **typed):
    """Fill in the dialog's fields, and press one of its buttons."""
    for name, value in typed.items():
        page.locator(f"dialog [name={name}]").fill(value)
    page.locator("dialog").get_by_role("button", name=choice, exact=True).click()


def go(page, tab):
    page.get_by_role("navigation").get_by_role("link", name=tab).click()


def row_of(page, name):
    return page.locator(".spender:visible").filter(has=page.get_by_role("link", name=name, exact=True))


def who_did(guard, code):
    return [entry.metadata.get("by") for entry in guard.search_audit_trail(code=code) if entry.metadata]
