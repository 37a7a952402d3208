"""The support agent. It knows nothing of governance."""

import os
import re

from ag2 import Agent

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig


async def refund(order: str, amount: int) -> str:
    """Pay back whole dollars on an order."""
    print(f"Paid ${amount} on order {order}.", flush=True)  # Call your payment provider here.
    return f"Refunded ${amount} on order {order}."


def script(request: dict) -> str | Call:
    """Stands in for a model. It understands "Refund $40 on order A1"."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        if last["content"].startswith("[GOVERNANCE PENDING]"):
            return "Your refund is waiting for approval."
        return "I cannot refund that." if last["content"].startswith("[GOVERNANCE") else last["content"]
    written = "\n".join(message["content"] for message in request["messages"] if message["role"] == "user")
    if asked := re.search(r"Refund \$(\d+) on order ([\w-]+)", written):
        return Call("refund", {"order": asked[2], "amount": int(asked[1])})
    return "How can I help?"


if model := os.environ.get("SUPPORT_MODEL"):
    from ag2.config import OpenAIConfig

    config = OpenAIConfig(model, streaming=True)
else:
    config = ScriptedConfig(ScriptedModel(script), streaming=True)

agent = Agent("support", "You answer a shop's customers.", config=config, tools=[refund])
