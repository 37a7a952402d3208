"""A reviewer reads and edits a call's real values, and the conversation must get it back without them."""

import re
from typing import Any

from msgspec import Struct

from tealtiger.actions import Actor
from tealtiger.checks.placeholders import records
from tealtiger.checks.placeholders.hider import Hider
from tealtiger.detect import PII_CATEGORIES, SECRET_CATEGORIES, Scanner
from tealtiger.detect.placeholders import ANY_PLACEHOLDER, ID_LENGTH
from tealtiger.store.transaction import Transaction


class AsWritten(Struct, frozen=True):
    """A call to a tool in `reveal_to`, with its placeholders."""

    arguments: dict[str, Any]
    kinds: frozenset[str]
    """The categories and fields that the tool gets revealed."""

    def edited(
        self, tx: Transaction, actor: Actor, real: dict[str, Any], edit: dict[str, Any]
    ) -> "AsWritten":
        """After a reviewer has replaced the `real` arguments."""
        stored = records.load(tx, actor)
        hider, scanner = Hider(stored), Scanner(self.kinds & {*PII_CATEGORIES, *SECRET_CATEGORIES})

        def hidden(name: str, value: Any) -> Any:
            old = self.arguments.get(name)
            if name in self.arguments and value == real.get(name):
                return old
            if re.fullmatch(ANY_PLACEHOLDER, str(old)) and type(value) in (str, int) and value != "":
                replaced = stored.by_id.get(str(old)[-1 - ID_LENGTH : -1])
                if replaced and not self.kinds.isdisjoint(replaced.kinds):  # No rule would find a name.
                    return hider.placeholder(str(value), replaced.kinds) or value
            (value,) = scanner.redact({name: value}, replace=hider.finding).values()
            return hider.recurrences(value, lambda known: not self.kinds.isdisjoint(known.kinds))

        arguments = {name: hidden(name, value) for name, value in edit.items()}
        records.save(tx, actor, hider.values)
        return AsWritten(arguments, self.kinds)
