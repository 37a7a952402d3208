"""What `require_origin` stores: short keyed hashes of terms, which differ in each conversation."""

from tealtiger.checks.conversations import Kept
from tealtiger.store.tables import Table
from tealtiger.store.transaction import forget_by_labels


class Hashes(Kept, frozen=True):
    hashes: str = ""


class Count(Kept, frozen=True):
    count: int = 0


class Sighting(Kept, frozen=True):
    """The terms of one result, or of one message that is not the user's. It only explains an objection."""

    number: int
    place: str
    hashes: str


SAID = Table("tealsaid", Hashes, on_forget=forget_by_labels("tealsaid"))
"""The terms of the user's messages, in order."""
FOUND = Table("tealfound", Hashes, on_forget=forget_by_labels("tealfound"))
"""The values and words of named origins."""
SIGHTED = Table("tealsighted", Count, on_forget=forget_by_labels("tealsighted"))
SIGHTINGS = Table("tealsightings", Sighting, cached=False, on_forget=forget_by_labels("tealsightings"))
