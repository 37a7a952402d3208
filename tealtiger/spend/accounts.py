"""The accounts that spend is counted in. Each is two counters.

`spent:` is settled cost. `used:` adds the holds of calls in flight, and is what a limit bounds.
"""

import json

SPENT = "spent:"
USED = "used:"
DAY_MS = 86_400_000


def agent_account(agent: str) -> str:
    return f"agent:{agent}"


def session_account(session: str) -> str:
    return f"session:{session}"


def day_account(now_ms: int) -> str:
    return f"day:{now_ms // DAY_MS}"


def narrowed(account: str, agents: tuple[str, ...] | None, tools: tuple[str, ...] | None) -> str:
    """The part of an account that some agents or tools spend."""
    if agents is None and tools is None:
        return account
    return f"part:{json.dumps([sorted(agents or ()), sorted(tools or ()), account])}"
