from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tealtiger.actions import Action, Kind, Violation
from tealtiger.detect.injection import DEFAULT_THRESHOLD, TECHNIQUES, techniques_in
from tealtiger.payload import encode
from tealtiger.policies.base import STAGES, Policy
from tealtiger.policies.fields import ANY_ORDER, NOT_EMPTY, OneOf

Technique = Annotated[str, OneOf("technique", TECHNIQUES)]


class PromptInjectionBlock(Policy):
    """Finds phrases that prompt injections often use. A heuristic: see also require_trust."""

    kinds: ClassVar[tuple[Kind, ...]] = STAGES
    reads_descriptions: ClassVar[bool] = True

    type: Literal["prompt_injection_block"] = "prompt_injection_block"
    techniques: Annotated[tuple[Technique, ...], NOT_EMPTY, ANY_ORDER] = tuple(sorted(TECHNIQUES))
    confidence_threshold: Annotated[float, Field(strict=True, ge=0, le=1)] = DEFAULT_THRESHOLD
    """Phrases with a lower confidence are ignored."""

    def check(self, action: Action) -> Violation | None:
        seen = techniques_in(encode(action.payload))
        found = [name for name in self.techniques if name in seen and seen[name] >= self.confidence_threshold]
        return self.violation("PROMPT_INJECTION", f"Found {', '.join(found)}.", 95) if found else None
