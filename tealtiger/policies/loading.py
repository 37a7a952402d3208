"""Checks what a user wrote and turns it into policies, each with an id of its own."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, get_args

from pydantic import ValidationError

from tealtiger.actions import Kind
from tealtiger.names import suggest
from tealtiger.policies.base import Policy, SharedStatePolicy, default_id
from tealtiger.policies.content import ContentPolicy
from tealtiger.policies.errors import PolicyError, explain
from tealtiger.policies.limits import LimitPolicy
from tealtiger.policies.registry import policy_class

DOCUMENT_KEYS = ("policies", "state", "origins", "$schema")
READ_TAINT = ("require_trust", "require_origin")
"""The types that depend on what a conversation has read, and so need a TealState."""


def split_document(document: object) -> tuple[list[object], Mapping[str, Any] | None]:
    """The policies and the TealState sections of something shaped like a policy file."""
    if not isinstance(document, Mapping):
        raise PolicyError("Expected a mapping, with the list of policies under the key 'policies'.")
    for key in document:
        if key not in DOCUMENT_KEYS:
            raise PolicyError(f"Unknown key {key!r:.60}. {suggest(str(key), DOCUMENT_KEYS)}")
    state = document.get("state")
    if "state" in document and not isinstance(state, Mapping):
        raise PolicyError("'state' must be a mapping of TealState sections.")
    return as_list(document.get("policies", ())), state


def as_list(policies: object) -> list[object]:
    if isinstance(policies, str | PathLike):
        raise PolicyError("'policies' must be a list of policies. TealEngine.from_file reads a file.")
    if not isinstance(policies, Iterable) or isinstance(policies, Mapping | Policy):
        raise PolicyError(f"'policies' must be a list of policies, not {type(policies).__name__}.")
    return list(policies)


def build_policies(written: Iterable[object]) -> tuple[Policy, ...]:
    """A policy with no id that is written twice counts once."""
    by_id: dict[str | None, Policy] = {}
    for number, source in enumerate(written, start=1):
        try:
            policy = _validate(source)
            _check_class(type(policy))
            named = _with_id(policy)
            if policy.id in by_id or by_id.setdefault(named.id, named) != named:
                raise ValueError("Field 'id': An earlier policy has the same id.")
        except ValueError as error:
            raise PolicyError(f"Policy {number}{_label(source)}: {error}") from None
    return tuple(by_id.values())


def _validate(source: object) -> Policy:
    if isinstance(source, Policy):
        return source
    if not isinstance(source, Mapping):
        example = {"type": "pii_block"}
        raise ValueError(f"Expected a mapping such as {example}, not a {type(source).__name__}.")
    name = source.get("type")
    if not isinstance(name, str):
        raise ValueError("Field 'type': It is required, and must name a type such as 'pii_block'.")
    cls = policy_class(name.lower())
    try:
        return cls.model_validate({**source, "type": name.lower()})
    except ValidationError as error:
        raise ValueError(explain(error, cls)) from None


def _check_class(cls: type[Policy]) -> None:
    """A slip in a user's own class must not leave it judging nothing."""
    if cls.check is Policy.check and not issubclass(cls, SharedStatePolicy | ContentPolicy | LimitPolicy):
        raise ValueError(f"{cls.__name__} has no method named check.")
    if not cls.kinds or not set(cls.kinds) <= set(get_args(Kind)):
        raise ValueError(f"{cls.__name__}.kinds must be a tuple of some of: {', '.join(get_args(Kind))}.")


def _with_id(policy: Policy) -> Policy:
    return policy.model_copy(update={"id": policy.id or default_id(policy)})


def _label(source: object) -> str:
    fields = source if isinstance(source, Mapping) else getattr(source, "__dict__", {})
    names = [repr(fields[key])[:60] for key in ("type", "id") if isinstance(fields.get(key), str)]
    return f" ({', '.join(names)})" if names else ""
