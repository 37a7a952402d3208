"""TealEngine: policies as users write them, and the TealState that goes with them."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import msgspec

from tealtiger.pipeline.actions import Pipeline
from tealtiger.policies.base import Policy, short_hash
from tealtiger.policies.errors import PolicyError
from tealtiger.policies.evaluator import Evaluator
from tealtiger.policies.loading import READ_TAINT, as_list, build_policies, split_document

if TYPE_CHECKING:
    from tealtiger.state import TealState

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class TealEngine(Evaluator):
    """A fixed set of policies, for a guard to enforce.

    `policies` is a list of dicts or `Policy` objects. `policy` is a dict shaped like a policy file, which
    can also have `state` and `origins`. `modules` may hold one `TealState`. A mistake raises `PolicyError`,
    which names the policy and the field.
    """

    policies: tuple[Policy, ...]
    """The policies, each with its `id`."""
    digest: str
    """A hash of the policies and TealState's rules. Entries carry it as `teec.policy_digest`."""
    state: "TealState | None"
    """The TealState in `modules`, or the one that the engine made because its policies need one."""

    def __init__(
        self,
        policies: Iterable[Mapping[str, Any] | Policy] | None = None,
        *,
        policy: Mapping[str, Any] | None = None,
        modules: Iterable["TealState"] = (),
    ) -> None:
        in_document, sections = split_document({} if policy is None else policy)
        built = build_policies([*as_list(() if policies is None else policies), *in_document])
        needs_state = sections is not None or any(policy.type in READ_TAINT for policy in built)
        self.modules = list(modules)
        self.state = state = _state_module(self.modules, needs_state)
        try:
            merged = None if state is None else state.sections_over(sections or {})
        except ValueError as error:
            raise PolicyError(f"In 'state': {error}") from None
        super().__init__(built, merged)
        if "origins" in (policy or {}) or any(each.type == "require_origin" for each in built):
            self._add_origins((policy or {}).get("origins", {}))
        self._rest = {name: value for name, value in (policy or {}).items() if name != "$schema"}
        if merged is not None:
            self._rest["state"] = merged.model_dump(exclude_unset=True, exclude_none=True, mode="json")
        if state is not None:
            state.join(self)

    def _add_origins(self, written: object) -> None:
        from tealtiger.policies.origins import read_origins

        if (origins := read_origins(written, self.policies)) and self.context_rules is not None:
            self.context_rules.origins = origins
            self.digest = short_hash([self.digest, {name: origin.id for name, origin in origins.items()}])

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, modules: Iterable["TealState"] = ()) -> Self:
        """Load a YAML, TOML or JSON policy file. Raises `PolicyError` if it cannot be read or has a
        mistake.
        """
        from tealtiger.policies.files import read_policy_file

        try:
            return cls(policy=read_policy_file(path), modules=modules)
        except PolicyError as error:
            raise PolicyError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def from_json(cls, document: str, *, modules: Iterable["TealState"] = ()) -> Self:
        """Load the text of a JSON policy file, such as `as_json` returns."""
        from tealtiger.policies.files import PARSERS

        return cls(policy=PARSERS[".json"](document), modules=modules)

    def as_json(self) -> str:
        """Write the engine as a JSON policy file. Raises `PolicyError` if that would not load as the same
        engine.
        """
        from tealtiger.policies.files import MAX_FILE_BYTES

        policies = [
            {**policy.model_dump(exclude_unset=True), "type": policy.type} for policy in self.policies
        ]
        try:
            document = _ENCODER.encode({**self._rest, "policies": policies}).decode()
            if len(document) > MAX_FILE_BYTES or self.from_json(document).digest != self.digest:
                raise ValueError("They are too large, or do not read back the same.")
        except (TypeError, ValueError) as error:
            raise PolicyError(
                f"These policies cannot be written as a file for other processes. {error}"
            ) from None
        return document

    def __repr__(self) -> str:
        return f"<TealEngine {self.digest} with {len(self.policies)} policies>"


def bound_to(engine: TealEngine, guard: object, pipeline: Pipeline) -> TealEngine:
    """For a guard: this engine or, if its TealState serves another guard, a copy that has its own."""
    if engine.state is None or (state := engine.state.bind(guard, pipeline)) is engine.state:
        return engine
    engine = copy(engine)
    engine.state = state
    return engine


def _state_module(modules: list["TealState"], needed: bool) -> "TealState | None":
    if not (modules or needed):
        return None
    from tealtiger.state import TealState

    if len(modules) > 1 or not all(isinstance(module, TealState) for module in modules):
        raise PolicyError("'modules' takes one TealState and nothing else.")
    return modules[0] if modules else TealState()
