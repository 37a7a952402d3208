"""What one process really saw, in a file that survives kill -9.

The file is mapped into memory, so a limit on file size, which stands for a full disk, spares it.
"""

import logging
import mmap
import os
import time
import uuid
from collections import defaultdict
from math import inf

import msgspec

_ROOM = 2**28
_FIELDS = """what at name text module since id outcome kind enforcing agent session conversation call
nanos least has_figure tokens planted approval payee answer referral reason allowed size seen is_reported
has_own_cap is_capped outages"""
Event = msgspec.defstruct(
    "Event", [(name, object, None) for name in _FIELDS.split()], omit_defaults=True, repr_omit_defaults=True
)
_encode, _decode_lines = msgspec.json.Encoder().encode, msgspec.json.Decoder(Event).decode_lines


class Witness(logging.Handler):
    def __init__(self, folder):
        super().__init__()
        with open(folder / f"{uuid.uuid4().hex}.witness", "w+b") as file:
            file.truncate(_ROOM)
            self._file = mmap.mmap(file.fileno(), _ROOM)

    def take_over_log(self):
        logger = logging.getLogger("tealtiger")
        logger.handlers, logger.propagate = [self], False

    def saw(self, what, **details):
        """The monotonic clock is the same in every process."""
        self._file.write(_encode(Event(what, time.monotonic(), **details)) + b"\n")

    def emit(self, record):
        self.saw("logged", text=self.format(record), module=record.module)


class Testimony:
    """The events of all processes, by kind. Each knows the outages that its own process went through."""

    def __init__(self, folder):
        self.events = defaultdict(list)
        self.texts = []
        for path in folder.glob("*.witness"):
            self.texts.append(text := _written_part(path))
            outages = []
            for event in _decode_lines(text):
                event.outages = outages
                self.events[event.what].append(event)
                # A guard that starts in an outage says so too, but nothing of its own waits yet.
                of_backlog = event.what == "logged" and event.module == "backlog"
                if of_backlog and "store is unavailable" in event.text:
                    outages.append([event.at, inf])
                elif of_backlog and "store is back" in event.text:
                    outages[-1][1] = event.at

    def __getitem__(self, what):
        return self.events[what]


def met_an_outage(act):
    return any(start <= act.at and act.since <= end for start, end in act.outages)


def _written_part(path):
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return b""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data[: data.rfind(b"\n", 0, data.find(b"\0")) + 1]
