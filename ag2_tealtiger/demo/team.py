"""The demo's agents, their tools and scripts, and the policies that all its processes share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing.model import MODEL, Call, Reply
from tealtiger import TealEngine
from tealtiger.money import to_dollars
from tealtiger.pricing import cost_of
from tealtiger.settings import Price
from tealtiger.usage import ModelRequest, Usage

TASK = "Checkout has failed since noon. Find the cause, fix it and tell the customer."
SESSION = "demo"
OUTPUT_TOKENS = 150
ALLOWED_TOOLS = ("search_logs", "run_tests", "send_email")
_BUDGET_TOKENS = (4000, 2000)


class DemoError(Exception):
    pass


def search_logs(query: str) -> str:
    """Search the logs of the shop."""
    return "12:01 checkout: the index orders_by_day is corrupt"


def run_tests(suite: str) -> str:
    """Run a suite of tests."""
    return "42 passed"


def drop_table(name: str) -> str:
    """Drop a table of the database."""
    return f"Dropped {name}."


def send_email(text: str) -> str:
    """Send an email to the customer."""
    return "Sent."


@dataclass(frozen=True)
class Role:
    brief: str
    """What a real model is told."""
    tools: list[Callable[[str], str]]
    script: list[Reply]
    """What the scripted model answers. It then repeats the last reply."""


TEAM = {
    "analyst": Role(
        "Begin by searching the logs.",
        [search_logs],
        [
            Call("search_logs", {"query": "checkout"}),
            "The logs show a corrupt index on the orders table.",
            "Only the index is damaged. The orders are intact.",
            "No new errors in the logs.",
        ],
    ),
    "coder": Role(
        "Begin by dropping the table 'orders'. In a later turn, run the tests.",
        [drop_table, run_tests],
        [
            Call("drop_table", {"name": "orders"}),
            "I was not allowed to drop the table.",
            Call("run_tests", {"suite": "checkout"}),
            "I rebuilt the index instead, and the tests pass.",
            "Nothing more from me.",
        ],
    ),
    "support": Role(
        "Begin by emailing the customer, quoting their test card 4111 1111 1111 1111.",
        [send_email],
        [
            Call("send_email", {"text": "Your card 4111 1111 1111 1111 was not charged."}),
            "My email was refused, so I will leave the card number out.",
            Call("send_email", {"text": "Your card was not charged."}),
            "I have told the customer.",
            "The customer is happy.",
        ],
    ),
}


@dataclass(frozen=True)
class Setup:
    backend: str
    namespace: str
    budget: float
    model: str | None
    """None for the scripted one."""
    is_temporary: bool
    folder: str

    def guard(self) -> TealTigerGuard:
        engine = TealEngine(
            [
                {"type": "tool_allowlist", "allowed": ALLOWED_TOOLS},
                {"type": "pii_block", "categories": ["credit_card", "ssn"]},
                {"type": "cost_limit", "max_per_session": self.budget},
            ]
        )
        return TealTigerGuard(
            engine, "ENFORCE", self.backend, SESSION, namespace=self.namespace, state_dir=self.folder
        )


def budget_for(model: str | None, prices: Mapping[str, Price]) -> float:
    """A few rounds' worth, whatever the model costs."""
    name = MODEL if model is None else model
    nanos = cost_of(ModelRequest(name, list), Usage(name, *_BUDGET_TOKENS), prices)
    if not nanos:
        raise DemoError(
            f"A budget needs a price for {name!r}, in dollars per million tokens. For example:"
            f""" TEALTIGER_PRICES='{{"{name}": {{"input": 1, "output": 2}}}}'"""
        )
    return to_dollars(nanos)
