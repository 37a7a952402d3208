"""The arguments of `evaluate_mutation`."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tealtiger.operating.operations import MAX_NOTE_LENGTH
from tealtiger.payload import MAX_BYTES
from tealtiger.policies.fields import ANY_CASE, SETTINGS, Name
from tealtiger.state.config import Duration, MutationType
from tealtiger.state.records import Priority


def _text(content: object) -> str:
    """Unlike pydantic's own errors, these never quote the content."""
    if not isinstance(content, str):
        raise ValueError(f"It must be text, not {type(content).__name__}.")
    try:
        size = len(content.encode())
    except UnicodeEncodeError:
        raise ValueError("It holds a lone surrogate, which is not valid text.") from None
    if size > MAX_BYTES:
        raise ValueError(f"It has {size} bytes; the limit is {MAX_BYTES}.")
    return content


Text = Annotated[str, BeforeValidator(_text)]
Tokens = Annotated[int, Field(strict=True, ge=0, le=10**9)]


class EntryFields(BaseModel):
    model_config = SETTINGS

    id: Name | None = None
    content: Text | None = None
    source: Name | None = None
    tool: Name | None = None
    tokens: Tokens | None = None
    priority: Annotated[Priority, ANY_CASE] | None = None
    ttl: Duration | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, value in self if value is not None and name != "id"]


class Mutation(BaseModel):
    model_config = SETTINGS

    type: Annotated[MutationType, ANY_CASE]
    entry: EntryFields = Field(default_factory=EntryFields)
    entry_id: Name | None = None
    """Another way to give `entry.id`."""
    justification: Annotated[str, Field(strict=True, max_length=MAX_NOTE_LENGTH)] | None = None

    @property
    def target(self) -> str | None:
        return self.entry_id or self.entry.id

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.entry.id not in (None, self.target):
            raise ValueError("Fields 'entry_id' and 'entry.id' name different entries.")
        if self.type == "add" and self.entry.content is None:
            raise ValueError("Field 'entry.content': An add requires it.")
        if self.type != "add" and self.target is None:
            raise ValueError(f"Field 'entry.id': It must name the entry to {self.type}.")
        if self.type == "update" and not self.entry.given:
            raise ValueError("Field 'entry': An update needs something to change.")
        return self


class Caller(BaseModel):
    model_config = SETTINGS

    agent_id: Name
    correlation_id: Name | None = None
    current_context_tokens: Tokens | None = None
    context: Name | None = None
    session: Name | None = None
    conversation: Name | None = None
