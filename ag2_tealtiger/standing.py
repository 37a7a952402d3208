"""A text's standing says that a reviewer approved it, or that the guard wrote it."""

from collections.abc import Iterator
from typing import Literal

from tealtiger.actions import Resumed
from tealtiger.checks.notices import APPROVED

Standing = Literal["approved", "ours"]


def standings_in(resumed: Resumed) -> Iterator[tuple[str, Standing]]:
    for notice in resumed.notices:
        yield notice, "approved" if notice.startswith(APPROVED) else "ours"
    if resumed.reply is not None:
        yield resumed.reply, "approved"
