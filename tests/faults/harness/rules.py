"""The governance that every worker runs under, and that the checker holds the store to."""

from ag2_tealtiger.testing.model import MODEL
from tealtiger import TealEngine, TealState
from tests.support.core import PRICES, SSN, DrivenGuard

AGENTS = ["ada", "bo", "cy", "di"]
BOARD = "board"
"""A context that all agents share."""
CONTEXT_TOKENS = 500
SESSION_NANOS = 70_000_000
LOOKUP_NANOS = 1_000_000
HOLD_SECONDS = 3.0
LEASE_SECONDS = 0.6
"""Shorter than some faults, so that living calls lose their holds too."""

WORDY_MODEL, LARGEST_OUTPUT, TYPICAL_OUTPUT = "gpt-4-turbo", 4096, 1024
INPUT_NANOS, OUTPUT_NANOS = 1000, 2000
FRAMING_NANOS = 8 * INPUT_NANOS + OUTPUT_NANOS
"""The most that an estimate may add to what was sent and seen: a message's frame, and rounding."""

STATE = "state"
"""Where a run keeps its outage files."""

SECRET = "ghp_" + "k3Zq8Xw1Lm5Tr7Vb2Nc9Hd4Jf6Gs0PyAeUoI"
EMAIL = "ottoline.varga@fastmail.com"
PLANTED = [SSN, SECRET, EMAIL]

POLICIES = [
    {"type": "tool_allowlist", "allowed": ["lookup", "pay"]},
    {"type": "pii_block", "tools": ["lookup"], "stages": ["tool_call"]},
    {"type": "secret_detection", "action": "redact"},
    {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"},
    {"type": "cost_limit", "max_per_session": SESSION_NANOS / 1e9},
]


def open_guard(backend, folder, mode="ENFORCE", with_state=True):
    state = TealState(size_governance={"max_tokens": CONTEXT_TOKENS, "on_exceeded": "truncate_oldest"})
    wordy = {"input": INPUT_NANOS / 1000, "output": OUTPUT_NANOS / 1000}
    return DrivenGuard(
        TealEngine(POLICIES, modules=[state] if with_state else []),
        mode,
        backend,
        audit_key="the harness's key",
        prices=PRICES | {MODEL: {"input": 2.5, "output": 10}, WORDY_MODEL: wordy},
        tool_costs={"lookup": LOOKUP_NANOS / 1e9},
        state_dir=folder / STATE,
        hold_seconds=HOLD_SECONDS,
        referral_seconds=2,
        budget_wait_seconds=0.05,
    )
