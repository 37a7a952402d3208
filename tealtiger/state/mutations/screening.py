"""Puts a mutation's content before the engine's policies, since a model will receive it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET, Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Actor, GovernanceAction, GovernanceMode, Violation, strongest
from tealtiger.state.mutations.arguments import EntryFields

if TYPE_CHECKING:
    from tealtiger.engine import TealEngine


class Screening(Struct, frozen=True):
    entry: EntryFields
    """What may be stored: the fields as given, with any redactions."""
    findings: tuple[str, ...] = ()
    objections: Sequence[Violation] = ()
    refused: bool = False


def screen(engine: "TealEngine | None", mode: GovernanceMode, actor: Actor, entry: EntryFields) -> Screening:
    """It is judged as the result of the tool that it names, or else as a message of its writer."""
    if engine is None or entry.content is None:
        return Screening(entry)
    action = Action("tool_result" if entry.tool else "message", actor, entry.tool, entry.content)
    verdict = engine.observe(action) if mode is GovernanceMode.OBSERVE else engine.evaluate(action)
    # A mutation cannot wait for a reviewer.
    objections = [
        replace(each, effect="deny") if each.effect == "refer" else each for each in verdict.violations
    ]
    if mode is not GovernanceMode.ENFORCE:
        return Screening(entry, verdict.findings, objections)
    if verdict.redacted is not UNSET:
        entry = entry.model_copy(update={"content": verdict.redacted})
    return Screening(entry, verdict.findings, objections, strongest(objections) is GovernanceAction.DENY)
