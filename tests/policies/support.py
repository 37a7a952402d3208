from tealtiger.actions import Action, Actor, strongest
from tealtiger.engine import TealEngine

SSN = "123-45-6789"
CARD = "4111 1111 1111 1111"
EMAIL = "maria.okafor@example.com"
# In two parts, so that secret scanners leave this file alone.
TOKEN = "ghp_" + "R7kq2LmX9vTb4NwYc8HdZ1pJf6GsA3eUo5Vi"


def call(arguments=None, tool="search", agent="coder", **fields):
    return Action("tool_call", Actor(agent), tool, {} if arguments is None else arguments, **fields)


def result(payload, tool="search"):
    return Action("tool_result", Actor("coder"), tool, payload)


def message(payload):
    return Action("message", Actor("coder"), payload=payload)


def judge(policies, action):
    return TealEngine(policies if isinstance(policies, list) else [policies]).evaluate(action)


def codes(policies, action):
    return [violation.code for violation in judge(policies, action).violations]


def outcome(policies, action):
    return strongest(judge(policies, action).violations)
