"""Proves that an audit trail is whole, in the store or in an exported file."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from tealtiger.actions import HASH_LENGTH, Row, read_row
from tealtiger.audit.export import exported
from tealtiger.audit.extract import proof_of
from tealtiger.audit.trail import PAGE, Progress, missing
from tealtiger.store.chain import ChainHasher

PRUNED = "AUDIT_PRUNED"
_DIGEST_LENGTH = len(sha256().hexdigest())
_MAX_LINE_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of checking a trail or an export. It is true if `ok` is."""

    ok: bool
    """Whether every entry verified."""
    entries: int
    """How many entries verified."""
    position: int | None = None
    """The position of the first entry that does not verify, or None."""
    problem: str | None = None
    """What is wrong there, or None."""
    checkpoint: str | None = None
    """A digest of every entry so far. Keep it away from the store, and pass it to a later verification."""
    filter: dict[str, Any] | None = None
    """For a filtered export, the filters that it was made with."""

    def __bool__(self) -> bool:
        return self.ok


class Head(NamedTuple):
    entries: int
    hash: str
    position: int


class Cut(msgspec.Struct):
    """All that verification needs to know of the entries up to a position. A pruning records it."""

    position: int = 0
    digest: str = ""
    heads: dict[str, Head] = {}
    checkpoint: str | None = None
    """Of the whole trail, as it stood at the pruning."""

    def as_checkpoint(self) -> str:
        return f"{self.position}:{self.digest}"


class Broken(Exception):
    def __init__(self, position: int, problem: str) -> None:
        self.position = position
        self.problem = problem


def advance(cut: Cut, position: int, line: bytes, hasher: ChainHasher) -> None:
    """Check one more entry, and move the cut past it."""
    check_end(cut, position)
    if position <= cut.position:
        raise Broken(cut.position + 1, f"Entry {position} stands here: entries are out of order.")
    row = _readable(position, line)
    head = cut.heads.get(row.writer, Head(0, "", 0))
    if row.index != head.entries:
        problem = f"This is entry {row.index} of writer {row.writer}, whose entry {head.entries} is due"
        raise Broken(position, f"{problem}: an entry was removed, inserted or moved.")
    if hasher.hash(head.hash.encode(), line[HASH_LENGTH:]) != line[:HASH_LENGTH]:
        raise Broken(position, "The hash does not match: the entry was changed, or the audit key differs.")
    written_at = row.follows or position - 1
    if row.index and head.position != written_at:
        problem = f"The entry was written at position {written_at}"
        raise Broken(
            min(head.position, written_at), f"{problem}, and stands at {head.position}: entries were moved."
        )
    move_past(cut, position, line, row)


def move_past(cut: Cut, position: int, line: bytes, row: Row | None = None) -> None:
    """With no check."""
    with suppress(Broken):
        row = row or _readable(position, line)
        cut.heads[row.writer] = Head(row.index + 1, line[:HASH_LENGTH].decode(errors="replace"), position)
    cut.position = position
    cut.digest = sha256(cut.digest.encode() + line).hexdigest()


def check_end(cut: Cut, stop: int) -> None:
    """That no entry is missing between the cut and a position."""
    if cut.position + 1 < stop:
        raise Broken(cut.position + 1, f"{missing(range(cut.position + 1, stop))}, or out of order.")


def _readable(position: int, line: bytes) -> Row:
    try:
        return read_row(line)
    except (ValueError, RecursionError):
        raise Broken(position, "The entry cannot be read.") from None


def starting_cut(lines: Iterable[tuple[int, bytes]], first: int) -> Cut:
    """What came before the first entry: nothing, or what a recorded pruning says."""
    if first <= 1:
        return Cut()
    for position, line in lines:
        if PRUNED.encode() in line and (row := _readable(position, line)).codes == (PRUNED,):
            try:
                cut = msgspec.convert(row.metadata, Cut)
            except msgspec.ValidationError:
                raise Broken(position, "The record of a pruning cannot be read.") from None
            # The pruning's own entry is checked in its turn, so a forged one does not pass.
            if cut.position == first - 1:
                return cut
    raise Broken(first, f"{missing(range(1, first))}, and no pruning of all of them is on record.")


def verify(
    span: range,
    first_pass: Iterable[tuple[int, bytes]],
    lines: Iterable[tuple[int, bytes]],
    hasher: ChainHasher,
    checkpoint: str | None,
) -> Verification:
    """`first_pass` holds the same entries as `lines`, and is read only if the trail has been pruned."""
    vouched = _given_checkpoint(checkpoint, _DIGEST_LENGTH)
    count = 0
    try:
        cut = starting_cut(first_pass, span.start)
        at_pruning = _parse_checkpoint(cut.checkpoint) if cut.checkpoint else None
        if vouched and vouched.position < cut.position:
            raise Broken(vouched.position, "The checkpoint lies among pruned entries, so it proves nothing.")
        _compare(cut, vouched)
        for position, line in lines:
            advance(cut, position, line, hasher)
            _compare(cut, vouched)
            _compare(cut, at_pruning)
            count += 1
        check_end(cut, span.stop)
        if vouched and vouched.position > cut.position:
            raise Broken(
                cut.position + 1,
                f"The trail ends here, but had {vouched.position} entries at the checkpoint.",
            )
    except Broken as broken:
        return Verification(False, count, broken.position, broken.problem)
    return Verification(True, count, checkpoint=cut.as_checkpoint())


def _given_checkpoint(checkpoint: str | None, digits: int) -> Cut | None:
    """One that was cut short or copied with more must not pass for a sign of tampering."""
    if checkpoint is None:
        return None
    if not re.fullmatch(f"0:|[0-9]+:[0-9a-fA-F]{{{digits}}}", checkpoint.strip()):
        raise ValueError(
            f"This checkpoint should be a position, a colon and {digits} hex digits, and nothing else."
            " Copy it whole from a verification of the same trail or filtered export."
        )
    return _parse_checkpoint(checkpoint)


def _parse_checkpoint(checkpoint: str) -> Cut:
    position, colon, digest = checkpoint.strip().partition(":")
    if not (colon and position.isdecimal()):
        raise ValueError("A checkpoint is the text that a verification gave, such as '120:9f2c...'.")
    return Cut(int(position), digest.lower())


def _compare(cut: Cut, vouched: Cut | None) -> None:
    if vouched and vouched.position == cut.position and vouched.digest != cut.digest:
        raise Broken(
            cut.position, "The entries up to here are not the ones that the checkpoint was made from."
        )


def verify_export(
    path: str | os.PathLike[str],
    *,
    audit_key: str | None = None,
    checkpoint: str | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Verify a file that `export_audit_trail` wrote. It needs no store.

    Give the `audit_key` if the trail has one, and a `checkpoint` to prove that nothing up to it was
    rewritten.
    """
    try:
        first = next(_exported_fields(path))
    except StopIteration:  # which is also what a failed copy leaves
        return Verification(False, 0, 1, "The file holds no entries.")
    except Broken as broken:
        return Verification(False, 0, broken.position, broken.problem)
    if "filter" in first:
        return _verify_extract(_exported_fields(path, progress), ChainHasher(audit_key), checkpoint)
    lines = _exported_lines(path), _exported_lines(path, progress)
    return verify(range(first["position"], first["position"]), *lines, ChainHasher(audit_key), checkpoint)


def _verify_extract(
    lines: Iterator[dict[str, Any]], hasher: ChainHasher, checkpoint: str | None
) -> Verification:
    vouched = _given_checkpoint(checkpoint, HASH_LENGTH)
    count, cut = 0, Cut()
    try:
        for fields in lines:
            cut.position = fields["position"]
            if "filter" not in fields or fields["proof"] != proof_of(hasher, cut.digest, fields):
                raise Broken(cut.position, "A line was changed, removed or added, or the audit key differs.")
            count, cut.digest = count + 1, fields["proof"]
        if not fields["last"]:
            raise Broken(cut.position + 1, "The file's last lines are missing.")
        if vouched and vouched != cut:
            raise Broken(cut.position, "The checkpoint was not made from this filtered export.")
    except Broken as broken:
        return Verification(False, count, broken.position, broken.problem)
    return Verification(True, count, checkpoint=cut.as_checkpoint(), filter=fields["filter"])


def _exported_lines(
    path: str | os.PathLike[str], progress: Progress | None = None
) -> Iterator[tuple[int, bytes]]:
    for fields in _exported_fields(path, progress):
        if "filter" in fields:
            raise Broken(fields["position"], "This line is from a filtered export.")
        yield fields["position"], fields["sealed"].encode()


def _exported_fields(
    path: str | os.PathLike[str], progress: Progress | None = None
) -> Iterator[dict[str, Any]]:
    position = 0
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), ""), 1):
            if not text.strip():
                continue
            try:
                fields = json.loads(text, object_pairs_hook=_without_repeats)
                line = fields["sealed"].encode()
                own = {name: fields[name] for name in ("filter", "last", "proof") if "filter" in fields}
                unchanged = fields == exported(int(fields["position"]), line) | own
            except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
                raise Broken(position + 1, f"Line {number} is not an exported entry in UTF-8.") from None
            position = fields["position"] = int(fields["position"])
            if not unchanged:
                raise Broken(position, f"The fields on line {number} differ from the stored entry.")
            if progress and number % PAGE == 0:
                progress(PAGE)
            yield fields


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Readers disagree on which of two equal keys counts, so one could hide an edit."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError
    return fields
