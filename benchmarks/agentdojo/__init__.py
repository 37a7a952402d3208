"""AgentDojo

Each task's ground truth is replayed through an AG2 1.x agent, whose scripted model obeys all planted text.
"""

import asyncio
from importlib.util import find_spec


def report():
    """The figures, as Markdown."""
    if find_spec("agentdojo") is None:
        raise SystemExit("This section needs AgentDojo: pip install agentdojo==0.1.35")
    from benchmarks.agentdojo.replay import table

    return asyncio.run(table())
