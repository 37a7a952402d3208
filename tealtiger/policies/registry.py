"""Finds the class behind a policy's `type`."""

from pkgutil import resolve_name
from typing import TypeVar

from tealtiger.policies.base import Policy
from tealtiger.policies.errors import advise

# Named rather than imported, so that a program loads only the types that it uses.
BUILT_IN = {
    "arg_validation": "arg_validation:ArgValidation",
    "condition": "condition:Condition",
    "cost_limit": "limits:CostLimit",
    "loop_limit": "limits:LoopLimit",
    "pii_block": "content:PiiBlock",
    "pin_tools": "pinning:PinTools",
    "prompt_injection_block": "injection:PromptInjectionBlock",
    "rate_limit": "limits:RateLimit",
    "record_arguments": "recording:RecordArguments",
    "require_origin": "origins:RequireOrigin",
    "require_trust": "context:RequireTrust",
    "secret_detection": "content:SecretDetection",
    "sequence": "sequence:ToolSequence",
    "speaker": "names:Speaker",
    "tool_allowlist": "names:ToolAllowlist",
    "tool_blocklist": "names:ToolBlocklist",
    "total_limit": "limits:TotalLimit",
}
ENTRY_POINT_GROUP = "tealtiger.policies"

P = TypeVar("P", bound=Policy)

_registered: dict[str, type[Policy]] = {}


def register_policy(cls: type[P]) -> type[P]:
    """A class decorator that lets dicts and files name the class by the default of its `type` field."""
    name = cls.model_fields["type"].default
    if not isinstance(name, str) or name != name.lower():
        raise ValueError(f'{cls.__name__} needs a lower-case type name, such as: type: str = "my_rule"')
    earlier = _registered.get(name, cls)
    # A notebook cell or a module that runs again defines the same class anew.
    if name in BUILT_IN or repr(earlier) != repr(cls):
        raise ValueError(f"The policy type {name!r} is taken. Give {cls.__name__} another name.")
    _registered[name] = cls
    return cls


def policy_class(name: str) -> type[Policy]:
    if name in _registered:
        return _registered[name]
    found: type[Policy] = (
        resolve_name(f"tealtiger.policies.{BUILT_IN[name]}") if name in BUILT_IN else _installed(name)
    )
    return found


def _installed(name: str) -> type[Policy]:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name in installed.names:
        found: type[Policy] = installed[name].load()
        return found
    if name == "output_scan":
        hint = "Use pii_block and secret_detection with stages: [tool_result] and an action."
    else:
        hint = advise(name, [*BUILT_IN, *_registered, *installed.names])
    raise ValueError(f"Unknown type {name!r:.60}. {hint}")
