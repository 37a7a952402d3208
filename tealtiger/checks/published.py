"""Limits as they are stored for operators, and the account that a cost limit goes on with after an edit."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tealtiger.actions import Limit
from tealtiger.store.tables import Table

Fields = dict[str, Any]
Published = list[Fields]
"""Some `cost_limit` policies. Each counts in the `Part` under its `account`, or else in its selection."""
Part = list[Any]
"""What tells a part of an account from the others: globs of agents, globs of tools, and maybe an id."""


class Definition(Struct, frozen=True):
    """What one policy comes to, in the last policy set that had it."""

    limits: tuple[Limit, ...]
    digest: str


PUBLISHED = Table("costlimits", Published)
"""By the digest of a policy set."""
DEFINITIONS = Table("teallimits", Definition, cached=False)
"""By policy id."""


def named_parts(published: Published) -> dict[str, Part]:
    return {fields["id"]: fields["account"] for fields in published if "account" in fields}


def selection_of(fields: Fields) -> Part:
    return [
        sorted(Limit.globs(fields.get(what), fields.get(f"except_{what}"))) for what in ("agents", "tools")
    ]


def part_of(fields: Fields) -> Part:
    return fields.get("account") or selection_of(fields)


def with_accounts(written: Published, earlier: Published, digest: str) -> Published:
    """In `written`, a limit that has its own id has an `account` of None."""
    # One with no id and no selection needs no part, since it counts in the whole accounts.
    needy = [fields for fields in written if "account" in fields or any(selection_of(fields))]
    claims = [(rank, part, fields) for fields in needy for rank, part in _claims(fields, earlier, digest)]
    chosen: dict[str, Part] = {}
    owners: dict[str, object] = {}
    for _, part, fields in sorted(claims, key=lambda claim: (claim[0], "account" in claim[2])):
        # Only limits with no id and one selection may share, since no edit can make them differ.
        owner = fields["id"] if "account" in fields else selection_of(fields)
        if fields["id"] not in chosen and owners.setdefault(repr(part), owner) == owner:
            chosen[fields["id"]] = part
    return [_counted_in(chosen.get(fields["id"]), fields) for fields in written]


def _claims(fields: Fields, earlier: Published, digest: str) -> Iterator[tuple[int, Part]]:
    """The parts that a limit could count in, each with a rank. The lowest is the best claim."""
    selection, has_id = selection_of(fields), "account" in fields
    # With an id, an account that was chosen is the later one. Without, the plain selection is in use.
    for other in sorted(earlier, key=lambda other: ("account" in other) != has_id):
        same_id, same_selection = other["id"] == fields["id"], selection_of(other) == selection
        if any(part := part_of(other)):
            if same_id:
                yield (0 if "account" in other else 2) + (not same_selection), part
            elif same_selection:
                yield 4, part
    yield 5, [[], [], fields["id"]] if has_id else selection
    yield 6, [[], [], fields["id"], digest]


def _counted_in(part: Part | None, fields: Fields) -> Fields:
    is_implied = "account" not in fields and part in (None, selection_of(fields))
    return fields if is_implied else {**fields, "account": part}


def counted_everything(fields: Fields, earlier: Published) -> bool:
    """Whether a limit's count is in the whole accounts, and its own part may lack some of it."""
    namesakes = [other for other in earlier if other["id"] == fields["id"]]
    has_only_wholes = bool(namesakes) and not any(any(part_of(other)) for other in namesakes)
    return "account" in fields and (has_only_wholes or not any(selection_of(fields)))
