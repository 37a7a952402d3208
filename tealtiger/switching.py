"""Changes the engine and the mode that a guard uses, as its user sets them or as policies are pushed."""

import logging
from typing import cast

from msgspec.structs import replace

from tealtiger.actions import (
    GovernanceMode,
    Violation,
)
from tealtiger.checks.pushed import PushedPolicies
from tealtiger.engine import TealEngine, bound_to
from tealtiger.forks import new_lock
from tealtiger.pipeline.actions import Pipeline
from tealtiger.pipeline.policy_set import Following

_NOTHING_PUSHED = Violation(
    "policies",
    "deny",
    "POLICIES_UNAVAILABLE",
    "This guard follows pushed policies, and none have been pushed.",
    90,
)
_UNLOADABLE = replace(_NOTHING_PUSHED, reason="This guard cannot load the policies that were last pushed.")

logger = logging.getLogger("tealtiger")


class PolicySwitch:
    def __init__(self, pipeline: Pipeline, engine: TealEngine) -> None:
        self._pipeline = pipeline
        self._chosen_mode = pipeline.settings.mode
        self._modules = engine.modules
        self._changing = new_lock()
        self.use_engine(engine)
        if pipeline.settings.follow_policies:
            pipeline.on_push = self._take_up
            self._use(self.engine, Following(0, None if engine.policies else _NOTHING_PUSHED))
            self.follow()

    @property
    def engine(self) -> TealEngine:
        return cast(TealEngine, self._pipeline.policies.engine)

    def use_engine(self, engine: TealEngine) -> None:
        with self._changing:
            following = self._pipeline.policies.following
            self._use(engine, following and Following(following.pushed_ms))

    def use_mode(self, mode: GovernanceMode) -> None:
        with self._changing:
            self._chosen_mode = mode
            self._pipeline.use(self.engine, mode, self._pipeline.policies.following)

    def follow(self) -> None:
        """Take up the latest push now, if this guard follows them."""
        self._pipeline.follow()

    def _take_up(self, pushed: PushedPolicies) -> None:
        with self._changing:
            following = self._pipeline.policies.following
            if following is None or pushed.pushed_ms <= following.pushed_ms:  # Another thread came first.
                return
            try:
                self._use(
                    TealEngine.from_json(pushed.document, modules=self._modules), Following(pushed.pushed_ms)
                )
            except Exception as error:
                advice = f"Version {pushed.version} of the pushed policies cannot be loaded here. {error}"
                logger.error("%s Every action is denied until another is pushed.", advice)
                self._use(self.engine, Following(pushed.pushed_ms, replace(_UNLOADABLE, advice=advice)))

    def _use(self, engine: TealEngine, following: Following | None) -> None:
        engine = bound_to(engine, self, self._pipeline)
        mode = mode_for(
            engine, self._chosen_mode, GovernanceMode.ENFORCE if following else self._pipeline.policies.mode
        )
        self._pipeline.use(engine, mode, following)


def mode_for(engine: TealEngine, chosen: GovernanceMode | None, otherwise: GovernanceMode) -> GovernanceMode:
    # Policies that silently block nothing are a trap.
    return chosen or (GovernanceMode.ENFORCE if engine.policies or engine.state else otherwise)
