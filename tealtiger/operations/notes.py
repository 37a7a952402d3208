"""What an operator writes beside an act."""

from tealtiger.detect import scrub
from tealtiger.names import MAX_NOTE_LENGTH


def clean_note(note: str) -> str:
    if not isinstance(note, str) or len(note) > MAX_NOTE_LENGTH:
        raise ValueError(f"A reason or note must be text of at most {MAX_NOTE_LENGTH} characters.")
    return scrub(note).encode(errors="replace").decode()


def note_warnings(note: str, reader: str) -> list[str]:
    """If the note will not be kept as it was written. `reader` is such as "The agent"."""
    if (cleaned := clean_note(note)) == note:
        return []
    return [f'Personal data and secrets are taken out of a note. {reader} gets: "{cleaned}"']
